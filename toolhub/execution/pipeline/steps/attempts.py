"""Sends the upstream request, retries where that is safe, and classifies the result."""

import asyncio
import copy
import random
import time
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

import msgspec
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from audit.models import Alert, ErrorCode
from audit.reason_codes import ReasonCode
from audit.records import Attempt, Error
from toolhub.common.errors import Invalid, Unavailable
from toolhub.common.rules.engine import RuleError, compile_rule
from toolhub.credentials.broker import ConnectionRequired
from toolhub.execution.coordination.admission import UpstreamHealth
from toolhub.execution.domain import timeouts
from toolhub.execution.domain.call import CallContext, RunInner
from toolhub.execution.domain.rejections import CallRejected, build_unknown_outcome_error
from toolhub.execution.pipeline.steps.arguments import build_invalid_arguments_rejection
from toolhub.execution.pipeline.steps.connections import (
    build_connection_rejection,
    create_token_provider,
    uses_token_exchange,
)
from toolhub.execution.pipeline.steps.limits import get_call_cost
from toolhub.execution.pipeline.steps.mcp_sessions import build_session_scope
from toolhub.execution.pipeline.steps.recheck import reauthorize_if_changed
from toolhub.execution.pipeline.steps.rule_lookups import escape_nul
from toolhub.execution.runtime.health import HealthReporter
from toolhub.execution.runtime.stores import Stores
from toolhub.execution.runtime.telemetry import trace_upstream_request
from toolhub.redaction.rules import mask_value
from toolhub.upstreams.base import SourceRequest, UpstreamCall
from toolhub.upstreams.clients import UpstreamClients
from toolhub.upstreams.http.decoding import contains_secret
from toolhub.upstreams.http.response_headers import mask_header, select_headers
from toolhub.upstreams.outcomes import CredentialsRejected, NoResponseError, UpstreamResponse, describe_source_error

BACKOFF_S = (0.3, 0.6, 1.2)
_MIN_ATTEMPT_S = 0.05


class UpstreamOutcome(msgspec.Struct, omit_defaults=True):
    """The result of an upstream request. It is independent of the caller's permissions, so identical calls share it."""

    health: UpstreamHealth
    data: Any = None
    binary: bool = False
    status: int | None = None
    error: Error | None = None
    is_http: bool = False
    headers: dict[str, str] = {}
    notices: list[str] = []
    # If true, `notices` already describe `status` and `headers`, in terms of the fallback's parameters.
    from_fallback: bool = False
    # True if a fallback's response may point to more items in a header that `headers` lacks.
    may_have_more: bool = False
    # If true, a rule over the result cannot be evaluated any more. `is_empty` is the earlier value of `empty_when`.
    is_redacted: bool = False
    is_empty: bool | None = None


def build_upstream_request(call: CallContext) -> SourceRequest:
    kind, source = call.tool.source_kind, call.source
    binding, session = (
        getattr(call.tool.spec, kind.binding_field),
        build_session_scope(call) if kind.has_sessions else None,
    )
    try:
        request: SourceRequest = kind.build_request(
            UpstreamCall(source.spec, source.endpoint, binding, call.arguments, call.upstream_context, session)
        )
    except Invalid as error:
        call.record_decision("refused", ReasonCode.REQUEST_TEMPLATE)
        raise build_invalid_arguments_rejection(error.problems) from None
    if call.metadata.write:
        request.headers.setdefault("idempotency-key", call.payload.upstream_key or call.metadata.id)
    return request


