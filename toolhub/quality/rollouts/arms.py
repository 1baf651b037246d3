"""Statistics for each arm of a canary, and detection of significant regressions in the candidate."""

from collections.abc import Iterable
from typing import Any

import msgspec
from django.utils.translation import gettext as _

from audit.models import UPSTREAM_FAILURES, ErrorCode
from toolhub.insights.histograms import compute_bin, estimate_percentile
from toolhub.quality.statistics import is_significantly_worse

# Until the live version has this many calls during the canary, its earlier calls may serve as the baseline.
_MIN_CONTROL_CALLS = 50
_INVALID = (ErrorCode.INVALID_ARGUMENTS, ErrorCode.UNGROUNDED)


class Arm(msgspec.Struct):
    calls: int = 0
    failures: int = 0
    invalid: int = 0
    good_feedback: int = 0
    bad_feedback: int = 0
    # For ranking settings: the number of calls whose tool was not in the top 10 search results.
    misses: int = 0
    latency_bins: dict[int, int] = {}

    def add_calls(self, calls: Iterable[tuple[Any, ...]]) -> None:
        """Add `calls` to the counters. Each is (error code, upstream latency in ms, or None if no request was sent)."""
        for code, ms in calls:
            self.calls += 1
            self.failures += code in UPSTREAM_FAILURES
            self.invalid += code in _INVALID
            if ms is not None:
                self.latency_bins[compute_bin(ms)] = self.latency_bins.get(compute_bin(ms), 0) + 1

    @property
    def valid(self) -> int:
        return self.calls - self.invalid

    @property
    def p50(self) -> float | None:
        return estimate_percentile(self.latency_bins, 0.5)

    @property
    def p95(self) -> float | None:
        return estimate_percentile(self.latency_bins, 0.95)

    def count_slow_calls(self, ms: float) -> tuple[int, int]:
        slow_count = sum(count for bin_index, count in self.latency_bins.items() if bin_index > compute_bin(ms))
        return slow_count, sum(self.latency_bins.values())


class Arms(msgspec.Struct):
    base: Arm = msgspec.field(default_factory=Arm)
    candidate: Arm = msgspec.field(default_factory=Arm)
    earlier: Arm = msgspec.field(default_factory=Arm)

    def describe_regression(self) -> str:
        candidate = self.candidate
        baseline = self.earlier if self.base.calls < min(_MIN_CONTROL_CALLS, self.earlier.calls) else self.base
        labels = {
            "failures": _("failures"),
            "invalid": _("invalid arguments"),
            "misses": _("search misses"),
            "bad_feedback": _("bad feedback"),
        }
        counts = [
            (
                label,
                min(getattr(candidate, name), candidate.calls),
                candidate.calls,
                min(getattr(baseline, name), baseline.calls),
                baseline.calls,
                0.02,
            )
            for name, label in labels.items()
        ]
        if baseline.p95 is not None:
            slow_ms = max(2 * baseline.p95, baseline.p95 + 100)
            counts.append(
                (_("slow calls"), *candidate.count_slow_calls(slow_ms), *baseline.count_slow_calls(slow_ms), 0.25)
            )
        for label, bad_count, total, base_bad_count, base_total, margin in counts:
            if is_significantly_worse(bad_count, total, base_bad_count, base_total, margin=margin):
                message = _("It had {label} in {bad:,} of {of:,} calls, against {base_bad:,} of {base_of:,}.")
                return message.format(label=label, bad=bad_count, of=total, base_bad=base_bad_count, base_of=base_total)
        return ""
