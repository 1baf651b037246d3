"""Evaluates a call's grants and approval policies, with the totals and lookups that their rules read."""

from collections.abc import Awaitable, Callable
from decimal import Decimal

from toolhub.execution.domain.call import CallContext
from toolhub.execution.pipeline.step_context import StepContext
from toolhub.execution.pipeline.steps.approval_hold import get_approval_requirement
from toolhub.execution.pipeline.steps.authorize import authorize_call
from toolhub.execution.pipeline.steps.rule_lookups import evaluate_with_inputs, fetch_inputs
from toolhub.execution.pipeline.steps.totals import compute_increments, set_totals
from toolhub.policy.inputs import InputsRequired


def check_permissions(context: StepContext) -> Awaitable[None]:
    return _evaluate_with_totals(context, authorize_call, should_count=False)


async def evaluate_and_count(context: StepContext, evaluate_policies: Callable[[CallContext], None]) -> None:
    """Add the call to its totals and set `context.requirement`.

    `evaluate_policies` runs under the row locks and reauthorizes the call, as the totals may have changed.
    """
    call = context.call
    if not call.policy.totals:
        context.requirement = await evaluate_with_inputs(context, get_approval_requirement)
        return
    decision_count = len(call.payload.decisions)
    try:
        await _evaluate_with_totals(context, evaluate_policies, should_count=True)
    finally:
        drop_repeated_decisions(call, decision_count)


def set_approval_requirement(context: StepContext) -> None:
    context.requirement = get_approval_requirement(context.call)


def drop_repeated_decisions(call: CallContext, decision_count: int) -> None:
    decisions = call.payload.decisions
    decisions[decision_count:] = [
        decision for decision in decisions[decision_count:] if decision not in decisions[:decision_count]
    ]


async def _evaluate_with_totals(
    context: StepContext, step: Callable[[CallContext], None], *, should_count: bool
) -> None:
    call = context.call
    # A call keeps the values from when it was first counted. Later calls were evaluated with its increment included.
    increments, recorded_totals, decision_count = (
        compute_increments(call),
        call.payload.totals,
        len(call.payload.decisions),
    )
    shares = [increment.share for increment in increments if increment.share.key not in recorded_totals]
    if not shares:
        set_totals(call, increments, recorded_totals)
        return await evaluate_with_inputs(context, step)

    def run_step(values: dict[str, float | Decimal]) -> dict[str, float | Decimal]:
        del call.payload.decisions[decision_count:]
        set_totals(call, increments, recorded_totals | values)
        step(call)
        return values

    while True:
        try:
            values = await context.stores.totals.evaluate_totals(
                shares, run_step, count_as=call.metadata.id if should_count else None
            )
        except InputsRequired as required:
            await fetch_inputs(context, required)
        else:
            call.payload.totals = recorded_totals | values if should_count else recorded_totals
            return None
