"""Evaluates a call against one snapshot's grants, deny rules and policies, without running or storing anything."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Literal, NamedTuple, Protocol

from django.utils.translation import gettext as _
from msgspec.structs import replace

from audit.models import ErrorCode
from audit.reason_codes import POLICY_RULE_REASONS, ReasonCode
from audit.records import LOOKUP, PREVIEW, Decision, Payload, build_decision
from toolhub.common.exact_json import EXACT_CONTEXT, narrow_decimal
from toolhub.common.scrubbing import Scrubber
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.plan_tools import PLAN_TOOLS
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.domain.requests import AuditRecord, CallRequest, restore_caller
from toolhub.execution.domain.snapshot import Snapshot
from toolhub.execution.pipeline.sequence import SIMULATION_STEPS, evaluate_steps
from toolhub.execution.pipeline.step_context import StepContext
from toolhub.execution.pipeline.steps.arguments import prepare_arguments
from toolhub.execution.pipeline.steps.authorize import authorize_result
from toolhub.execution.pipeline.steps.plans import check_workflow
from toolhub.execution.pipeline.steps.resolve import bind_tool, build_hidden_tool_decision
from toolhub.execution.pipeline.steps.rule_lookups import escape_history
from toolhub.execution.pipeline.steps.totals import compute_increments, set_totals
from toolhub.execution.storage.totals import TotalShare
from toolhub.policy.evaluator import PolicyResult
from toolhub.policy.inputs import HistoryRequest, InputError, InputsRequired, LookupRequest
from toolhub.policy.traces import PolicyTrace, build_trace
from toolhub.simulation.masked_inputs import is_result_masked, lacks_arguments, lacks_result

SimulatedOutcome = Literal["allowed", "held", "withheld", "refused", "hidden", "invalid", "unknown"]
_RECOMPUTED_REASONS = (ReasonCode.APPROVAL_POLICY, ReasonCode.HIGH_RISK, *POLICY_RULE_REASONS)
_NOT_RECORDED_REASONS = {LOOKUP: ReasonCode.LOOKUP_NOT_RECORDED, PREVIEW: ReasonCode.PREVIEW_NOT_RECORDED}


class RecordedInputs(Protocol):
    """What the audit log has for the rules of one recorded call."""

    def find_lookup(self, request: LookupRequest) -> AuditRecord | None: ...

    def load_history(self, call: CallContext, request: HistoryRequest) -> list[dict[str, Any]]: ...


class SimulationResult(NamedTuple):
    outcome: SimulatedOutcome
    decisions: list[Decision]
    # The approval stages as (group, quorum), in order.
    stages: tuple[tuple[str, int], ...] = ()
    hidden_fields: tuple[str, ...] = ()
    policies: Sequence[PolicyResult] = ()

    @property
    def monitored_violations(self) -> list[Decision]:
        return [d for d in self.decisions if not d.enforced and d.reason is ReasonCode.POLICY_RULE]

    @property
    def needs_redacted_value(self) -> bool:
        return self.outcome == "unknown" and self.decisions[-1].reason is ReasonCode.VALUE_REDACTED

    def build_traces(self) -> list[PolicyTrace]:
        return [build_trace(result, Scrubber()) for result in self.policies]

    @property
    def summary(self) -> str:
        """Equal for two results that decide the call identically."""
        stages = ", ".join(f"{quorum} of {group}" for group, quorum in self.stages)
        hidden = f" without {', '.join(self.hidden_fields)}" if self.hidden_fields else ""
        outcome = "flagged" if self.outcome == "allowed" and self.monitored_violations else self.outcome
        return f"{outcome} for {stages}{hidden}" if stages else outcome + hidden


class SlidingWindowTotals:
    """Simulated running totals. Calls must be added in chronological order."""

    def __init__(self) -> None:
        self._entries: dict[str, deque[tuple[datetime, Decimal]]] = defaultdict(deque)
        self._sums: dict[str, Decimal] = defaultdict(Decimal)

    def compute_total(self, share: TotalShare, timestamp: datetime) -> float | Decimal:
        entries, start = self._entries[share.key], timestamp - timedelta(seconds=share.within_s)
        while entries and entries[0][0] < start:
            self._sums[share.key] -= entries.popleft()[1]
        return narrow_decimal(EXACT_CONTEXT.add(self._sums[share.key], share.amount))

    def add_share(self, share: TotalShare, timestamp: datetime) -> None:
        self._entries[share.key].append((timestamp, share.amount))
        self._sums[share.key] += share.amount


class Simulator:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._windows = SlidingWindowTotals()

    def evaluate_call(
        self, recorded: AuditRecord, inputs: RecordedInputs | None = None, *, use_recorded_totals: bool = False
    ) -> SimulationResult:
        """With `use_recorded_totals`, use the totals of the real call. Otherwise totals accumulate across calls."""
        metadata, payload = recorded
        agent, tool = self.snapshot.agents.get(metadata.agent), self.snapshot.get_tool(metadata.tool)
        if agent is None:
            return SimulationResult("hidden", [build_decision("refused", ReasonCode.UNKNOWN_AGENT)])
        # Credentials stay masked, so that a draft rule cannot be used to guess them.
        caller = restore_caller(recorded, agent, with_credentials=False)
        call = CallContext(caller, self.snapshot, AuditRecord(replace(metadata), Payload()))
        call.policy.evaluated_at = metadata.at
        # Reuse the recorded review reasons instead of recomputing them from the conversation.
        call.policy.review_reasons = [
            decision
            for decision in payload.decisions
            if decision.outcome == "held" and decision.reason not in _RECOMPUTED_REASONS
        ]
        if tool is None or not bind_tool(call, tool):
            return SimulationResult("hidden", [build_hidden_tool_decision(call)])
        if lacks_arguments(call, payload):
            return SimulationResult("unknown", [_build_redacted_decision()])
        context = StepContext(call)
        try:
            if not (_restore_arguments(context, payload) and _check_recorded_plan(call, payload)):
                return SimulationResult("unknown", [build_decision("unclear", ReasonCode.ARGUMENTS_NOT_RECORDED)])
            increments = compute_increments(call)
            values = {
                increment.share.key: self._windows.compute_total(increment.share, metadata.at)
                for increment in increments
            }
            set_totals(call, increments, values | payload.totals if use_recorded_totals else values)
            result = _simulate_decision(context, payload, inputs)._replace(policies=call.policy.policy_results)
        except CallRejected as rejection:
            if rejection.error.code == ErrorCode.INVALID_ARGUMENTS:
                return SimulationResult(
                    "invalid", [replace(call.payload.decisions[-1].redact_detail(), detail=rejection.error.message)]
                )
            return SimulationResult("refused", call.payload.decisions, policies=call.policy.policy_results)
        if metadata.error_code in _MAY_HAVE_COUNTED:
            for increment in increments:
                self._windows.add_share(increment.share, metadata.at)
        return result


_MAY_HAVE_COUNTED = frozenset({"", ErrorCode.FORBIDDEN, ErrorCode.OUTCOME_UNKNOWN})


def _build_redacted_decision() -> Decision:
    return build_decision("unclear", ReasonCode.VALUE_REDACTED)


def _restore_arguments(context: StepContext, recorded: Payload) -> bool:
    """Secret arguments stay masked, so that a replay cannot be used to guess them."""
    call, final_arguments, sent_arguments = context.call, recorded.arguments, recorded.arguments_sent
    if final_arguments is None:
        if not isinstance(sent_arguments, dict):
            return False
        prepare_arguments(call, CallRequest(tool=call.metadata.tool, arguments=sent_arguments))
    elif recorded.version_id != call.tool.version_id or any(held.grant.fixed for held in call.grants):
        passed_arguments = {name: final_arguments[name] for name in recorded.passed}
        try:
            prepare_arguments(call, CallRequest(tool=call.metadata.tool, arguments=passed_arguments))
        except CallRejected as rejection:
            if recorded.encrypted_arguments and rejection.error.code == ErrorCode.INVALID_ARGUMENTS:
                return False
            raise
    else:
        call.arguments, call.payload.passed = final_arguments, recorded.passed
        context.reuses_arguments = True
    return True


def _check_recorded_plan(call: CallContext, recorded: Payload) -> bool:
    """Validate a plan against the current grants. Return False if a masked secret may be what makes it invalid."""
    if call.metadata.tool in PLAN_TOOLS:
        try:
            check_workflow(call)
        except CallRejected:
            if recorded.encrypted_arguments:
                return False
            raise
    return True


def _simulate_decision(context: StepContext, recorded: Payload, inputs: RecordedInputs | None) -> SimulationResult:
    call, decisions = context.call, context.call.payload.decisions
    # The decisions that name the inputs which the audit log lacks.
    missing_inputs: list[Decision] = []
    while True:
        try:
            evaluate_steps(SIMULATION_STEPS, context)
            break
        except InputsRequired as required:
            decisions.clear()
            missing_inputs += _supply_inputs(call, required, inputs)
            if missing_inputs and any(request.entry_point == PREVIEW for request in required.lookups):
                return SimulationResult("unknown", missing_inputs[-1:])
        except CallRejected:
            # Only a rule that was evaluated in full proves a refusal.
            results = [
                rule for result in call.policy.policy_results if result.policy.is_enforced for rule in result.rules
            ]
            if missing_inputs and not any(rule.outcome == "violated" and rule.decision == "deny" for rule in results):
                return SimulationResult("unknown", missing_inputs[:1])
            raise
    if call.policy.result_conditions:
        if lacks_result(call, recorded):
            return SimulationResult("unknown", [_build_redacted_decision()])
        if not recorded.attempts and recorded.data is None:
            return SimulationResult("unknown", [build_decision("unclear", ReasonCode.RESULT_NOT_RECORDED)])
        try:
            authorize_result(call, recorded.data if recorded.withheld_data is None else recorded.withheld_data)
        except CallRejected:
            return SimulationResult("withheld", decisions)
    hidden = tuple(sorted(call.payload.hidden_fields))
    if (requirement := context.requirement) is None:
        return SimulationResult("allowed", decisions, (), hidden)
    return SimulationResult(
        "held", decisions + requirement.reasons, tuple((stage.by, stage.quorum) for stage in requirement.stages), hidden
    )


def _supply_inputs(call: CallContext, required: InputsRequired, inputs: RecordedInputs | None) -> Iterator[Decision]:
    for lookup in required.lookups:
        record = call.policy.lookups[lookup.identity] = inputs.find_lookup(lookup) if inputs else None
        if record is None:
            yield build_decision("unclear", _NOT_RECORDED_REASONS[lookup.entry_point], tool=lookup.tool)
        elif lacks_result(call, record.payload):
            call.policy.lookups[lookup.identity] = None
            yield _build_redacted_decision()
        elif is_result_masked(record.payload):
            # A trace shows the lookup's result, so the simulation must not decrypt the real values.
            call.policy.lookups[lookup.identity] = record._replace(payload=replace(record.payload, encrypted_data=""))
    for request in required.histories:
        try:
            if inputs is None:
                raise InputError(_("A hypothetical call has no history."))
            call.policy.histories[request] = escape_history(inputs.load_history(call, request))
        except InputError as error:
            call.policy.histories[request] = error
            yield build_decision("unclear", ReasonCode.HISTORY_NOT_RECORDED)
