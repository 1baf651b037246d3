"""Separates anomalous call volume from seasonality and noise. It uses only past data and no database.

Each step's count is compared, on a log scale, with the median of the same hour in earlier weeks or days. That
difference and its average over about an hour are compared with the largest recent values in the series.
"""

import math
import statistics
from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec

STEP_S = 300
INCIDENT_GAP_S = 12 * 3600
_DAY_S = 86_400
_WEEKLY_LAGS, _DAILY_LAGS, _HOURLY_LAGS = range(168, 673, 168), range(24, 169, 24), range(1, 4)
LAGS = (*_WEEKLY_LAGS, *_DAILY_LAGS, *_HOURLY_LAGS)

# Added to both counts, so that a rise from zero to three calls is not an anomaly.
_PSEUDOCOUNT = 5
_SMOOTHING_S = 3600
# Minimum thresholds: for one step and for the average, in the first two days, and before a weekend is observed.
_MIN_THRESHOLDS = (math.log(2), math.log(1.6))
_MIN_THRESHOLD_WHEN_NEW, _MIN_THRESHOLD_IN_FIRST_WEEK = math.log(10), math.log(4)
_MARGIN = 0.25
# On a log scale, decreases vary more than increases.
_DROP_THRESHOLD_FACTOR = 1.75
_DAILY_DECAY = 0.98
# Caps the learned peak, so that one extreme incident does not suppress detection for months.
_MAX_PEAK_FACTOR = 2.0
# Within an incident, alert again only if a recurrence is larger by this much.
_REALERT_THRESHOLD = math.log(10)

Direction = Literal["spike", "drop"]


def compute_expected_level(hour: int, get_level: Callable[[int], float | None]) -> float | None:
    """`get_level` returns an hour's mean count per step, or None if the hour has no data."""
    for lags, min_samples in ((_WEEKLY_LAGS, 3), (_DAILY_LAGS, 1), (_HOURLY_LAGS, 1)):
        samples = [level for lag in lags if (level := get_level(hour - lag)) is not None]
        if len(samples) >= min_samples:
            return statistics.median(samples)
    return None


class Breach(NamedTuple):
    direction: Direction
    # False if the breach continues an existing incident.
    is_new: bool


class VolumeDetector(msgspec.Struct, array_like=True):
    started: float
    day: int = 0
    average: float = 0
    # The largest differences of earlier days and of today: up and down for a step, then up and down for the average.
    peaks: list[float] = msgspec.field(default_factory=lambda: [0.0] * 4)
    today: list[float] = msgspec.field(default_factory=lambda: [0.0] * 4)
    # For each direction, the time of the last breach and the size of the last reported one.
    incidents: dict[str, tuple[float, float]] = {}

    def observe_step(self, at: float, count: float, expected: float, step_s: float = STEP_S) -> Breach | None:
        if (day := int(at // _DAY_S)) != self.day:
            self.day, self.peaks = (
                day,
                [max(peak * _DAILY_DECAY, new) for peak, new in zip(self.peaks, self.today, strict=True)],
            )
            self.today = [0.0] * 4
        difference = math.log((count + _PSEUDOCOUNT) / (expected + _PSEUDOCOUNT))
        self.average += (1 - math.exp(-step_s / _SMOOTHING_S)) * (difference - self.average)
        breach = None
        for index, size in enumerate((difference, -difference, self.average, -self.average)):
            threshold = self._compute_threshold(at, index)
            # Skip the first day, when seasonality would be learned as noise.
            if at - self.started >= _DAY_S:
                self.today[index] = max(self.today[index], min(size, threshold * _MAX_PEAK_FACTOR))
            # Ignore a lagging average whose direction differs from the current step's.
            if size > threshold and breach is None and (difference < 0) == index % 2:
                breach = self._record_breach(at, "drop" if index % 2 else "spike", abs(difference))
        return breach

    def check_partial_step(self, at: float, partial_count: float, expected: float) -> Breach | None:
        """A step's count only increases, so a spike can be detected before the step ends."""
        difference = math.log((partial_count + _PSEUDOCOUNT) / (expected + _PSEUDOCOUNT))
        return self._record_breach(at, "spike", difference) if difference > self._compute_threshold(at, 0) else None

    def _compute_threshold(self, at: float, index: int) -> float:
        if at - self.started < 2 * _DAY_S:
            return math.inf if index % 2 else _MIN_THRESHOLD_WHEN_NEW
        min_threshold = _MIN_THRESHOLD_IN_FIRST_WEEK if at - self.started < 8 * _DAY_S else _MIN_THRESHOLDS[index // 2]
        return max(min_threshold, self.peaks[index] * (_DROP_THRESHOLD_FACTOR if index % 2 else 1) + _MARGIN)

    def _record_breach(self, at: float, direction: Direction, size: float) -> Breach:
        last_at, reported_size = self.incidents.get(direction, (-math.inf, 0))
        is_new = at - last_at > INCIDENT_GAP_S or (
            size > reported_size + _REALERT_THRESHOLD and at - last_at > _SMOOTHING_S
        )
        self.incidents[direction] = at, size if is_new else max(reported_size, size)
        return Breach(direction, is_new)
