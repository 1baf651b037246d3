"""The order of the checks, in every phase. A new check is one function and one entry in `STEPS`."""

from collections.abc import Awaitable, Callable
from enum import Flag, auto
from typing import NamedTuple

from audit.records import STEP
from registry.specs import SENDS_DATA_OUT
from toolhub.execution.pipeline.step_context import StepContext
from toolhub.execution.pipeline.steps.approval_hold import hold_for_approval
from toolhub.execution.pipeline.steps.argument_redaction import load_tokens
from toolhub.execution.pipeline.steps.arguments import prepare_arguments, run_business_checks
from toolhub.execution.pipeline.steps.authorize import authorize_call
from toolhub.execution.pipeline.steps.business_policies import apply_policies
from toolhub.execution.pipeline.steps.connections import check_connections
from toolhub.execution.pipeline.steps.dependencies import check_dependencies
from toolhub.execution.pipeline.steps.destinations import check_destinations
from toolhub.execution.pipeline.steps.exfiltration import check_exfiltration_risk
from toolhub.execution.pipeline.steps.grounding import check_grounding
from toolhub.execution.pipeline.steps.idempotency import assign_key, check_repeat
from toolhub.execution.pipeline.steps.kill_switches import check_kill_switches
from toolhub.execution.pipeline.steps.limits import charge_budgets, check_rate_limits
from toolhub.execution.pipeline.steps.plans import check_workflow
from toolhub.execution.pipeline.steps.policy_evaluation import (
    check_permissions,
    evaluate_and_count,
    set_approval_requirement,
)
from toolhub.execution.pipeline.steps.resolve import resolve_requested_tool
from toolhub.execution.pipeline.steps.revocation import check_approved_stages, check_parent_run, reject_cancelled_call
from toolhub.execution.pipeline.steps.rule_lookups import evaluate_with_inputs


class Phase(Flag):
    # A new call.
    ADMISSION = auto()
    # A call that has waited, immediately before it is sent.
    RECHECK = auto()
    # A workflow run in progress, after a configuration change.
    RUN_RECHECK = auto()
    # A call that is being added to its totals, under their row locks. No I/O.
    COUNTING = auto()
    # A recorded or hypothetical call. No I/O.
    SIMULATION = auto()


class PipelineStep(NamedTuple):
    name: str
    phases: Phase
    # Raises CallRejected to reject the call. Returns an awaitable only if it does I/O.
    run_step: Callable[[StepContext], Awaitable[None] | None]
    # If this returns a false value, the step is skipped, so an unconfigured feature creates no coroutine.
    condition: Callable[[StepContext], object] | None = None
    # Replaces a `run_step` that does I/O in the phases that allow none. May raise InputsRequired.
    evaluate_step: Callable[[StepContext], None] | None = None