async def send_with_retries(
    stores: Stores,
    clients: UpstreamClients,
    health: HealthReporter,
    call: CallContext,
    deadline: float,
    run_inner: RunInner,
) -> UpstreamOutcome:
    """`deadline` is on the monotonic clock."""
    await reauthorize_if_changed(stores, call, run_inner)
    if call.token_provider and call.token_provider.source.spec is not call.source.spec:
        call.token_provider = None
    try:
        if call.source.needs_connection and call.token_provider is None:
            call.token_provider = await create_token_provider(stores.credentials, call, call.source)
    except CallRejected as rejection:
        return UpstreamOutcome("untried", error=rejection.error)
    spec, request = call.tool.spec, build_upstream_request(call)
    timeout_s = timeouts.get_attempt_timeout_s(call.tool, call.source)
    can_renew = call.source.spec.auth is not None and call.source.spec.auth.type != "basic"
    has_references = bool(call.source.endpoint.references)
    can_renew |= has_references
    result: UpstreamResponse | NoResponseError | None = None
    for backoff_s in (*BACKOFF_S[: spec.retries], None):
        remaining_s = deadline - time.monotonic()
        if remaining_s <= 0:
            break
        try:
            with trace_upstream_request(call, request.headers):
                result = await _send_attempt(clients, call, request, min(timeout_s, remaining_s))
            # A token endpoint also rejects a referenced client secret that has been rotated.
            is_rejected = _is_unauthorized(result) or (has_references and isinstance(result, CredentialsRejected))
            can_renew &= call.payload.repeatable or not call.may_have_taken_effect
            if can_renew and is_rejected and (remaining_s := deadline - time.monotonic()) > 0:
                # A 401 proves that the request had no effect, so even a write is sent once more, with a new token.
                can_renew = False
                with trace_upstream_request(call, request.headers):
                    result = await _send_attempt(clients, call, request, min(timeout_s, remaining_s))
        except ConnectionRequired:
            return await _require_connection(stores, call)
        if backoff_s is None or not _can_retry(call, result):
            break
        retry_after_s = result.retry_after_s if isinstance(result, UpstreamResponse) else None
        delay_s = max(backoff_s * random.uniform(0.8, 1.2), retry_after_s or 0)
        if time.monotonic() + delay_s + _MIN_ATTEMPT_S > deadline:
            break
        await asyncio.sleep(delay_s)
        try:
            await reauthorize_if_changed(stores, call, run_inner)
        except CallRejected as rejection:
            return UpstreamOutcome("untried", error=rejection.error)
        except Unavailable:
            break
        if call.token_provider and call.token_provider.source.revision != call.source.revision:
            break  # The subject's token is bound to the previous destination.
    if result is None:
        result = NoResponseError(_("There was no time left to call the service."), sent=False, timed_out=True)
    if (provider := call.token_provider) and provider.has_failed:
        if isinstance(result, CredentialsRejected):
            _raise_credentials_alert(health, call)
        # One subject's renewal says nothing about the source, so it must not count towards the breaker.
        return msgspec.structs.replace(_evaluate_result(call, result), health="denied")
    if provider and _is_unauthorized(result) and not uses_token_exchange(provider.source):
        return await _require_connection(stores, call)
    if _is_subject_failure(call, result):
        return _evaluate_subject_failure(call, result)
    if isinstance(result, CredentialsRejected) or (
        isinstance(result, UpstreamResponse) and result.verdict == "unauthorized"
    ):
        _raise_credentials_alert(health, call)
    if call.metadata.attempts:
        error_text = call.secrets.scrub_text(call.source.scrubber.scrub_text(describe_source_error(result)))
        # The text may quote a server's stderr.
        health.record_health(call.metadata.source, error_text and mask_value(call.redaction.record, error_text))
    return _evaluate_result(call, result)


def _raise_credentials_alert(health: HealthReporter, call: CallContext) -> None:
    health.raise_alert(
        Alert.Kind.CREDENTIALS, "source", call.metadata.source, call.metadata.id, call.snapshot.generation
    )


def _is_unauthorized(result: UpstreamResponse | NoResponseError) -> bool:
    return result.status == HTTPStatus.UNAUTHORIZED


