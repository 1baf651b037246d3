"""Predicts a plan's calls, cost and approvals without running it."""

from contextlib import suppress
from typing import Any, Literal

import msgspec

from registry.graphs import Step, sort_steps
from registry.specs import SENDS_DATA_OUT
from toolhub.common.rules.engine import RuleError
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.plan_tools import Plan
from toolhub.execution.domain.requests import Caller, CallRequest
from toolhub.execution.domain.snapshot import Snapshot
from toolhub.simulation.simulator import Simulator
from toolhub.workflows.progress import evaluate_arguments


class StepForecast(msgspec.Struct):
    id: str
    tool: str | None
    after: list[str]
    is_conditional: bool
    most_calls: int
    side_effect: str | None = None
    risk: str | None = None
    # Null if they depend on an earlier step.
    arguments: dict[str, Any] | None = None
    approval: Literal["no", "possible", "yes"] = "no"
    approvers: list[str] = []
    will_be_refused: bool = False


class Forecast(msgspec.Struct):
    steps: list[StepForecast]
    most_calls: int
    most_writes: int
    most_cost: float


def simulate_plan(snapshot: Snapshot, caller: Caller, plan: Plan) -> Forecast:
    steps = [_simulate_step(snapshot, caller, plan, step) for step in sort_steps(plan.steps)]
    return Forecast(
        steps,
        sum(step.most_calls for step in steps),
        sum(step.most_calls for step in steps if step.side_effect == "write"),
        sum(step.most_calls * snapshot.tools[step.tool].spec.cost for step in steps if step.tool),
    )


def _simulate_step(snapshot: Snapshot, caller: Caller, plan: Plan, step: Step) -> StepForecast:
    step_forecast = StepForecast(step.id, step.tool, sorted(step.needs), bool(step.when), step.max_calls)
    if step.tool is None:
        return step_forecast
    tool, call = snapshot.tools[step.tool], CallContext.from_request(caller, snapshot, CallRequest(tool=step.tool))
    spec = tool.spec
    step_forecast.side_effect, step_forecast.risk = spec.side_effect, spec.risk
    depends_on_conversation = spec.grounded_parameters or SENDS_DATA_OUT in spec.labels
    policies = snapshot.get_policies(caller.agent, tool)
    depends_on_policy = any(
        rule.on_violation != "deny" for policy in policies if policy.is_enforced for rule in policy.rules
    )
    step_forecast.approval = (
        "possible"
        if depends_on_policy or snapshot.get_approval_policies(tool) or spec.risk == "high" or depends_on_conversation
        else "no"
    )
    with suppress(RuleError):
        if not (step.for_each or step.bind):
            step_forecast.arguments = evaluate_arguments(
                step.arguments, call.masked_caller_variables | {"args": plan.arguments}
            )
    if step_forecast.arguments is not None:
        call.payload.arguments_sent = step_forecast.arguments
        result = Simulator(snapshot).evaluate_call(call.record)
        step_forecast.will_be_refused = result.outcome in ("refused", "invalid", "hidden")
        if result.outcome == "held":
            step_forecast.approval, step_forecast.approvers = "yes", [group for group, _quorum in result.stages]
        elif result.outcome == "allowed" and not (depends_on_conversation or snapshot.get_totals(caller.agent, tool)):
            step_forecast.approval = "no"
    return step_forecast