STEPS: tuple[PipelineStep, ...] = (
    PipelineStep(
        "tool",
        Phase.ADMISSION,
        lambda context: resolve_requested_tool(context.stores.configuration, context.call, context.request),
    ),
    PipelineStep(
        "tokens",
        Phase.ADMISSION,
        lambda context: load_tokens(context.stores.redaction, context.call, context.request),
        condition=lambda context: context.call.redaction.token_pattern,
    ),
    PipelineStep("arguments", Phase.ADMISSION, lambda context: prepare_arguments(context.call, context.request)),
    PipelineStep("idempotency_key", Phase.ADMISSION, lambda context: assign_key(context.call, context.request)),
    PipelineStep(
        "cancellation",
        Phase.ADMISSION,
        lambda context: reject_cancelled_call(context.call, context.request),
        condition=lambda context: context.request.cancellation_reason,
    ),
    PipelineStep(
        "kill_switches",
        Phase.ADMISSION | Phase.RECHECK | Phase.RUN_RECHECK,
        lambda context: check_kill_switches(context.call),
        condition=lambda context: context.call.snapshot.switches,
    ),
    PipelineStep("destinations", Phase.RECHECK | Phase.RUN_RECHECK, lambda context: check_destinations(context.call)),
    PipelineStep(
        "parent_run",
        Phase.RECHECK,
        lambda context: check_parent_run(context.call, context.find_run_denial),
        condition=lambda context: context.call.metadata.door == STEP,
    ),
    PipelineStep(
        "business_checks",
        Phase.ADMISSION | Phase.RECHECK | Phase.SIMULATION,
        lambda context: run_business_checks(context.call),
        condition=lambda context: context.call.tool.checks and not context.reuses_arguments,
    ),
    PipelineStep(
        "write_order",
        Phase.ADMISSION,
        lambda context: context.stores.write_order.record_previous_write(context.call),
        condition=lambda context: context.call.is_ordered,
    ),
    PipelineStep(
        "permissions",
        Phase.ADMISSION | Phase.RECHECK | Phase.RUN_RECHECK | Phase.COUNTING | Phase.SIMULATION,
        check_permissions,
        evaluate_step=lambda context: authorize_call(context.call),
    ),
    PipelineStep(
        "policies",
        Phase.ADMISSION | Phase.RECHECK | Phase.SIMULATION,
        lambda context: evaluate_with_inputs(context, apply_policies),
        condition=lambda context: context.call.policies,
        evaluate_step=lambda context: apply_policies(context.call),
    ),
    PipelineStep(
        "workflow",
        Phase.ADMISSION,
        lambda context: check_workflow(context.call),
        condition=lambda context: context.call.source.spec.is_workflow,
    ),
    PipelineStep(
        "dependencies",
        Phase.ADMISSION,
        lambda context: check_dependencies(
            context.stores.history, context.wait_for_call, context.call, context.request
        ),
        condition=lambda context: context.call.tool.spec.depends_on,
    ),
    PipelineStep(
        "grounding",
        Phase.ADMISSION,
        lambda context: check_grounding(context.stores.history, context.call, context.request),
        condition=lambda context: context.call.tool.spec.grounded_parameters,
    ),
    PipelineStep(
        "exfiltration",
        Phase.ADMISSION,
        lambda context: check_exfiltration_risk(context.stores, context.call),
        condition=lambda context: SENDS_DATA_OUT in context.call.tool.spec.labels,
    ),
    PipelineStep(
        "repeat",
        Phase.ADMISSION,
        lambda context: check_repeat(context.stores, context.call, context.request),
        condition=lambda context: context.request.repeat_of,
    ),
    PipelineStep("rate_limits", Phase.ADMISSION, lambda context: check_rate_limits(context.coordination, context.call)),
    PipelineStep(
        "connections",
        Phase.ADMISSION | Phase.RECHECK,
        lambda context: check_connections(context.stores.credentials, context.call),
        condition=lambda context: context.call.source.needs_connection or context.call.source.spec.is_workflow,
    ),
    PipelineStep("budgets", Phase.ADMISSION, lambda context: charge_budgets(context.stores, context.call)),
    PipelineStep(
        "approval_policies",
        Phase.ADMISSION | Phase.RECHECK | Phase.COUNTING | Phase.SIMULATION,
        lambda context: evaluate_and_count(context, lambda _call: evaluate_steps(COUNTING_STEPS, context)),
        evaluate_step=set_approval_requirement,
    ),
    PipelineStep(
        "approval_hold",
        Phase.ADMISSION,
        lambda context: (
            context.requirement
            and hold_for_approval(context.stores, context.call, context.request, context.requirement)
        ),
    ),
    PipelineStep(
        "approved_stages", Phase.RECHECK, lambda context: check_approved_stages(context.call, context.requirement)
    ),
)


def select_steps(phase: Phase) -> tuple[PipelineStep, ...]:
    return tuple(step for step in STEPS if phase in step.phases)


ADMISSION_STEPS = select_steps(Phase.ADMISSION)
RECHECK_STEPS = select_steps(Phase.RECHECK)
RUN_RECHECK_STEPS = select_steps(Phase.RUN_RECHECK)
COUNTING_STEPS: tuple[PipelineStep, ...] = select_steps(Phase.COUNTING)
SIMULATION_STEPS = select_steps(Phase.SIMULATION)


async def run_steps(steps: tuple[PipelineStep, ...], context: StepContext) -> None:
    for step in steps:
        if (step.condition is None or step.condition(context)) and (awaitable := step.run_step(context)) is not None:
            await awaitable


def evaluate_steps(steps: tuple[PipelineStep, ...], context: StepContext) -> None:
    """Run `steps` without I/O. After InputsRequired, the caller supplies the inputs and calls this again."""
    for step in steps:
        if (step.condition is None or step.condition(context)) and (step.evaluate_step or step.run_step)(context):
            raise TypeError(f"The step {step.name} returned an awaitable in a phase without I/O. Set evaluate_step.")
