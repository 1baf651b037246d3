import random

from toolhub.quality.rollouts.arms import Arms


def count_calls_until_rollback(rng, failure_rate, base_failure_rate, share, max_calls):
    arms = Arms()
    while arms.candidate.calls < max_calls:
        arm, rate = (arms.candidate, failure_rate) if rng.random() < share else (arms.base, base_failure_rate)
        arm.add_calls([("timeout" if rng.random() < rate else "", None)])
        if arm is arms.candidate and arms.describe_regression():
            return arms.candidate.calls
    return None


def test_failing_canary_rolls_back_and_equal_canary_stays():
    rng = random.Random(9)
    assert all(
        count_calls_until_rollback(rng, 0.3, 0.01, share, 100) for share in (0.05, 0.2, 0.5) for _run in range(200)
    )
    equal = [count_calls_until_rollback(rng, rate, rate, 0.5, 500) for rate in (0.01, 0.1, 0.3) for _run in range(80)]
    assert sum(map(bool, equal)) < 0.02 * len(equal)