async def _require_connection(stores: Stores, call: CallContext) -> UpstreamOutcome:
    assert call.token_provider is not None
    rejection = await build_connection_rejection(stores.credentials, call, call.token_provider.source)
    return UpstreamOutcome("untried", error=rejection.error)


async def _send_attempt(
    clients: UpstreamClients, call: CallContext, request: SourceRequest, timeout_s: float
) -> UpstreamResponse | NoResponseError:
    metadata, timestamp, started_at = call.metadata, datetime.now(UTC), time.monotonic()
    result: UpstreamResponse | NoResponseError
    try:
        if call.source.endpoint.references:
            call.source = await call.source.resolve_references(timeout_s / 2)
            resolved = build_upstream_request(call)
            request = copy.replace(resolved, headers=request.headers | resolved.headers)
            timeout_s -= time.monotonic() - started_at
        response, credentials = await clients.send_attempt(
            call.tool.source_kind,
            call.source.endpoint,
            request,
            write=metadata.write,
            timeout_s=timeout_s,
            provider=call.token_provider,
        )
    except NoResponseError as failure:
        result, was_sent, is_uncertain = failure, failure.sent, failure.sent
        attempt = Attempt(timestamp, 0, error=str(failure))
    else:
        result, was_sent, is_uncertain = (
            _scrub_response(call, response, credentials),
            True,
            response.verdict == "failed",
        )
        attempt = Attempt(timestamp, 0, response.status)
    attempt.ms = round((time.monotonic() - started_at) * 1000, 3)
    call.payload.attempts.append(attempt)
    metadata.attempts += 1
    metadata.upstream_ms += attempt.ms
    metadata.upstream_status = attempt.status
    if was_sent:
        metadata.cost = get_call_cost(call)
    call.may_have_taken_effect |= metadata.write and is_uncertain
    return result


def _scrub_response(call: CallContext, response: UpstreamResponse, credentials: list[str]) -> UpstreamResponse:
    scrubber = call.source.scrubber.copy_with_secrets(credentials) if credentials else call.source.scrubber
    if response.headers is not None:
        headers = select_headers(response.headers, contract.headers if (contract := call.tool.spec.result) else ())
        scrubbed = {name: mask_header(value, scrubber.scrub_text) for name, value in headers.items()}
        response = msgspec.structs.replace(response, headers=scrubbed)
    if response.printed:
        response = msgspec.structs.replace(response, printed=scrubber.scrub_text(response.printed))
    if not response.binary:
        return (
            msgspec.structs.replace(response, data=scrubber.scrub_value(response.data))
            if scrubber.secrets
            else response
        )
    if contains_secret(response.data, scrubber.copy_with_secrets(call.secrets.secrets)):
        return msgspec.structs.replace(response, data={**response.data, "base64": "", "withheld": "it holds a secret"})
    return response


def _can_retry(call: CallContext, result: UpstreamResponse | NoResponseError) -> bool:
    repeatable = call.payload.repeatable
    if isinstance(result, NoResponseError):
        return result.transient and (repeatable or not result.sent)
    return repeatable and result.verdict in ("busy", "failed")


def _evaluate_result(call: CallContext, result: UpstreamResponse | NoResponseError) -> UpstreamOutcome:
    if isinstance(result, NoResponseError):
        code = ErrorCode.TIMEOUT if result.timed_out else ErrorCode.UPSTREAM_ERROR
        return UpstreamOutcome(
            "down" if result.transient else "untried",
            error=_build_failure_error(call, code, str(result), result.transient),
        )
    outcome = UpstreamOutcome("down", result.data, result.binary, result.status)
    if result.headers is not None:
        outcome.is_http, outcome.headers = True, dict(result.headers)
    if result.printed:
        outcome.notices = [_("The code printed: {text}").format(text=result.printed)]
    if result.verdict == "ok":
        return _evaluate_success(call, outcome)
    if result.verdict == "refused":
        outcome.health = "answered"
    elif result.verdict == "unauthorized":
        reason = _("The service refused Toolhub's credentials, and an administrator has been alerted.")
        outcome.health, outcome.error = (
            "denied",
            _build_failure_error(call, ErrorCode.UPSTREAM_ERROR, reason, retryable=False),
        )
    else:
        reason = describe_source_error(result)
        outcome.error = _build_failure_error(call, ErrorCode.UPSTREAM_ERROR, reason, True, result.retry_after_s)
    return outcome


