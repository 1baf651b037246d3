"""Executes the steps of one workflow run until it ends or must wait."""

import asyncio
import time
from contextlib import suppress

from django.utils.translation import gettext as _
from msgspec.structs import replace

from audit.models import ErrorCode
from audit.records import STEP, Error, Payload
from toolhub.common.errors import NotFound
from toolhub.common.rules.engine import coerce_numbers_for_rules
from toolhub.common.shapes import ANY
from toolhub.execution.domain import timeouts
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.plan_tools import PLAN_TOOLS, Plan
from toolhub.execution.domain.requests import AuditRecord, CallRequest
from toolhub.execution.pipeline.pipeline import Pipeline
from toolhub.execution.pipeline.settlements import apply_settlement
from toolhub.execution.services import call_actions
from toolhub.workflows.progress import UNDO, RunProgress, StepCall, is_waiting
from toolhub.workflows.revocation import stop_run_if_denied

MAX_CONCURRENT_CALLS = 20
_STEP_CALLS = f"""
    SELECT idempotency_key, coalesce(replay_of, id)::text FROM execution_callentry
    WHERE parent_id = %s AND door = '{STEP}' ORDER BY id DESC
"""
_RERUN_ID = "SELECT next_call_id::text FROM execution_unknownoutcome WHERE id = %s AND state = 'run_again'"


