import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolhub.insights.histograms import compute_bin, estimate_percentile


@given(st.lists(st.floats(0.01, 1e8), min_size=1), st.sampled_from([0.5, 0.95, 0.99]))
def test_binned_percentile_is_within_five_percent(values, quantile):
    exact = sorted(values)[math.ceil(quantile * len(values)) - 1]
    assert estimate_percentile(Counter(map(compute_bin, values)), quantile) == pytest.approx(exact, rel=0.05)
