"""Converts an upstream outcome into the result that this caller is permitted to see."""

from http import HTTPStatus
from typing import Any, NamedTuple

from django.utils.translation import gettext as _
from msgspec.structs import replace

from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from audit.records import Error, Upstream
from toolhub.common.encryption import encrypt_value
from toolhub.common.rules.engine import RuleError
from toolhub.common.templating import as_text
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.pipeline.steps.attempts import UpstreamOutcome, evaluate_result_rule
from toolhub.execution.pipeline.steps.authorize import authorize_result, withhold_result
from toolhub.execution.pipeline.steps.field_filter import FieldFilter, get_withheld_notice
from toolhub.execution.pipeline.steps.field_selection import has_next_cursor
from toolhub.execution.pipeline.steps.mcp_results import describe_omitted_blocks, extract_readable_content
from toolhub.execution.pipeline.steps.rendering import (
    append_notices,
    get_content_limit,
    limit_notices,
    render_content,
    select_contract_fields,
)
from toolhub.execution.pipeline.steps.response_notices import (
    describe_response,
    get_extra_headers,
    is_incomplete,
    list_headers,
)
from toolhub.upstreams.http.response_headers import DEFAULT_HEADERS, mask_header
from toolhub.upstreams.http.transport import parse_retry_after
from toolhub.upstreams.outcomes import format_status_suffix

_MAX_ERROR_TEXT_CHARACTERS = 1500


class VisibleResponse(NamedTuple):
    """An outcome without secret arguments and without the grant's hidden fields."""

    data: Any
    binary: bool
    headers: dict[str, str]
    notices: list[str]


def finalize_call(call: CallContext, outcome: UpstreamOutcome, notice: str = "") -> None:
    payload, outcome = call.payload, apply_result_conditions(call, outcome)
    # Rules read the unscrubbed result. An agent could otherwise mask a field by passing its value as a secret.
    data = outcome.data if outcome.binary else call.secrets.scrub_value(outcome.data)
    if outcome.error and call.policy.result_conditions:
        # No rule has accepted this response, so neither its status nor `cached` may reveal whether the record exists.
        payload.withheld_data, call.metadata.cached = data, False
        call.set_error(outcome.error)
        return
    response = _filter_response(call, outcome, data)
    if outcome.is_http:
        payload.upstream = _build_upstream(call, outcome, response.headers)
    if outcome.error:
        payload.withheld_data = data
        call.set_error(_describe_failure(call, outcome, outcome.error, response))
    elif outcome.health == "answered":
        _set_business_error(call, outcome, response)
    else:
        payload.data, payload.binary, call.metadata.degraded = response.data, response.binary, bool(notice)
        if call.is_rule_lookup and not payload.encrypted_data and data != outcome.data:
            payload.encrypted_data = encrypt_value(outcome.data)
        status, content = _describe_success(call, outcome, response)
        call.set_result(status, f"{notice}\n{content}" if notice else content)


def apply_result_conditions(call: CallContext, outcome: UpstreamOutcome) -> UpstreamOutcome:
    """Return `outcome` unless `require_result` withholds it. A missing and a forbidden record give the same error."""
    if outcome.error or not call.policy.result_conditions:
        return outcome
    try:
        if outcome.health == "answered":
            raise withhold_result(call, "The service refused the call.")
        authorize_result(call, outcome.data)
    except CallRejected as rejection:
        return replace(outcome, health="answered", error=rejection.error)
    call.policy.result_conditions = []
    return outcome


def _filter_response(call: CallContext, outcome: UpstreamOutcome, data: Any) -> VisibleResponse:
    headers, notices = outcome.headers, outcome.notices
    if call.secrets.secrets:
        headers = {name: mask_header(value, call.secrets.scrub_text) for name, value in headers.items()}
        notices = list(map(call.secrets.scrub_text, notices))
    if not call.payload.hidden_fields:
        return VisibleResponse(data, outcome.binary, headers, notices)
    field_filter = FieldFilter(call.payload.hidden_fields, None if outcome.binary else data)
    from_mcp = call.tool.source_kind.returns_mcp_content or outcome.from_fallback
    visible_data = get_withheld_notice() if outcome.binary else field_filter.filter_result(data, from_mcp=from_mcp)
    # The audit record keeps the unfiltered result.
    call.payload.withheld_data = None if visible_data == data else data
    return VisibleResponse(
        visible_data, False, field_filter.filter_headers(headers), list(map(field_filter.filter_text, notices))
    )


def _build_upstream(call: CallContext, outcome: UpstreamOutcome, headers: dict[str, str]) -> Upstream:
    if headers and not outcome.from_fallback:
        names = {*DEFAULT_HEADERS, *get_extra_headers(call)}
        headers = {name: value for name, value in headers.items() if name in names}
    return Upstream(outcome.status or 0, headers)


