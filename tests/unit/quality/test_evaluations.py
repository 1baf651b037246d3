from toolhub.quality.statistics import compute_mcnemar_p_value, compute_rate


def test_intervals_and_p_values_match_published_values():
    # Newcombe (1998), table II.
    assert (round(compute_rate(81, 263).low, 4), round(compute_rate(81, 263).high, 4)) == (0.2553, 0.3662)
    assert [compute_mcnemar_p_value(*pair) for pair in [(0, 0), (0, 6), (2, 8)]] == [1, 2 / 64, 2 * 56 / 1024]
