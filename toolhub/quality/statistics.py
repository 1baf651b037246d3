"""Confidence intervals and significance tests for runs and canaries."""

import math

import msgspec

_Z = 1.96
# Chosen to keep the false positive rate low when the test is repeated after every call.
_LIKELIHOOD_RATIO_THRESHOLD = 9.0


class Rate(msgspec.Struct):
    hits: int
    of: int
    share: float
    # The 95% Wilson score interval.
    low: float
    high: float


def compute_rate(hits: int, total: int) -> Rate:
    center = (hits + _Z**2 / 2) / (total + _Z**2)
    half_width = _Z * math.sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
    return Rate(hits, total, hits / total, max(0, center - half_width), min(1, center + half_width))


def compute_mcnemar_p_value(fixed: int, broken: int) -> float:
    """Return the two-sided p-value of McNemar's exact test for `fixed` and `broken` discordant pairs."""
    changed_count, binomial_sum, term = fixed + broken, 0, 1
    for count in range(min(fixed, broken) + 1):
        binomial_sum, term = binomial_sum + term, term * (changed_count - count) // (count + 1)
    return min(1.0, 2 * binomial_sum / (1 << changed_count))


def is_significantly_worse(
    bad_count: int, total: int, base_bad_count: int, base_total: int, *, margin: float = 0.02
) -> bool:
    """Run a likelihood-ratio test whose threshold grows with the sample size, to allow for repeated testing.

    A difference in rates below `margin` is never significant.
    """
    if bad_count < 3 or not base_total or bad_count / total < base_bad_count / base_total + margin:
        return False
    separate_log_likelihood = _compute_log_likelihood(bad_count, total) + _compute_log_likelihood(
        base_bad_count, base_total
    )
    return (
        2 * (separate_log_likelihood - _compute_log_likelihood(bad_count + base_bad_count, total + base_total))
        > _LIKELIHOOD_RATIO_THRESHOLD + math.log(min(total, base_total)) / 2
    )


def _compute_log_likelihood(bad_count: int, total: int) -> float:
    return sum(count * math.log(count / total) for count in (bad_count, total - bad_count) if count)
