import asyncio

import pytest

from tests.support.scenario import run_in_thread
from toolhub.execution.pipeline import sequence
from toolhub.execution.pipeline.sequence import Phase, PipelineStep, evaluate_steps, run_steps


@pytest.mark.parametrize(
    ("steps", "expected_names"),
    [
        (
            sequence.ADMISSION_STEPS,
            "tool tokens arguments idempotency_key cancellation kill_switches business_checks write_order "
            "permissions policies workflow dependencies grounding exfiltration repeat rate_limits connections budgets "
            "approval_policies approval_hold",
        ),
        (
            sequence.RECHECK_STEPS,
            "kill_switches destinations parent_run business_checks permissions policies connections approval_policies "
            "approved_stages",
        ),
        (sequence.RUN_RECHECK_STEPS, "kill_switches destinations permissions"),
        (sequence.COUNTING_STEPS, "permissions approval_policies"),
        (sequence.SIMULATION_STEPS, "business_checks permissions policies approval_policies"),
    ],
    ids=[phase.name for phase in Phase],
)
def test_step_order_of_phase(steps, expected_names):
    assert [step.name for step in steps] == expected_names.split()


def test_run_steps_awaits_in_order_and_skips_steps_whose_condition_is_false():
    async def append_name(names):
        await asyncio.sleep(0)
        names.append("async")

    steps = (
        PipelineStep("async", Phase.ADMISSION, append_name),
        PipelineStep("skipped", Phase.ADMISSION, lambda names: names.append("skipped"), condition=lambda names: False),
        PipelineStep("sync", Phase.ADMISSION, lambda names: names.append("sync")),
    )
    executed_names = []
    run_in_thread(asyncio.run, run_steps(steps, executed_names))
    assert executed_names == ["async", "sync"]


def test_evaluate_steps_raises_for_step_that_returns_awaitable():
    coroutine = asyncio.sleep(0)
    with pytest.raises(TypeError, match="The step quota returned an awaitable"):
        evaluate_steps((PipelineStep("quota", Phase.SIMULATION, lambda context: coroutine),), None)
    coroutine.close()
