"""Logarithmic duration histograms. Each bin spans 8%, so histograms are additive and percentiles are within 4%."""

import math
from collections.abc import Mapping

BINS_PER_DOUBLING = 9
_MIN_DURATION_MS = 0.001

Bins = Mapping[int, int]


def compute_bin(milliseconds: float) -> int:
    """A bin excludes its lower bound and includes its upper bound."""
    return math.ceil(math.log2(max(milliseconds, _MIN_DURATION_MS)) * BINS_PER_DOUBLING)


def build_bin_sql(milliseconds: str) -> str:
    """Return the SQL equivalent of `compute_bin` for the expression `milliseconds`."""
    return f"ceil(ln(greatest({milliseconds}, {_MIN_DURATION_MS})::float8) / ln(2::float8) * {BINS_PER_DOUBLING})::int"


def estimate_percentile(bins: Bins, quantile: float) -> float | None:
    remaining_count = math.ceil(quantile * sum(bins.values()))
    for bin_number in sorted(bins):
        remaining_count -= bins[bin_number]
        if remaining_count <= 0:
            return float(2 ** ((bin_number - 0.5) / BINS_PER_DOUBLING))
    return None
