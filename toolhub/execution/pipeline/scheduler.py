"""Stores, dispatches and awaits the calls that do not run inline, and records rejections and replays."""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

from django.utils.translation import gettext as _
from msgspec.structs import replace

from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from audit.records import FALLBACK
from toolhub.common.errors import ToolhubError, Unavailable
from toolhub.execution.domain import timeouts
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.domain.requests import AuditRecord, CallRequest
from toolhub.execution.models import CallStage
from toolhub.execution.pipeline.replay_notices import describe_replay
from toolhub.execution.pipeline.settlements import apply_settlement, reopen_if_rerun_failed
from toolhub.execution.pipeline.steps import idempotency, limits, totals
from toolhub.execution.runtime.background_tasks import BackgroundTasks
from toolhub.execution.runtime.coordination import Coordination
from toolhub.execution.runtime.stores import Stores
from toolhub.execution.worker.runner import CallRunner

_POLL_S = 1.0


class PipelineResult(NamedTuple):
    record: AuditRecord
    replayed: bool = False
    # Set if the request itself was invalid, so that the entry point returns a protocol-level error.
    request_error: ToolhubError | None = None


class StorageOutcomeUnknown(Unavailable):
    def __init__(self, call_id: str, cause: Unavailable) -> None:
        advice = _("The call may have been stored and may still run. Check on it by its id, {id}.").format(id=call_id)
        super().__init__(f"{cause} {advice}")
        self.call_id = call_id


class CallScheduler:
    def __init__(self, stores: Stores, coordination: Coordination, tasks: BackgroundTasks, runner: CallRunner) -> None:
        self._stores = stores
        self._coordination = coordination
        self._tasks = tasks
        self._runner = runner

    async def schedule_call(self, call: CallContext, request: CallRequest, *, on_worker: bool) -> PipelineResult:
        call_id = call.metadata.id
        if call.metadata.door == FALLBACK and call.metadata.write:
            await self._runner.run_fallback(call)
            return PipelineResult(call.record)
        stage = CallStage.HELD if call.policy.approval_request else CallStage.QUEUED
        await limits.check_queue_capacity(self._stores, call, stage)
        if stage == CallStage.QUEUED:
            pending_message = _("This call has not finished yet. Do not send it again. Check on it by its id, {id}.")
            call.payload.content = pending_message.format(id=call_id)
        try:
            while not await self._stores.calls.open_call(call, stage):
                if result := await self._replay_earlier_call(call, request):
                    return result
            if request.repeat_of and call.metadata.write and not call.tool.spec.idempotent:
                await self._stores.keys.claim_key(idempotency.compute_derived_key(call), call_id)
            if stage == CallStage.HELD:
                return PipelineResult(call.record)
            with self._coordination.completions.watch_call(call_id) as finished:
                (self._coordination.dispatcher.dispatch_call if on_worker else self._runner.submit_call)(call_id)
                return PipelineResult(
                    await self._poll_until_finished(call.record, finished, _get_wait_s(call, request))
                )
        except Unavailable as error:
            raise StorageOutcomeUnknown(call_id, error) from None

    async def reject_call(self, call: CallContext, request: CallRequest, rejection: CallRejected) -> PipelineResult:
        """Record `rejection`, unless the call retries a write that already ran. Then replay that write's result."""
        if call.key is None:
            idempotency.infer_key(call, request)
        if call.key and (result := await self._replay_earlier_call(call, request, rejection)):
            return result
        await limits.refund_unspent(self._stores, call)
        await limits.warn_if_repeated(self._coordination, call, request, rejection.error)
        return await self.record_rejection(call, rejection)

    async def record_rejection(
        self, call: CallContext, rejection: CallRejected, request_error: ToolhubError | None = None
    ) -> PipelineResult:
        call.payload.approval = None
        call.set_error(rejection.error)
        await totals.revert_totals(self._stores, call)
        await self._stores.calls.record_call(call)
        await reopen_if_rerun_failed(call)
        return PipelineResult(call.record, request_error=request_error)

    async def wait_for_call(self, record: AuditRecord, wait_s: float) -> AuditRecord:
        if record.metadata.status == "pending" and wait_s > 0:
            with self._coordination.completions.watch_call(record.metadata.id) as finished:
                # The call may have finished between the read and the subscription.
                finished.set()
                record = await self._poll_until_finished(record, finished, wait_s)
        return await apply_settlement(self._stores.database, record)

    async def _poll_until_finished(self, record: AuditRecord, finished: asyncio.Event, wait_s: float) -> AuditRecord:
        deadline = time.monotonic() + wait_s
        while (
            record.metadata.status == "pending"
            and (remaining_s := deadline - time.monotonic()) > 0
            and not self._tasks.is_stopping
        ):
            with suppress(TimeoutError):
                async with asyncio.timeout(min(remaining_s, _POLL_S)):
                    await finished.wait()
            finished.clear()
            record = await self._stores.calls.find_record(record.metadata.id) or record
        return record

    async def _replay_earlier_call(
        self, call: CallContext, request: CallRequest, initial_rejection: CallRejected | None = None
    ) -> PipelineResult | None:
        """Return None if no other call holds the idempotency key."""
        assert call.key is not None
        try:
            original = await idempotency.find_earlier_call(self._stores, call.key)
            if original is None:
                return None
            permissions_may_have_changed = (
                initial_rejection
                and not initial_rejection.error.retryable
                and original.payload.generation != call.snapshot.generation
            )
            if initial_rejection and permissions_may_have_changed and call.payload.key_kind != idempotency.EXPLICIT:
                # Without an explicit key this may be a new request, to which the new configuration must apply.
                initial_rejection.error.message += " " + idempotency.describe_earlier_call(
                    await apply_settlement(self._stores.database, original)
                )
                return None
            await limits.refund_unspent(self._stores, call, calls=True)
            await totals.revert_totals(self._stores, call)
            await idempotency.check_plain_retry(self._stores, call, original)
        except CallRejected as rejection:
            return await self.record_rejection(call, rejection)
        except idempotency.KeyReused as request_error:
            if initial_rejection and not call.payload.arguments:
                # The request digest came from unvalidated arguments, so the initial rejection is more informative.
                return None
            await limits.refund_unspent(self._stores, call, calls=True)
            call.record_decision("refused", ReasonCode.KEY_REUSED)
            return await self.record_rejection(
                call, CallRejected(ErrorCode.DUPLICATE, str(request_error)), request_error
            )

        awaits_approval = original.payload.approval is not None
        original = await self.wait_for_call(
            original,
            0
            if awaits_approval
            else timeouts.WAIT_S
            if initial_rejection and request.wait_s is None
            else _get_wait_s(call, request),
        )
        await self._stores.labels.add_labels(call.caller, original)
        call.record_decision("replayed", ReasonCode.REPLAY, id=original.metadata.id)
        call.metadata.replay_of, call.metadata.error_code = original.metadata.id, original.metadata.error_code
        call.payload.approval, call.payload.error = None, original.payload.error
        content = describe_replay(call, original, has_explicit_key=call.payload.key_kind == idempotency.EXPLICIT)
        call.set_result(original.metadata.status, content)
        await self._stores.calls.record_call(call)
        return PipelineResult(original._replace(payload=replace(original.payload, content=content)), replayed=True)


def _get_wait_s(call: CallContext, request: CallRequest) -> float:
    return timeouts.get_default_wait_s(call.tool, call.source) if request.wait_s is None else request.wait_s
