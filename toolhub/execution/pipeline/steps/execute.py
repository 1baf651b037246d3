"""Executes a call that has passed every check, inline or on a worker."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial
from http import HTTPStatus

import msgspec
from django.utils.translation import gettext as _

from audit.models import Alert, ErrorCode
from audit.reason_codes import ReasonCode
from audit.records import FALLBACK, Error, Payload
from toolhub.common.encryption import decrypt_value, encrypt_value
from toolhub.common.errors import Unavailable
from toolhub.execution.coordination.admission import AdmissionResult, UpstreamHealth
from toolhub.execution.domain import timeouts
from toolhub.execution.domain.call import CallContext, RunInner
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.pipeline.steps import limits
from toolhub.execution.pipeline.steps.attempts import UpstreamOutcome, send_with_retries
from toolhub.execution.pipeline.steps.exfiltration import record_conversation_labels
from toolhub.execution.pipeline.steps.finalize import apply_result_conditions, finalize_call
from toolhub.execution.pipeline.steps.mcp_sessions import report_session_loss
from toolhub.execution.pipeline.steps.result_redaction import redact_outcome
from toolhub.execution.runtime.coordination import Coordination
from toolhub.execution.runtime.health import HealthReporter
from toolhub.execution.runtime.stores import Stores
from toolhub.redaction.offloading import run_scan
from toolhub.upstreams.clients import UpstreamClients
from toolhub.upstreams.http.transport import classify_status

MAX_CACHED_BYTES = 2 * 1024 * 1024

logger = logging.getLogger(__name__)


class CallExecutor:
    def __init__(
        self,
        stores: Stores,
        coordination: Coordination,
        clients: UpstreamClients,
        health: HealthReporter,
        run_inner: RunInner,
    ) -> None:
        self._stores = stores
        self._clients = clients
        self._health = health
        self._admission = coordination.admission
        self._run_inner = run_inner
        self._source_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._waiter_counts: Counter[str] = Counter()

    async def execute_call(self, call: CallContext, deadline: float, admission: AdmissionResult | None = None) -> None:
        """`deadline` is on the monotonic clock. A worker passes the `admission` that it acquired before claiming."""
        if call.tool.spec.labels:
            await record_conversation_labels(self._stores, call)
        admission = admission or await self._admission.acquire_slot(call)
        while (outcome := await self._handle_admission(call, admission, deadline)) is None:
            admission = await self._wait_for_admission(call, deadline)
        notice = ""
        has_failed = outcome.health in ("down", "denied")
        if has_failed and call.tool.spec.fallback and not call.may_have_taken_effect and not call.is_inner:
            outcome, notice = await self._run_fallback(call, admission, outcome)
            if outcome.from_fallback:
                outcome = redact_outcome(call, apply_result_conditions(call, outcome))
        finalize_call(call, outcome, notice)
        if call.tool.source_kind.has_sessions:
            report_session_loss(call)

    async def _handle_admission(
        self, call: CallContext, admission: AdmissionResult, deadline: float
    ) -> UpstreamOutcome | None:
        """Return None if the call must request admission again."""
        wait_s = admission.ms / 1000
        match admission.status:
            case "go" | "probe":
                return await self._call_upstream(call, admission, deadline)
            case "cached":
                outcome = _read_cached_outcome(call, admission.value)
                call.bypasses_cache = outcome is None
                return outcome
            case "following":
                return await self._wait_for_leader(call, admission, deadline)
            case "open":
                call.record_decision("refused", ReasonCode.CIRCUIT_BREAKER)
                message = _("The service behind this tool keeps failing, so calls to it are paused.")
                rejection = CallRejected(
                    ErrorCode.CIRCUIT_OPEN, f"{message} {limits.describe_retry_delay(wait_s)}", retry_after_s=wait_s
                )
                return UpstreamOutcome("down", error=rejection.error)
            case "looping":
                call.record_decision("refused", ReasonCode.REPEATED_FAILURES)
                message = limits.describe_repeated_failures(call.caller.agent.spec.max_repeated_failures)
                pause_notice = _("Unchanged, it will not be run for {seconds} s.").format(seconds=round(wait_s))
                return UpstreamOutcome(
                    "untried", error=CallRejected(ErrorCode.RATE_LIMITED, f"{message} {pause_notice}").error
                )
            case "saturated":
                is_queue_full = self._waiter_counts[call.metadata.source] >= call.source.spec.max_queued
                return (
                    UpstreamOutcome("down", error=limits.reject_saturated_source(call).error)
                    if is_queue_full or time.monotonic() >= deadline
                    else None
                )

    async def _wait_for_admission(self, call: CallContext, deadline: float) -> AdmissionResult:
        """Only the first waiter for a source polls for a slot, so a long queue adds no load."""
        source = call.metadata.source
        self._waiter_counts[source] += 1
        lock = self._source_locks[source]
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(deadline - time.monotonic()):
                    await lock.acquire()
                try:
                    while (
                        admission := await self._admission.acquire_slot(call)
                    ).status == "saturated" and time.monotonic() < deadline:
                        await self._admission.wait_for_slot(source)
                    return admission
                finally:
                    lock.release()
        finally:
            self._waiter_counts[source] -= 1
        return await self._admission.acquire_slot(call)

    async def _call_upstream(self, call: CallContext, admission: AdmissionResult, deadline: float) -> UpstreamOutcome:
        outcome = caller_outcome = UpstreamOutcome("untried")
        try:
            received = await send_with_retries(
                self._stores, self._clients, self._health, call, deadline, self._run_inner
            )
            # A withheld result is treated as an upstream rejection: it counts as a repeated failure, and is not cached.
            checked = apply_result_conditions(call, received)
            redact = partial(redact_outcome, call, checked)
            caller_outcome = await run_scan(checked.data, redact) if call.redaction.covers_results else redact()
            if not caller_outcome.is_redacted:
                outcome = received
            elif checked is received and not call.is_rule_lookup:
                # A lookup's outcome ignores `block`, and the error of a withheld result is this caller's own.
                outcome = caller_outcome
        except CallRejected, Unavailable:
            raise
        except Exception:
            # The call must be recorded even if handling the response raised.
            logger.exception("Call %s failed unexpectedly", call.metadata.id)
            call.may_have_taken_effect = call.metadata.write
            caller_outcome.error = Error(ErrorCode.UPSTREAM_ERROR.value, _("The service's reply could not be handled."))
        finally:
            # Caching a 202 would keep a caller that polls from ever seeing the result.
            is_shareable = admission.cache_key and outcome.health != "untried" and outcome.status != HTTPStatus.ACCEPTED
            encrypted_outcome = encrypt_value(outcome) if is_shareable else ""
            health = caller_outcome.health if call.metadata.attempts else "untried"
            if await self._admission.release_slot(
                call, admission, health, encrypted_outcome if len(encrypted_outcome) <= MAX_CACHED_BYTES else ""
            ):
                self._health.raise_alert(
                    Alert.Kind.CIRCUIT, "tool", call.metadata.tool, call.metadata.id, call.snapshot.generation
                )
        return caller_outcome

    async def _wait_for_leader(
        self, call: CallContext, admission: AdmissionResult, deadline: float
    ) -> UpstreamOutcome | None:
        delay_s = 0.002
        while (leader_result := await self._admission.get_leader_outcome(admission)) is True:
            if time.monotonic() >= deadline:
                message = _("The service did not answer in time. Try again later.")
                return UpstreamOutcome("down", error=CallRejected(ErrorCode.TIMEOUT, message, retryable=True).error)
            await asyncio.sleep(delay_s)
            delay_s = min(delay_s * 1.5, 0.1)
        return _decode_shared_outcome(call, leader_result) if leader_result else None

    async def _run_fallback(
        self, call: CallContext, admission: AdmissionResult, failure: UpstreamOutcome
    ) -> tuple[UpstreamOutcome, str]:
        fallback = call.tool.spec.fallback
        assert fallback is not None
        fallback_tool = call.snapshot.tools.get(fallback.tool or "")
        if fallback_tool and fallback_tool.spec.writes == call.metadata.write:
            # If the fallback's outcome is unknown, so is this call's.
            call.may_have_taken_effect = call.metadata.write
            metadata, payload = await self._run_inner(
                call, FALLBACK, fallback_tool.name, call.arguments | call.token_arguments
            )
            call.may_have_taken_effect = metadata.error_code == ErrorCode.OUTCOME_UNKNOWN
            call.record_decision(
                "fell back",
                ReasonCode.FALLBACK_TOOL,
                name=fallback_tool.name,
                detail=metadata.error_code or metadata.status,
            )
            if call.may_have_taken_effect:
                return UpstreamOutcome("down", error=payload.error), ""
            is_rejected = payload.upstream is not None and classify_status(payload.upstream.status) == "refused"
            if payload.error and (is_rejected or payload.data is not None):
                # The fallback's business error is final, unlike the primary tool's failure.
                return _build_fallback_outcome("answered", payload, metadata.upstream_status), ""
            if metadata.status in ("success", "empty"):
                notice = _("Degraded: {tool} is unavailable, so this came from {other}.")
                result = _build_fallback_outcome("up", payload, metadata.upstream_status)
                result.may_have_more = result.is_http and metadata.status == "success" and bool(payload.notices)
                return result, notice.format(tool=call.metadata.tool, other=fallback_tool.name)
        stale = await self._admission.get_cache_entry(admission, fallback.stale_s) if fallback.stale_s else None
        if stale and (outcome := _read_cached_outcome(call, stale[1])):
            call.record_decision("fell back", ReasonCode.STALE_CACHE)
            notice = _("Degraded: the service is unavailable, so this is its answer from {seconds} s ago.")
            return outcome, notice.format(seconds=round(stale[0]))
        return failure, ""


def compute_deadline(call: CallContext) -> float:
    return time.monotonic() + timeouts.get_deadline_s(call.tool, call.source)


def _build_fallback_outcome(health: UpstreamHealth, payload: Payload, status: int | None) -> UpstreamOutcome:
    outcome = UpstreamOutcome(health, payload.data, payload.binary, status, notices=payload.notices, from_fallback=True)
    if payload.upstream:
        outcome.is_http, outcome.status, outcome.headers = True, payload.upstream.status, payload.upstream.headers
    return outcome


def _read_cached_outcome(call: CallContext, encrypted: str) -> UpstreamOutcome | None:
    """Return None if `require_result` withholds the outcome. A cache hit would reveal that the record exists."""
    if (outcome := _decode_shared_outcome(call, encrypted)) is None:
        return None
    outcome = apply_result_conditions(call, outcome)
    call.metadata.cached = outcome.error is None
    return None if outcome.error else outcome


def _decode_shared_outcome(call: CallContext, encrypted: str) -> UpstreamOutcome | None:
    """Return None if a rule of this call needs the values that were redacted."""
    outcome = msgspec.convert(decrypt_value(encrypted), UpstreamOutcome)
    if outcome.is_redacted and (call.is_rule_lookup or call.policy.result_conditions):
        call.bypasses_cache = True
        return None
    call.metadata.cached = outcome.health == "up"
    return outcome
