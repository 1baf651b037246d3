"""Validates a call to a workflow or a plan."""

from functools import partial

from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from audit.records import STEP
from registry.graph_checks import GraphValidator
from registry.specs import ToolSpec
from toolhub.common.errors import Invalid, raise_if_any
from toolhub.common.shapes import Shape
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.plan_tools import PLAN_TOOLS, Plan
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.domain.requests import Caller
from toolhub.execution.domain.snapshot import Snapshot
from toolhub.execution.pipeline.steps.arguments import build_invalid_arguments_rejection

_ANY_ARGUMENTS = Shape({"type": "object", "additionalProperties": True})


def check_workflow(call: CallContext) -> None:
    if call.is_inner or call.metadata.door == STEP or call.policy.result_conditions:
        call.record_decision("refused", ReasonCode.NESTED_WORKFLOW)
        message = _("A workflow cannot be a step, a lookup or a fallback, or be granted on a rule over its result.")
        raise CallRejected(ErrorCode.FORBIDDEN, message)
    try:
        if call.metadata.tool in PLAN_TOOLS:
            check_plan(call.snapshot, call.caller, Plan.parse(call.arguments), may_write=call.metadata.write)
    except Invalid as error:
        call.record_decision("refused", ReasonCode.INVALID_PLAN)
        raise build_invalid_arguments_rejection(error.problems) from None
    # Fail before any step has run.
    for name in sorted(
        {action.tool for step in call.tool.spec.steps for action in (step, step.compensate) if action and action.tool}
    ):
        if get_granted_tool(call.snapshot, call.caller, name) is None:
            call.record_decision("refused", ReasonCode.NO_STEP_GRANT, name=name)
            raise CallRejected(ErrorCode.FORBIDDEN, _("This workflow needs a tool that you may not use. Nothing ran."))


def check_plan(snapshot: Snapshot, caller: Caller, plan: Plan, *, may_write: bool) -> None:
    graph = GraphValidator(
        plan.steps, plan.output, _ANY_ARGUMENTS, partial(get_granted_tool, snapshot, caller), may_write, None
    )
    raise_if_any(graph.find_problems())


def get_granted_tool(snapshot: Snapshot, caller: Caller, name: str) -> ToolSpec | None:
    tool = snapshot.tools.get(name)
    return tool.spec if tool and snapshot.get_grants(caller.agent, tool, caller.roles) else None
