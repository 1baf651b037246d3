"""Runs or dry-runs an agent's plan, a goal to expand, or a saved workflow."""

from typing import Any

from django.utils.translation import gettext as _
from msgspec.structs import replace

from toolhub.common.errors import Invalid, Problem
from toolhub.common.strict_json import find_violation
from toolhub.execution.domain.plan_tools import PLAN, READ_PLAN, Plan
from toolhub.execution.domain.requests import Caller, CallRequest
from toolhub.execution.pipeline.pipeline import Pipeline
from toolhub.execution.pipeline.scheduler import PipelineResult
from toolhub.execution.pipeline.steps.plans import check_plan, get_granted_tool
from toolhub.gateway.bodies import Body, UserRequestText, WaitSeconds, limit_wait
from toolhub.workflows.dry_runs import Forecast, simulate_plan
from toolhub.workflows.goals import build_goal_plan


class PlanBody(Body):
    steps: list[Any] | None = None
    # A tool, whose `depends_on` chain is expanded, or a saved workflow.
    goal: str | None = None
    arguments: dict[str, Any] = {}
    output: str | None = None
    dry_run: bool = False
    wait: WaitSeconds | None = None
    request: UserRequestText | None = None


async def submit_plan(pipeline: Pipeline, caller: Caller, body: PlanBody, key: str) -> PipelineResult | Forecast:
    if (body.steps is None) == (body.goal is None):
        raise Invalid(Problem((), _("Give either “steps” or a “goal”.")))
    if violation := find_violation({"goal": body.goal, "arguments": body.arguments}):
        raise Invalid(violation)
    snapshot = await pipeline.runtime.coordination.canaries.apply_canaries(
        caller, await pipeline.runtime.stores.configuration.refresh_snapshot()
    )
    goal_tool = get_granted_tool(snapshot, caller, body.goal or "")
    request = CallRequest(
        tool=body.goal or "",
        arguments=body.arguments,
        wait_s=limit_wait(body.wait),
        request=body.request or "",
        idempotency_key=key,
    )
    if goal_tool and goal_tool.steps:
        if not body.dry_run:
            return await pipeline.run(caller, request)
        plan = Plan(steps=goal_tool.steps, arguments=body.arguments)
    elif body.goal is not None:
        plan = build_goal_plan(snapshot, caller, body.goal, body.arguments)
    else:
        plan = Plan.parse({"steps": body.steps, "arguments": body.arguments, "output": body.output})
    if body.dry_run:
        check_plan(snapshot, caller, plan, may_write=True)
        return simulate_plan(snapshot, caller, plan)
    names = (action.tool or "" for step in plan.steps for action in (step, step.compensate) if action)
    writes = any(tool.writes for name in names if (tool := get_granted_tool(snapshot, caller, name)))
    return await pipeline.run(
        caller, replace(request, tool=PLAN if writes else READ_PLAN, arguments=plan.to_document())
    )
