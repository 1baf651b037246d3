"""The management API for dashboard statistics."""

from datetime import UTC, datetime

import msgspec
from django.utils.translation import gettext as _
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from toolhub.common.api.configuration import ManagementView
from toolhub.common.api.schema import SingleObjectSchema, register_struct_schema
from toolhub.common.errors import Invalid, Problem
from toolhub.insights.aggregates import Aggregates, fetch_series, fetch_totals
from toolhub.insights.detections import DetectionCount, fetch_detection_counts
from toolhub.insights.models import COUNTS
from toolhub.insights.periods import Period
from toolhub.insights.rollups import TOTAL
from toolhub.insights.scopes import parse_scope
from toolhub.insights.violations import ViolationCount, fetch_violation_counts

_PARAMETERS = [OpenApiParameter(name) for name in ("period", "since", "until", "tool", "agent", "source", "model")]


class Statistics(msgspec.Struct):
    since: datetime
    calls: int
    failures: int
    mistakes: int
    refusals: int
    held: int
    rejected: int
    retries: int
    cached: int
    tokens_in: int
    tokens_out: int
    cost: float
    errors: dict[str, int]
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None


class StatisticsReply(msgspec.Struct):
    until: datetime
    total: Statistics
    previous: Statistics
    series: list[Statistics]


class ViolationsReply(msgspec.Struct):
    since: datetime
    until: datetime
    rules: list[ViolationCount]


class DetectionsReply(msgspec.Struct):
    since: datetime
    until: datetime
    detections: list[DetectionCount]


class _DashboardViewSet(ManagementView):
    required_permission = "may_view"
    pagination_class = None
    filter_backends = []
    schema = SingleObjectSchema()

    def parse_period(self) -> Period:
        if {"period", "since"} <= self.request.query_params.keys():
            raise Invalid(Problem(("period",), _("cannot be combined with since.")))
        return Period.from_query(self.request.query_params)


class ViolationViewSet(_DashboardViewSet):
    @extend_schema(parameters=_PARAMETERS, responses={200: register_struct_schema(ViolationsReply)})
    def list(self, request: Request) -> Response:
        """The number of calls that violated each rule of a business policy."""
        filters, period = parse_scope(request.user, request.query_params)[1], self.parse_period()
        counts = fetch_violation_counts(period, filters, self.permissions)
        return Response(msgspec.to_builtins(ViolationsReply(*period.times, counts)))


class DetectionViewSet(_DashboardViewSet):
    @extend_schema(parameters=_PARAMETERS, responses={200: register_struct_schema(DetectionsReply)})
    def list(self, request: Request) -> Response:
        """The number of redacted values, and of their calls, for each type and tool."""
        filters, period = parse_scope(request.user, request.query_params)[1], self.parse_period()
        counts = fetch_detection_counts(period, filters, self.permissions)
        return Response(msgspec.to_builtins(DetectionsReply(*period.times, counts)))


class StatisticsViewSet(_DashboardViewSet):
    @extend_schema(parameters=_PARAMETERS, responses={200: register_struct_schema(StatisticsReply)})
    def list(self, request: Request) -> Response:
        scope, period = parse_scope(request.user, request.query_params)[0], self.parse_period()
        current, previous = (
            _build_statistics(span.since, fetch_totals(scope, span)) for span in (period, period.previous)
        )
        starts = (period.get_step(start).since for start in period.starts)
        steps = [_build_statistics(*step) for step in zip(starts, fetch_series(scope, period), strict=True)]
        reply = StatisticsReply(period.times[1], current, previous, steps)
        return Response(msgspec.to_builtins(reply))


def _build_statistics(since: float, aggregates: Aggregates) -> Statistics:
    return Statistics(
        since=datetime.fromtimestamp(since, UTC),
        **{name: aggregates[name] for name in (*COUNTS, "retries", "cached", "tokens_in", "tokens_out")},
        cost=float(aggregates["cost"]),
        errors=aggregates.errors,
        p50_ms=aggregates.compute_percentile(TOTAL, 0.5),
        p95_ms=aggregates.compute_percentile(TOTAL, 0.95),
        p99_ms=aggregates.compute_percentile(TOTAL, 0.99),
    )