def _is_subject_failure(call: CallContext, result: UpstreamResponse | NoResponseError) -> bool:
    """Return whether `result` concerns the subject that the request identified, and not the source."""
    if result.status not in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS):
        return False
    if isinstance(result, UpstreamResponse) and result.verdict == "refused":
        return False  # A business error, which affects no shared state.
    if call.token_provider:
        return True
    source = call.source
    identifies_subject = any(name.startswith("subject.") for name in call.upstream_context)
    if result.status == HTTPStatus.TOO_MANY_REQUESTS:
        return identifies_subject
    has_shared_credential = bool(source.spec.auth or source.scrubber.secrets)
    has_subject_credential = bool(call.tool.credential_attributes or source.credential_attributes)
    return has_subject_credential or (identifies_subject and not has_shared_credential)


def _evaluate_subject_failure(call: CallContext, result: UpstreamResponse | NoResponseError) -> UpstreamOutcome:
    outcome = _evaluate_result(call, result)
    outcome.health = "denied"
    if result.status != HTTPStatus.TOO_MANY_REQUESTS and not call.may_have_taken_effect:
        message = _(
            "The service refused this user's credential (status {status}). Nothing ran. "
            "Do not try again until the user has signed in to the service again."
        ).format(status=result.status)
        # No fallback: a stale result must not outlive the credential that obtained it.
        outcome.health, outcome.error = "answered", Error(ErrorCode.UPSTREAM_ERROR.value, message)
    return outcome


def _evaluate_success(call: CallContext, outcome: UpstreamOutcome) -> UpstreamOutcome:
    rule = call.tool.spec.error_when
    try:
        is_error = bool(rule) and evaluate_result_rule(call, rule or "", outcome.data)
    except RuleError as error:
        call.record_decision("unclear", ReasonCode.ERROR_RULE, rule, str(error))
        if call.policy.result_conditions:
            # The response for a missing record may lack the fields that the rule reads. It must be indistinguishable
            # from a withheld result.
            outcome.health = "answered"
            return outcome
        call.may_have_taken_effect |= call.metadata.write
        reason = _("The service's answer does not show whether the call worked.")
        outcome.health, outcome.error = (
            "untried",
            _build_failure_error(call, ErrorCode.UPSTREAM_ERROR, reason, retryable=False),
        )
        return outcome
    outcome.health = "answered" if is_error else "up"
    call.may_have_taken_effect &= is_error
    return outcome


def evaluate_result_rule(call: CallContext, rule: str, result: Any) -> bool:
    return compile_rule(rule).evaluate_condition({**call.rule_variables, "result": escape_nul(result)})


def _build_failure_error(
    call: CallContext, code: ErrorCode, reason: str, retryable: bool, retry_after_s: float | None = None
) -> Error:
    attempt_count = call.metadata.attempts
    reason = f"{reason} " + ngettext("{count} try was made.", "{count} tries were made.", attempt_count).format(
        count=attempt_count
    )
    if call.may_have_taken_effect:
        return build_unknown_outcome_error(reason)
    effect = _("Nothing was changed.") + " " if call.metadata.write else ""
    if retry_after_s:
        advice = _("Try again in {seconds} s.").format(seconds=round(retry_after_s))
    elif retryable:
        advice = _("Try again later, or tell the user that the service is unavailable.")
    else:
        advice = _("Trying again will not help. Tell the user that this is unavailable.")
    return Error(code.value, f"{reason} {effect}{advice}", retryable, retry_after_s=retry_after_s)