class RunExecutor:
    def __init__(
        self, pipeline: Pipeline, call: CallContext, plan: Plan, *, is_cancelled: bool, valid_until: float
    ) -> None:
        self._pipeline, self._runtime = pipeline, pipeline.runtime
        self.call, self.plan, self.is_cancelled = call, plan, is_cancelled
        # The error code if the configuration denies the run. Compensations do not run either in that case.
        self.denial_code = ""
        self._checked_generation = call.payload.generation
        # Monotonic time. After it, another worker may own the run.
        self.valid_until = valid_until
        # True if calls were still due when the run had to be released.
        self.is_interrupted = False
        self._in_flight: dict[asyncio.Task[AuditRecord], str] = {}

    @property
    def is_stopping(self) -> bool:
        return bool(self.is_cancelled or self.denial_code or self.progress.failures)

    async def load_progress(self, retained_calls: dict[str, str], *, is_new: bool) -> None:
        call, run_id = self.call, self.call.metadata.id
        rows = [] if is_new else await self._runtime.stores.database.fetch_rows(_STEP_CALLS, [run_id])
        call_ids = retained_calls | {key.removeprefix(f"{run_id}/"): pk for key, pk in rows}
        records = await asyncio.gather(*map(self._fetch_outcome, call_ids.values()))
        call.policy.evaluated_at = call.metadata.at
        is_plan = call.metadata.tool in PLAN_TOOLS
        arguments = coerce_numbers_for_rules(
            self.plan.arguments if is_plan else call.arguments, ANY if is_plan else call.tool.validator.shape
        )
        variables = call.masked_caller_variables if is_plan else call.caller_variables
        self.progress = RunProgress(
            self.plan.steps, variables | {"args": arguments}, dict(zip(call_ids, records, strict=True))
        )

    async def advance_run(self) -> bool:
        """Return True if the run has ended. Otherwise it waits for `progress.waiting`, or for another worker."""
        progress = self.progress
        try:
            while True:
                await self._check_permission()
                due = [
                    step_call
                    for step_call in progress.compute_due_calls()
                    if step_call.label not in self._in_flight.values()
                ]
                is_stopping = self.is_stopping
                if is_stopping and await self._cancel_pending_calls():
                    continue
                if is_stopping and not (self._in_flight or progress.waiting):
                    due = list(filter(None, [progress.get_next_compensation()]))
                elif is_stopping:
                    due = []
                may_start = not self._runtime.tasks.is_stopping and time.monotonic() < self.valid_until
                for step_call in due[: MAX_CONCURRENT_CALLS - len(self._in_flight)] if may_start else ():
                    self._in_flight[asyncio.create_task(self._execute_step_call(step_call))] = step_call.label
                if not self._in_flight:
                    self.is_interrupted = bool(due)
                    return not (due or progress.waiting)
                for task in (await asyncio.wait(self._in_flight, return_when=asyncio.FIRST_COMPLETED))[0]:
                    progress.records[self._in_flight.pop(task)] = task.result()
        finally:
            await asyncio.gather(*self._in_flight, return_exceptions=True)

    async def _check_permission(self) -> None:
        configuration = self._runtime.stores.configuration
        snapshot = await configuration.get_snapshot()
        if any(record.payload.generation > snapshot.generation for record in self.progress.records.values()):
            # A step's worker has already loaded a newer configuration.
            snapshot = await configuration.refresh_snapshot()
        if not self.denial_code and snapshot.generation != self._checked_generation:
            self.denial_code = await stop_run_if_denied(self._pipeline, self.call.metadata.id, snapshot)
            self._checked_generation = snapshot.generation

    async def _execute_step_call(self, step_call: StepCall) -> AuditRecord:
        call, snapshot = self.call, await self._runtime.stores.configuration.get_snapshot()
        agent, tool = snapshot.agents_by_id.get(call.metadata.agent_id), snapshot.tools.get(step_call.tool)
        is_denied = self.denial_code or (tool is not None and tool.spec.writes and not call.metadata.write)
        request = CallRequest(
            tool=step_call.tool,
            arguments=step_call.arguments,
            wait_s=timeouts.WAIT_S,
            request=call.payload.request,
            # Deduplicates the writes if two workers execute the same run.
            idempotency_key=f"{call.metadata.id}/{step_call.label}",
            run_id=call.metadata.id,
            cancellation_reason=_("While the workflow ran, it stopped being allowed.") if is_denied else "",
        )
        return (
            await self._pipeline.run(replace(call.caller, agent=agent or call.caller.agent, entry_point=STEP), request)
        ).record

    async def _cancel_pending_calls(self) -> bool:
        """Cancel pending calls, so that no step of a stopped run awaits approval. Return True if any call ended."""
        records, has_ended = self.progress.records, False
        for label, (metadata, payload) in list(records.items()):
            if metadata.status == "pending" and (self.denial_code or (payload.approval and not label.startswith(UNDO))):
                with suppress(NotFound):
                    records[label] = (
                        await call_actions.cancel_call(self._pipeline, self.call.caller, metadata.id)
                    ).record
                    has_ended |= not is_waiting(records[label])
        return has_ended

    async def _fetch_outcome(self, call_id: str) -> AuditRecord:
        """Return the record of `call_id`. An unknown outcome is replaced by its settlement or its rerun."""
        record = await self._runtime.stores.calls.find_record(call_id) or build_expired_record(self.call, call_id)
        if "data" in record.payload.reduced_fields:
            return build_expired_record(self.call, call_id)
        if record.metadata.error_code != ErrorCode.OUTCOME_UNKNOWN:
            return record
        for (rerun_id,) in await self._runtime.stores.database.fetch_rows(_RERUN_ID, [call_id]):
            rerun = await self._runtime.stores.calls.find_record(rerun_id) and await self._fetch_outcome(rerun_id)
            # If the rerun failed, the original outcome remains unknown.
            return rerun if rerun and (is_waiting(rerun) or not rerun.payload.error) else record
        settled = await apply_settlement(self._runtime.stores.database, record)
        return record if settled.metadata.error_code == ErrorCode.DUPLICATE else settled


def build_expired_record(call: CallContext, call_id: str) -> AuditRecord:
    """Return an error record for a call that retention deleted. Repeating the call might duplicate a write."""
    error = Error(ErrorCode.EXPIRED.value, _("Its record is no longer kept."))
    return AuditRecord(replace(call.metadata, id=call_id, status="error", error_code=error.code), Payload(error=error))