def _describe_success(call: CallContext, outcome: UpstreamOutcome, response: VisibleResponse) -> tuple[str, str]:
    """Return the status and the content."""
    payload, contract, notices = call.payload, call.snapshot.get_result_contract(call.tool), response.notices
    readable_data = _extract_readable_data(call, response.data)
    if (response.headers or (outcome.status or 200) != 200) and not outcome.from_fallback:
        notices = [*describe_response(call, outcome.status, response.headers, response.data), *notices]
    if notices:
        payload.notices = limit_notices(notices)
    if _is_empty(
        call, outcome, readable_data if response.data is outcome.data else _extract_readable_data(call, outcome.data)
    ):
        return "empty", append_notices(_("The call worked and found nothing."), payload.notices)
    if (
        outcome.status == HTTPStatus.ACCEPTED
        and payload.notices
        and select_contract_fields(readable_data, contract) in (None, {})
    ):
        # The default text for an empty body says "Done", which is wrong for status 202.
        return "success", "\n".join(payload.notices)
    content, payload.cut_at = render_content(
        readable_data, contract, binary=response.binary, limit=get_content_limit(payload.notices)
    )
    is_shaped = call.tool.source_kind.returns_mcp_content and (contract or payload.cut_at is not None)
    if is_shaped and (omitted := describe_omitted_blocks(response.data, contract, content)):
        payload.notices = limit_notices([*notices, *omitted])
        content, payload.cut_at = render_content(
            readable_data, contract, binary=False, limit=get_content_limit(payload.notices)
        )
    return "success", append_notices(content, payload.notices)


def _extract_readable_data(call: CallContext, data: object) -> object:
    return extract_readable_content(data, call.tool.spec.result) if call.tool.source_kind.returns_mcp_content else data


def _is_empty(call: CallContext, outcome: UpstreamOutcome, readable_data: object) -> bool:
    is_empty = not call.metadata.write and readable_data in (None, "", [], {})
    if outcome.is_empty is not None:
        is_empty = outcome.is_empty
    elif rule := call.tool.spec.empty_when:
        try:
            is_empty = evaluate_result_rule(call, rule, outcome.data)
        except RuleError as error:
            call.record_decision("unclear", ReasonCode.EMPTY_RULE, rule, str(error))
    return is_empty and not (
        outcome.may_have_more or is_incomplete(outcome.status, outcome.headers) or has_next_cursor(readable_data)
    )


def _describe_failure(call: CallContext, outcome: UpstreamOutcome, error: Error, response: VisibleResponse) -> Error:
    details = list(list_headers(call, response.headers))
    # The body of another failure is usually an error page or a stack trace.
    error_text = _get_error_text(call, response) if outcome.status == HTTPStatus.TOO_MANY_REQUESTS else ""
    if error_text and not error_text.lstrip().startswith("<"):
        details.insert(0, _quote_error_text(error_text))
    return replace(error, message=append_notices(error.message, limit_notices(details))) if details else error


def _set_business_error(call: CallContext, outcome: UpstreamOutcome, response: VisibleResponse) -> None:
    call.payload.data, error_text = response.data, _get_error_text(call, response)
    message = _("The service refused the call{status}.").format(status=format_status_suffix(outcome.status))
    if error_text:
        message += " " + _quote_error_text(error_text)
    # Some services report a rate limit or a lock with 403, 409 or 423 and this header.
    retry_after_s = parse_retry_after(response.headers["retry-after"]) if "retry-after" in response.headers else None
    advice = _select_advice(call.tool.spec.error_advice, outcome.status, error_text) or (
        _("Sending the same call again will not help.")
        if retry_after_s is None
        else _("Try again in {seconds} s.").format(seconds=round(retry_after_s))
    )
    message = append_notices(message, limit_notices([*list_headers(call, response.headers), *response.notices]))
    # The caller of a lookup could otherwise distinguish this from a record that fails the rule.
    is_retryable = retry_after_s is not None and not call.is_rule_lookup
    call.set_error(
        Error(ErrorCode.UPSTREAM_ERROR.value, f"{message}\n{advice}", is_retryable, retry_after_s=retry_after_s)
    )


def _get_error_text(call: CallContext, response: VisibleResponse) -> str:
    """Applies no contract, since `result.fields` describes a success."""
    if response.binary or response.data is None:
        return ""
    return as_text(
        (extract_readable_content(response.data, None) if call.tool.source_kind.returns_mcp_content else response.data)
        or ""
    )


def _quote_error_text(error_text: str) -> str:
    truncation_suffix = _(" … (cut short)") if len(error_text) > _MAX_ERROR_TEXT_CHARACTERS else ""
    return _("It said: {words}").format(words=error_text[:_MAX_ERROR_TEXT_CHARACTERS]) + truncation_suffix


def _select_advice(advice_by_pattern: dict[str, str], status: int | None, error_text: str) -> str:
    """A substring match in `error_text` takes precedence over `status`, and `status` over the default."""
    matches = (
        advice
        for pattern, advice in advice_by_pattern.items()
        if pattern not in ("default", str(status)) and pattern in error_text
    )
    return next(matches, "") or advice_by_pattern.get(str(status)) or advice_by_pattern.get("default", "")
