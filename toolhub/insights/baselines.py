"""Compares each tool's and agent's recent calls with its historical baseline."""

import math
import time
from collections.abc import Collection, Iterator

import msgspec
from django.db import transaction
from django.db.models import F, Min, QuerySet, Sum

from audit.consumers import acquire_transaction_lock, fetch_rows, find_next_span, get_position
from audit.models import Alert, Position
from toolhub.calls.filters import NO_TOOL
from toolhub.common.templating import as_text
from toolhub.insights import rollups
from toolhub.insights.aggregates import Aggregates, StatisticsScope, merge_rollups
from toolhub.insights.detector import LAGS, STEP_S, Breach, VolumeDetector, compute_expected_level
from toolhub.insights.histograms import compute_bin
from toolhub.insights.incidents import Anomaly, report_anomalies
from toolhub.insights.models import AGENT, BLOCK, DAY, HOUR, MINUTE, TOOL, Baseline, Rollup
from toolhub.insights.periods import Period
from toolhub.insights.rollups import TOTAL

_CONSUMER = "baselines"
# A call is counted at its start time, so a step is evaluated only after its slow calls have had time to finish.
_GRACE_PERIOD_S = 60
_MAX_STEPS_PER_RUN = 12
_MIN_BAD_CALLS, _MIN_BASELINE_CALLS = 5, 50
# Log-likelihood ratio of the recent rate to the baseline rate. Chance exceeds it in about one step in a million.
_MIN_LOG_LIKELIHOOD_RATIO = 12
_RATE_WINDOWS_S = (STEP_S, HOUR)
_UPSERT_BASELINES = """
    INSERT INTO insights_baseline (level, name, state) SELECT %s, key, value FROM json_each_text(%s::json)
    ON CONFLICT (level, name) DO UPDATE SET state = excluded.state
"""


@transaction.atomic
def detect_anomalies(now: float | None = None) -> None:
    """Evaluate the steps that ended since the last run, and check the unfinished steps for spikes."""
    now = now or time.time()
    backlog = find_next_span(get_position(rollups.CONSUMER), ["audit_call"])
    if (backlog and backlog["is_behind"]) or not acquire_transaction_lock(_CONSUMER):
        # Calls that are not rolled up yet would look like a drop.
        return
    first_open_step = int(now - _GRACE_PERIOD_S) // STEP_S * STEP_S
    first = max(get_position(_CONSUMER) or first_open_step - STEP_S, first_open_step - _MAX_STEPS_PER_RUN * STEP_S)
    for level in (TOOL, AGENT):
        volume = _VolumeMonitor(level)
        for start in range(first, first_open_step, STEP_S):
            report_anomalies([*volume.evaluate_step(start), *_detect_rate_anomalies(level, start + STEP_S)])
        for start in range(first_open_step, int(now) + 1, STEP_S):
            report_anomalies(list(volume.evaluate_partial_step(start, now)))
        volume.save_detectors()
    Position.objects.update_or_create(follower=_CONSUMER, defaults={"txid": max(first, first_open_step)})


