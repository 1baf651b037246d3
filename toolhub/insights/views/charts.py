"""Builds chart definitions for `charts.js`, which renders them with Plotly in the viewer's time zone and theme."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import itemgetter
from typing import Any, Literal, NamedTuple
from urllib.parse import urlencode

from django.urls import reverse
from django.utils.translation import gettext as _
from django_stubs_ext import StrOrPromise

from approvals.models import ApprovalState
from audit.models import CAUSE_NAMES, CAUSES
from toolhub.calls.filters import FINISHED
from toolhub.insights.aggregates import Aggregates
from toolhub.insights.periods import Period
from toolhub.insights.rollups import OVERHEAD, TOTAL, UPSTREAM, WAIT

Measure = Callable[[Aggregates], Any]
_TONES = {"failures": "bad", "mistakes": "wait", "refusals": "plain"}


class ChartSeries(NamedTuple):
    name: StrOrPromise
    measure: Measure
    tone: str
    filters: dict[str, str] = {}


def build_calls_url(filters: Mapping[str, str]) -> str:
    return f"{reverse('call_list')}?{urlencode({**filters, 'status': FINISHED})}"


@dataclass
class ChartBuilder:
    period: Period
    steps: list[Aggregates]
    filters: dict[str, str]
    marks: Sequence[tuple[datetime, str]] = ()

    def build_chart(
        self, title: str, kind: Literal["bar", "line"], lines: Iterable[ChartSeries], unit: str = ""
    ) -> dict[str, Any]:
        series = [
            {
                "name": str(line.name),
                "kind": kind,
                "tone": line.tone,
                "values": [
                    None if (value := line.measure(step)) is None else round(float(value), 4) for step in self.steps
                ],
                "link": build_calls_url(self.filters | line.filters),
            }
            for line in lines
        ]
        return {
            "title": title,
            "link": build_calls_url(self.filters | self.period.query),
            "is_empty": not any(any(line["values"]) for line in series),
            "data": {
                "since": self.period.starts.start,
                "bounds": self.period.query,
                "step": self.period.step,
                "unit": unit,
                "series": series,
                "marks": [(at.timestamp(), text) for at, text in self.marks],
            },
        }

    def build_volume_chart(self) -> dict[str, Any]:
        successes = ChartSeries(
            _("Without error"),
            lambda step: step["calls"] - sum(step[cause] for cause in CAUSES),
            "accent",
            {"only": "no_error"},
        )
        causes = [
            ChartSeries(name, itemgetter(cause), _TONES[cause], {"cause": cause}) for cause, name in CAUSE_NAMES.items()
        ]
        return self.build_chart(_("Calls"), "bar", [successes, *causes])

    def build_latency_chart(self) -> dict[str, Any]:
        lines = [
            ChartSeries(f"p{rank}", build_percentile_measure(TOTAL, rank), tone)
            for rank, tone in ((50, "soft"), (95, "accent"), (99, "wait"))
        ]
        return self.build_chart(_("Latency"), "line", lines, "ms")

    def build_overhead_chart(self) -> dict[str, Any]:
        lines = [
            ChartSeries(_("Upstream"), build_percentile_measure(UPSTREAM, 50), "accent"),
            ChartSeries(_("Toolhub"), build_percentile_measure(OVERHEAD, 50), "good"),
        ]
        return self.build_chart(_("Where the time goes (median)"), "line", lines, "ms")

    def build_cost_chart(self) -> dict[str, Any]:
        tokens = ChartSeries(_("Model tokens"), lambda step: step["token_cost"] / 1e8, "soft")
        return self.build_chart(
            _("Cost"),
            "bar",
            [
                ChartSeries(_("Tools"), lambda step: max(0, float(step["cost"]) - tokens.measure(step)), "accent"),
                tokens,
            ],
        )

    def build_resilience_chart(self) -> dict[str, Any]:
        lines = [
            ChartSeries(_("Retries"), itemgetter("retries"), "wait", {"min_attempts": "2"}),
            ChartSeries(_("Cache hits"), itemgetter("cached"), "good", {"only": "cached"}),
            ChartSeries(
                _("Stopped by the breaker"), itemgetter("error:circuit_open"), "bad", {"error_code": "circuit_open"}
            ),
        ]
        return self.build_chart(_("Retries, cache and breaker"), "bar", lines)

    def build_approval_charts(self) -> list[dict[str, Any]]:
        tones = {
            ApprovalState.APPROVED: "good",
            ApprovalState.REJECTED: "bad",
            ApprovalState.EXPIRED: "wait",
            ApprovalState.CANCELLED: "plain",
        }
        held = {"only": "held"}
        outcomes = [
            ChartSeries(
                state.label,
                itemgetter(state.value),
                tone,
                {"approval": state.value},
            )
            for state, tone in tones.items()
        ]
        waits = [
            ChartSeries(f"p{rank}", build_percentile_measure(WAIT, rank, 60_000), tone, held)
            for rank, tone in ((50, "soft"), (95, "accent"))
        ]
        return [
            self.build_chart(_("Outcomes"), "bar", outcomes),
            self.build_chart(_("Wait for a decision"), "line", waits, _("min")),
        ]


def build_percentile_measure(histogram: str, rank: int, unit_ms: int = 1) -> Measure:
    return lambda aggregates: (ms := aggregates.compute_percentile(histogram, rank / 100)) and ms / unit_ms
