"""Runs the volume detector over a series of counts."""

import statistics
from collections import defaultdict
from functools import cache
from itertools import groupby, pairwise
from typing import Any

from toolhub.insights.detector import STEP_S, VolumeDetector, compute_expected_level
from toolhub.insights.series_files import Point


def run_backtest(points: list[Point]) -> list[dict[str, Any]]:
    steps, step_s = _resample_points(points)
    hours: dict[int, list[float]] = defaultdict(list)
    get_level = cache(lambda hour: statistics.fmean(hours[hour]) if hour in hours else None)
    get_expected = cache(lambda hour: compute_expected_level(hour, get_level))
    detector, alerts = None, []
    for at, (timestamp, value) in steps:
        expected = get_expected(int(at // 3600))
        hours[int(at // 3600)].append(value)
        detector = detector or VolumeDetector(started=at)
        if expected is not None and (breach := detector.observe_step(at, value, expected, step_s)) and breach.is_new:
            alerts.append(
                {"at": timestamp.isoformat(), "kind": breach.direction, "value": value, "expected": round(expected, 2)}
            )
    return alerts


def _resample_points(points: list[Point]) -> tuple[list[tuple[float, Point]], float]:
    """Sum the rows that are closer together than STEP_S. A gap is treated as unknown, not as zero."""
    timed_points = [(point.seconds, point) for point in points]
    interval = statistics.median([later[0] - earlier[0] for earlier, later in pairwise(timed_points)] or [STEP_S])
    if interval > STEP_S * 0.75:
        return timed_points, interval
    groups = [list(group) for _step, group in groupby(timed_points, lambda entry: entry[0] // STEP_S)]
    return [
        (
            group[-1][0],
            Point(group[-1][1].at, statistics.fmean(point.value for _at, point in group) * STEP_S / interval),
        )
        for group in groups
    ], STEP_S
