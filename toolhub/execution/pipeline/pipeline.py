"""The call pipeline. Every entry point uses it, and none has checks of its own."""

from typing import Any

from django.conf import settings
from msgspec.structs import replace

from audit.records import FALLBACK, LOOKUP
from toolhub.execution.domain import timeouts
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.languages import use_agent_language
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.domain.requests import AuditRecord, Caller, CallRequest
from toolhub.execution.domain.snapshot import Snapshot
from toolhub.execution.pipeline.scheduler import CallScheduler, PipelineResult
from toolhub.execution.pipeline.sequence import ADMISSION_STEPS, run_steps
from toolhub.execution.pipeline.step_context import StepContext
from toolhub.execution.pipeline.steps import limits, totals
from toolhub.execution.pipeline.steps.attempts import build_upstream_request
from toolhub.execution.pipeline.steps.execute import CallExecutor, compute_deadline
from toolhub.execution.pipeline.steps.recheck import find_run_denial
from toolhub.execution.pipeline.steps.resolve import reject_unknown_tool
from toolhub.execution.runtime.runtime import Runtime
from toolhub.execution.runtime.telemetry import trace_call
from toolhub.execution.worker.runner import CallRunner


class Pipeline:
    def __init__(self, runtime: Runtime, *, in_worker: bool) -> None:
        self.runtime = runtime
        self._in_worker = in_worker
        self._executor = CallExecutor(
            runtime.stores, runtime.coordination, runtime.clients, runtime.health, self._run_inner_call
        )
        self.runner = CallRunner(
            runtime.stores, runtime.coordination, runtime.tasks, self._executor, self._run_inner_call
        )
        self.scheduler = CallScheduler(runtime.stores, runtime.coordination, runtime.tasks, self.runner)

    async def run(self, caller: Caller, request: CallRequest) -> PipelineResult:
        snapshot = await self.runtime.stores.configuration.get_snapshot()
        if request.tool in snapshot.canaries:
            snapshot = await self.runtime.coordination.canaries.apply_canaries(caller, snapshot, [request.tool])
        call = CallContext.from_request(caller, snapshot, request)
        with trace_call(call), use_agent_language(caller):
            result = await self._process_call(call, request)
        if result.record.payload.original_id:
            await self.runtime.stores.redaction.delete_collected_reply(result.record)
        return result

    async def find_run_denial(self, run_id: str, snapshot: Snapshot) -> str:
        return await find_run_denial(self.runtime.stores, run_id, snapshot, self._run_inner_call)

    async def _process_call(self, call: CallContext, request: CallRequest) -> PipelineResult:
        runtime = self.runtime
        await runtime.coordination.require_broker()
        context = StepContext(call)
        context.stores, context.coordination, context.request = runtime.stores, runtime.coordination, request
        context.run_inner, context.wait_for_call = self._run_inner_call, self.scheduler.wait_for_call
        try:
            await run_steps(ADMISSION_STEPS, context)
            if context.requirement or not self._can_run_inline(call, request):
                if not call.source.spec.is_workflow:
                    # Validate the upstream request now, so that no reviewer approves one that cannot be built.
                    build_upstream_request(call)
                return await self.scheduler.schedule_call(call, request, on_worker=self._needs_worker(call, request))
            await self._executor.execute_call(call, compute_deadline(call))
        except CallRejected as rejection:
            return await self.scheduler.reject_call(call, request, rejection)
        await limits.refund_unspent(runtime.stores, call)
        if call.had_no_effect:
            await totals.revert_totals(runtime.stores, call)
        await runtime.stores.calls.record_call(call)
        return PipelineResult(call.record)

    def _needs_worker(self, call: CallContext, request: CallRequest) -> bool:
        prefers_worker = (
            call.metadata.write or request.wait_s == 0 or "worker" in (call.tool.spec.run_on, settings.TOOLHUB_RUN_ON)
        )
        # A server process that Toolhub starts may keep state, so its reads go to the same process as its writes.
        source = call.source.spec
        return (prefers_worker or source.needs_worker) and not self._in_worker

    def _can_run_inline(self, call: CallContext, request: CallRequest) -> bool:
        """Only a read whose deadline is within the caller's wait time can run without being stored first."""
        if call.metadata.write or call.key or self._needs_worker(call, request):
            return False
        # A dependent call must be able to find this one while it is in flight.
        if (
            call.tool.name in call.snapshot.prerequisites
            and (call.metadata.conversation or call.metadata.subject)
            and not call.is_inner
        ):
            return False
        wait_s = timeouts.WAIT_S if request.wait_s is None else request.wait_s
        return call.is_inner or timeouts.get_deadline_s(call.tool, call.source) <= wait_s

    async def _run_inner_call(
        self, parent: CallContext, entry_point: str, tool: str, arguments: dict[str, Any], /
    ) -> AuditRecord:
        request = CallRequest(tool=tool, arguments=arguments, wait_s=timeouts.WAIT_S)
        call = CallContext.from_request(replace(parent.caller, entry_point=entry_point), parent.snapshot, request)
        call.metadata.parent_id, call.secrets = parent.metadata.id, parent.secrets
        # A write or an approved call must not be decided on a result that an earlier write has outdated.
        call.bypasses_cache = entry_point == LOOKUP and (parent.metadata.write or parent.payload.approval is not None)
        if entry_point == FALLBACK:
            # A fallback replaces its parent, which is already counted in the totals.
            call.payload.totals = dict(parent.payload.totals)
            call.payload.encrypted_destinations = parent.payload.encrypted_destinations
        elif (inner_tool := parent.snapshot.tools.get(tool)) and inner_tool.spec.writes:
            return (await self.scheduler.reject_call(call, request, reject_unknown_tool(call))).record
        with trace_call(call):
            return (await self._process_call(call, request)).record
