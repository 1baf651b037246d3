"""Runs stored calls: load, recheck, claim, execute, finish. Unfinished calls remain in PostgreSQL."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from django.utils.translation import gettext as _

from audit.models import CallEvent, ErrorCode
from audit.records import FALLBACK, Error
from toolhub.access.specs import AgentSpec
from toolhub.common.errors import Unavailable
from toolhub.common.ids import generate_id
from toolhub.execution.coordination.admission import AdmissionResult
from toolhub.execution.domain import timeouts
from toolhub.execution.domain.call import CallContext, Lease, RunInner
from toolhub.execution.domain.languages import use_agent_language
from toolhub.execution.domain.rejections import CallRejected, build_unknown_outcome_error
from toolhub.execution.domain.requests import AuditRecord, restore_caller
from toolhub.execution.domain.snapshot import AgentEntry, Snapshot
from toolhub.execution.models import CallStage
from toolhub.execution.pipeline.settlements import reopen_if_rerun_failed
from toolhub.execution.pipeline.steps import limits
from toolhub.execution.pipeline.steps.execute import CallExecutor, compute_deadline
from toolhub.execution.pipeline.steps.idempotency import get_key_retention
from toolhub.execution.runtime.background_tasks import BackgroundTasks
from toolhub.execution.runtime.coordination import Coordination
from toolhub.execution.runtime.stores import Stores
from toolhub.execution.runtime.telemetry import trace_call
from toolhub.execution.storage.backlog import LEASE_GRACE
from toolhub.execution.storage.calls import StoredCall
from toolhub.execution.storage.database import run_orm_in_thread
from toolhub.execution.storage.write_order import WriteBlocked
from toolhub.execution.worker.resume import resume_call

MAX_RUNNING = 4096
MAX_RECOVERIES = 3


class CallRunner:
    def __init__(
        self,
        stores: Stores,
        coordination: Coordination,
        tasks: BackgroundTasks,
        executor: CallExecutor,
        run_inner: RunInner,
    ) -> None:
        self._stores = stores
        self._coordination = coordination
        self._tasks = tasks
        self._executor = executor
        self._run_inner = run_inner
        self._running: set[str] = set()
        self._unclaimed: set[str] = set()
        self._polled_sources: set[str] = set()
        # Starts a workflow that has passed its checks. Returns False if the claim failed.
        self.start_workflow: Callable[[CallContext], Awaitable[bool]]

    def submit_call(self, call_id: str) -> None:
        if call_id not in self._running and len(self._running) < MAX_RUNNING and not self._tasks.is_stopping:
            self._running.add(call_id)
            self._unclaimed.add(call_id)
            self._tasks.spawn_task(self._run_call(call_id))

    def start_polling(self, source: str) -> None:
        """Start submitting the queued calls of `source` from PostgreSQL as its slots become free."""
        if source not in self._polled_sources:
            self._polled_sources.add(source)
            self._tasks.spawn_task(self._poll_source(source))

    async def run_fallback(self, call: CallContext) -> None:
        """Store `call` as already claimed and run it, so that no worker can start it after its parent has ended."""
        deadline = self._assign_lease(call)
        await self._stores.calls.open_call(call, CallStage.SENDING)
        await self._execute_call(call, deadline, None)

    async def close_call(self, stored_call: StoredCall, error: Error) -> bool:
        """Finish a call with `error` without running it. Return False if it was already claimed or finished."""
        call = restore_call(stored_call, await self._stores.configuration.get_snapshot())
        call.set_error(error)
        return await self.finish_call(call)

    async def _poll_source(self, source: str) -> None:
        try:
            while not self._tasks.is_stopping:
                compiled = (await self._stores.configuration.get_snapshot()).sources.get(source)
                if (
                    free_slot_count := max(0, await self._coordination.admission.count_free_slots(compiled))
                    if compiled
                    else 100
                ):
                    call_ids = await self._stores.backlog.fetch_next_ids(source, free_slot_count, list(self._unclaimed))
                    if not call_ids:
                        return
                    for call_id in call_ids:
                        self.submit_call(call_id)
                await asyncio.sleep(0.005)
                await self._coordination.admission.wait_for_slot(source)
        finally:
            self._polled_sources.discard(source)

    async def _run_call(self, call_id: str) -> None:
        try:
            snapshot = await self._stores.configuration.get_snapshot()
            while not self._tasks.is_stopping and (stored_call := await self._stores.calls.load_open_call(call_id)):
                if stored_call.record.payload.generation > snapshot.generation:
                    snapshot = await self._stores.configuration.refresh_snapshot()
                if await self._advance_call(stored_call, snapshot):
                    return
                snapshot = await self._stores.configuration.refresh_snapshot()
        finally:
            self._running.discard(call_id)
            self._unclaimed.discard(call_id)

    async def _advance_call(self, stored_call: StoredCall, snapshot: Snapshot) -> bool:
        """Return False if the claim failed or the call had to wait, in which case the call must be reloaded."""
        if stored_call.stage == CallStage.HELD:
            return True
        if stored_call.stage == CallStage.SENDING:
            await self._recover_call(stored_call, snapshot)
            return True
        call = restore_call(stored_call, snapshot)
        with trace_call(call, on_worker=True), use_agent_language(call.caller):
            return await self._resume_and_run(call, stored_call)

    async def _resume_and_run(self, call: CallContext, stored_call: StoredCall) -> bool:
        try:
            await resume_call(self._stores, call, stored_call, self._run_inner)
        except WriteBlocked as blocked:
            await self._wait_for_write(blocked.blocking_id)
            return False
        except CallRejected as rejection:
            # Keep the approval if a lookup failed temporarily.
            if stored_call.approval_state and rejection.error.retry_after_s:
                await self._stores.backlog.defer_call(call.metadata.id, rejection.error.retry_after_s)
            else:
                call.set_error(rejection.error)
                await self.finish_call(call)
            return True

        if call.source.spec.is_workflow:
            return await self.start_workflow(call)
        admission = await self._coordination.admission.acquire_slot(call)
        if admission.status == "saturated":
            self.start_polling(call.metadata.source)
        elif admission.status == "open" and stored_call.approval_state and not call.tool.spec.fallback:
            await self._stores.backlog.defer_call(call.metadata.id, min(admission.ms / 1000, 2))
        else:
            return await self._claim_and_execute(call, admission)
        return True

    async def _wait_for_write(self, call_id: str) -> None:
        with self._coordination.completions.watch_call(call_id) as finished, suppress(TimeoutError):
            # No notification follows if the call has already finished.
            timeout_s = 2 if await self._stores.calls.load_open_call(call_id) else 0.05
            await asyncio.wait_for(finished.wait(), timeout_s)

    async def _claim_and_execute(self, call: CallContext, admission: AdmissionResult) -> bool:
        deadline = self._assign_lease(call)
        claimed = False
        try:
            claimed = await self._retry_until(lambda: self._stores.calls.claim_call(call), until=deadline)
        finally:
            if not claimed and admission.holds_slot:
                await self._coordination.admission.release_slot(call, admission, "untried")
        if claimed:
            self._unclaimed.discard(call.metadata.id)
            await self._execute_call(call, deadline, admission)
        return claimed

    def _assign_lease(self, call: CallContext) -> float:
        """Set the lease and return the call's deadline. The lease ends no earlier, so the sweep never recovers a call
        that may still be sent.
        """
        deadline = compute_deadline(call)
        lease_s = timeouts.get_deadline_s(call.tool, call.source)
        fallback = call.tool.spec.fallback
        if fallback and (fallback_tool := call.snapshot.tools.get(fallback.tool or "")):
            lease_s += timeouts.get_deadline_s(fallback_tool, call.snapshot.sources[fallback_tool.spec.source])
        call.lease = Lease(generate_id(), datetime.now(UTC) + timedelta(seconds=lease_s))
        return deadline

    async def _execute_call(self, call: CallContext, deadline: float, admission: AdmissionResult | None) -> None:
        try:
            await self._executor.execute_call(call, deadline, admission)
        except CallRejected as rejection:
            call.set_error(rejection.error)
        except Unavailable as error:
            call.set_error(Error(ErrorCode.UPSTREAM_ERROR.value, str(error), retryable=True))
        if not await self.finish_call(call) and call.metadata.write and _has_response(call.record):
            await self._report_late_response(call)

    async def _recover_call(self, stored_call: StoredCall, snapshot: Snapshot) -> None:
        """Requeue or fail a call that was being sent when its worker was lost."""
        if datetime.now(UTC) < stored_call.due_at + LEASE_GRACE:
            return
        metadata, payload = stored_call.record
        if payload.repeatable and metadata.attempts < MAX_RECOVERIES and metadata.door != FALLBACK:
            await self._stores.backlog.requeue_call(metadata.id, stored_call.fence)
            self.start_polling(metadata.source)
            return
        call = restore_call(stored_call, snapshot)
        call.lease = Lease(stored_call.fence, stored_call.due_at)
        call.metadata.attempts += 1
        call.metadata.cost = max((charge.cost for charge in payload.charges), default=metadata.cost)
        message = _("The worker that was running this call was lost.")
        call.set_error(
            build_unknown_outcome_error(message)
            if metadata.write
            else Error(ErrorCode.TIMEOUT.value, message, retryable=True)
        )
        await self.finish_call(call)

    async def finish_call(self, call: CallContext) -> bool:
        metadata = call.metadata
        settle_after = None
        # A fallback's parent also ends with an unknown outcome, and only the parent is settled.
        if metadata.error_code == ErrorCode.OUTCOME_UNKNOWN and metadata.door != FALLBACK:
            settle_after = (None if _has_response(call.record) else call.lease.deadline) or datetime.now(UTC)
        # Retry for the whole database outage, so that the upstream's response is not lost.
        finished = await self._retry_until(
            lambda: self._stores.calls.finish_call(call, key=get_key_retention(call), settle_after=settle_after),
            until=float("inf") if call.lease.fencing_token else 0,
        )
        if finished:
            await limits.refund_unspent(self._stores, call)
            await reopen_if_rerun_failed(call)
            await self._coordination.completions.notify_completion(metadata.id)
        return finished

    async def _report_late_response(self, call: CallContext) -> None:
        stored = await self._stores.calls.find_record(call.metadata.id)
        if stored and stored.metadata.error_code == ErrorCode.OUTCOME_UNKNOWN and not _has_response(stored):
            detail = {"status": call.metadata.upstream_status}
            await run_orm_in_thread(
                CallEvent.objects.create,
                call_id=call.metadata.id,
                kind="late_reply",
                actor="Toolhub",
                via="system",
                detail=detail,
            )

    async def _retry_until[T](self, operation: Callable[[], Awaitable[T]], *, until: float) -> T:
        while True:
            try:
                return await operation()
            except Unavailable:
                if time.monotonic() >= until or self._tasks.is_stopping:
                    raise
                await asyncio.sleep(0.1)


def restore_call(stored_call: StoredCall, snapshot: Snapshot) -> CallContext:
    metadata = stored_call.record.metadata
    agent = snapshot.agents_by_id.get(metadata.agent_id) or AgentEntry(
        metadata.agent_id, AgentSpec(name=metadata.agent)
    )
    call = CallContext(restore_caller(stored_call.record, agent), snapshot, stored_call.record)
    # `attempts` is positive only if the call was requeued after its worker was lost.
    call.may_have_taken_effect = metadata.write and metadata.attempts > 0
    return call


def _has_response(record: AuditRecord) -> bool:
    attempts = record.payload.attempts
    return bool(attempts) and not attempts[-1].error
