"""Prometheus metrics. They are read from PostgreSQL, so every process reports the same instance-wide values."""

import math
import time
from collections.abc import Iterator
from typing import Any

from django.db.models import Count
from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from rest_framework.request import Request

from audit.models import CAUSES, Alert, ErrorCode
from toolhub.common.api.configuration import ManagementView
from toolhub.execution.models import CallStage, OpenCall, Settlement, UnknownOutcome
from toolhub.insights.aggregates import Aggregates, StatisticsScope, fetch_ranking, fetch_totals
from toolhub.insights.histograms import BINS_PER_DOUBLING
from toolhub.insights.models import AGENT, BLOCK, TOOL
from toolhub.insights.periods import Period
from toolhub.insights.rollups import TOTAL
from toolhub.notifications.models import Delivery

# Powers of two in milliseconds, which coincide with bin boundaries of the stored histogram.
_BUCKET_POWERS = range(17)


class _MetricsCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        all_time = Period(0, math.ceil(time.time() / BLOCK) * BLOCK, BLOCK)
        for level in (TOOL, AGENT):
            calls = CounterMetricFamily(
                f"toolhub_{level}_calls", f"Finished calls, by {level}.", labels=[level, "outcome"]
            )
            cost = CounterMetricFamily(f"toolhub_{level}_cost", f"Cost, by {level}.", labels=[level])
            for row in fetch_ranking(StatisticsScope(level), all_time):
                outcomes = {"ok": row["calls"] - sum(row[cause] for cause in CAUSES)} | {
                    cause: row[cause] for cause in CAUSES
                }
                for outcome, count in outcomes.items():
                    calls.add_metric([row["name"], outcome], count)
                cost.add_metric([row["name"]], float(row["cost"]))
            yield from (calls, cost)
        yield from self._collect_totals(fetch_totals(StatisticsScope(), all_time))
        yield from self._collect_queue_sizes()

    def _collect_totals(self, aggregates: Aggregates) -> Iterator[Metric]:
        errors = CounterMetricFamily("toolhub_errors", "Calls that ended in an error.", labels=["code"])
        for code in ErrorCode.values:
            errors.add_metric([code], aggregates[f"error:{code}"])
        bins = aggregates.get_bins(TOTAL)
        buckets: list[tuple[str, float]] = [
            (str(2**power / 1000), sum(count for number, count in bins.items() if number <= power * BINS_PER_DOUBLING))
            for power in _BUCKET_POWERS
        ]
        buckets.append(("+Inf", sum(bins.values())))
        yield errors
        yield HistogramMetricFamily(
            "toolhub_call_duration_seconds", "Calls that ran without being held.", buckets, aggregates["timed_us"] / 1e6
        )

    def _collect_queue_sizes(self) -> Iterator[Metric]:
        open_calls = GaugeMetricFamily("toolhub_open_calls", "Calls that have not finished.", labels=["stage"])
        counts = dict(OpenCall.objects.values_list("stage").annotate(Count("id")))
        for stage in CallStage.values:
            open_calls.add_metric([stage], counts.get(stage, 0))
        yield open_calls
        backlogs = {
            "unknown_outcomes": UnknownOutcome.objects.filter(state=Settlement.OPEN),
            "open_alerts": Alert.objects.filter(acknowledged_at=None),
            "waiting_deliveries": Delivery.objects.filter(state=Delivery.State.WAITING),
        }
        for name, queryset in backlogs.items():
            yield GaugeMetricFamily(f"toolhub_{name}", name.replace("_", " ").capitalize() + ".", queryset.count())


class MetricsView(ManagementView):
    required_permission = "may_audit"

    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return super().perform_content_negotiation(request, force=True)

    @extend_schema(responses={(200, "text/plain"): str})
    def retrieve(self, request: Request) -> HttpResponse:
        return HttpResponse(generate_latest(_MetricsCollector()), content_type=CONTENT_TYPE_LATEST)