def compute_expected_levels(level: str, hour: int, names: Collection[str] | None = None) -> dict[str, float]:
    """Return the expected calls per step in `hour`, for each name that has history."""
    scope = StatisticsScope(level, names).get_rollups()
    counts = scope.filter(grain=HOUR, start__in=[(hour - lag) * HOUR for lag in LAGS]).values_list("name", "start")
    calls = {(name, start // HOUR): count for name, start, count in counts.annotate(Sum("calls"))}
    levels = {}
    for name, first_hour in _fetch_first_hours(scope, hour).items():

        def get_level(earlier: int, name: str = name, first_hour: int = first_hour) -> float | None:
            return calls.get((name, earlier), 0) * STEP_S / HOUR if earlier >= first_hour else None

        if (expected := compute_expected_level(hour, get_level)) is not None:
            levels[name] = expected
    return levels


def _fetch_first_hours(scope: QuerySet[Rollup], hour: int) -> dict[str, int]:
    """Return the hour of each name's first call; earlier hours are unknown. Five idle weeks reset a name."""
    since = (hour - max(LAGS)) * HOUR - BLOCK
    first_days = dict(scope.filter(grain=DAY, start__gte=since, calls__gt=0).values_list("name").annotate(Min("start")))
    recent_names = [name for name, start in first_days.items() if start > (hour - 48) * HOUR]
    first_hours = (
        scope.filter(grain=HOUR, name__in=recent_names, start__gte=(hour - 72) * HOUR)
        .values_list("name")
        .annotate(Min("start"))
    )
    return {name: start // HOUR for name, start in (first_days | dict(first_hours)).items()}


class _VolumeMonitor:
    def __init__(self, level: str) -> None:
        self._level = level
        self._changed: dict[str, VolumeDetector] = {}

    def evaluate_step(self, start: int) -> Iterator[Anomaly]:
        counts, levels = self._fetch_counts(start), compute_expected_levels(self._level, start // HOUR)
        for name, detector in self._load_detectors(levels, start).items():
            if breach := detector.observe_step(start + STEP_S, counts.get(name, 0), levels[name]):
                yield self._build_anomaly(breach, name, start, start + STEP_S, counts.get(name, 0), levels[name])

    def evaluate_partial_step(self, start: int, now: float) -> Iterator[Anomaly]:
        counts = {name: count for name, count in self._fetch_counts(start).items() if count > _MIN_BAD_CALLS}
        levels = compute_expected_levels(self._level, start // HOUR, counts)
        for name, detector in self._load_detectors(levels, start).items():
            if breach := detector.check_partial_step(now, counts[name], levels[name]):
                yield self._build_anomaly(breach, name, start, now, counts[name], levels[name])

    def save_detectors(self) -> None:
        fetch_rows(_UPSERT_BASELINES, [self._level, as_text(self._changed)])

    def _fetch_counts(self, start: int) -> dict[str, int]:
        minutes = Rollup.objects.filter(level=self._level, grain=MINUTE, start__range=(start, start + STEP_S - 1))
        return dict(minutes.values_list("name").annotate(Sum("calls")))

    def _load_detectors(self, names: Collection[str], start: int) -> dict[str, VolumeDetector]:
        missing_names = [name for name in names if name not in self._changed]
        stored = dict(Baseline.objects.filter(level=self._level, name__in=missing_names).values_list("name", "state"))
        for name in missing_names:
            self._changed[name] = (
                msgspec.convert(stored[name], VolumeDetector) if name in stored else VolumeDetector(started=start)
            )
        return {name: self._changed[name] for name in names}

    def _build_anomaly(
        self, breach: Breach, name: str, start: int, end: float, count: float, expected: float
    ) -> Anomaly:
        return Anomaly(Alert.Kind(breach.direction), self._level, name, start, end, count, expected, breach.is_new)


def _detect_rate_anomalies(level: str, end: int) -> Iterator[Anomaly]:
    """Check the rates of failed, rejected and slow calls. The longer window is for low-traffic tools."""
    baseline_period, reported = Period((end - HOUR) // DAY * DAY - 7 * DAY, (end - HOUR) // HOUR * HOUR, HOUR), set()
    baseline: dict[str, Aggregates] = {}
    for window_s in _RATE_WINDOWS_S:
        minutes = Rollup.objects.filter(level=level, grain=MINUTE, start__range=(end - window_s, end - 1))
        active_names = [
            name for name, calls in minutes.values_list("name").annotate(Sum("calls")) if calls >= _MIN_BAD_CALLS
        ]
        baseline |= merge_rollups(
            StatisticsScope(level, set(active_names) - baseline.keys())
            .get_rollups()
            .filter(baseline_period.rollup_filter),
            F("name"),
        )
        for name, recent in merge_rollups(minutes.filter(name__in=active_names), F("name")).items():
            for kind, observed, expected in _find_anomalous_rates(recent, baseline.setdefault(name, Aggregates())):
                if name != NO_TOOL and (kind, name) not in reported:
                    reported.add((kind, name))
                    yield Anomaly(kind, level, name, end - window_s, end, observed, expected, None)


def _find_anomalous_rates(recent: Aggregates, baseline: Aggregates) -> Iterator[tuple[Alert.Kind, float, float]]:
    has_baseline = baseline["calls"] >= _MIN_BASELINE_CALLS
    for kind, causes in ((Alert.Kind.FAILURES, ["failures"]), (Alert.Kind.REFUSALS, ["refusals", "mistakes"])):
        bad_count, baseline_rate = (
            sum(recent[cause] for cause in causes),
            sum(baseline[cause] for cause in causes) / baseline["calls"] if has_baseline else 0.1,
        )
        if _is_anomalous(bad_count, recent["calls"], baseline_rate):
            yield kind, bad_count / recent["calls"], baseline_rate
    if sum(baseline.get_bins(TOTAL).values()) >= _MIN_BASELINE_CALLS and (
        p95 := baseline.compute_percentile(TOTAL, 0.95)
    ):
        bins, slow_threshold_bin = recent.get_bins(TOTAL), compute_bin(max(2 * p95, p95 + 100))
        if _is_anomalous(
            sum(count for number, count in bins.items() if number > slow_threshold_bin), sum(bins.values()), 0.05
        ):
            yield Alert.Kind.LATENCY, recent.compute_percentile(TOTAL, 0.95) or 0, p95


def _is_anomalous(bad_count: int, calls: int, baseline_rate: float) -> bool:
    """Return whether the increase over `baseline_rate` is both large and statistically significant."""
    baseline_rate = min(max(baseline_rate, 0.01), 0.99)
    if bad_count < _MIN_BAD_CALLS or (rate := bad_count / calls) < baseline_rate + max(
        0.1, min(baseline_rate, (1 - baseline_rate) / 2)
    ):
        return False
    good_log_likelihood = (calls - bad_count) * math.log((1 - rate) / (1 - baseline_rate)) if bad_count < calls else 0
    return bad_count * math.log(rate / baseline_rate) + good_log_likelihood > _MIN_LOG_LIKELIHOOD_RATIO
