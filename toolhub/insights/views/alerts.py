"""The alert detail page and its chart."""

import math
import time
from functools import cache, partial
from operator import itemgetter
from typing import Any, cast

from django.db.models import QuerySet
from django.urls import reverse_lazy
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit.models import CAUSE_NAMES, Alert
from audit.visibility import get_visible_alerts
from toolhub.access.models import User
from toolhub.common.console.pages import DetailPage
from toolhub.insights.aggregates import Aggregates, StatisticsScope, fetch_series
from toolhub.insights.baselines import compute_expected_levels
from toolhub.insights.detector import STEP_S
from toolhub.insights.models import HOUR
from toolhub.insights.periods import Period
from toolhub.insights.rollups import TOTAL
from toolhub.insights.scopes import build_call_filters
from toolhub.insights.views.charts import ChartBuilder, ChartSeries, build_calls_url, build_percentile_measure

_CHART_MARGIN_S = 2 * HOUR


class AlertDetail(DetailPage[Alert]):
    required_permission = "may_view"
    template_name = "alerts/detail.html"
    breadcrumbs = [(gettext_lazy("Alerts"), reverse_lazy("alert_list"))]

    def get_queryset(self) -> QuerySet[Alert]:
        return get_visible_alerts(self.request.user)

    def get_title(self) -> str:
        return self.object.get_kind_display()

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        alert, user = self.object, cast(User, self.request.user)
        if alert.detail is None:
            return super().get_context_data(**kwargs)
        period = Period.from_bounds(
            alert.first_at.timestamp() - _CHART_MARGIN_S, min(alert.last_at.timestamp() + _CHART_MARGIN_S, time.time())
        )
        if period.step < STEP_S:
            period = Period(period.since // STEP_S * STEP_S, math.ceil(period.until / STEP_S) * STEP_S, STEP_S)
        scope = StatisticsScope(alert.target_kind, [alert.target])
        filters = build_call_filters(scope, {alert.target_kind: alert.target})
        charts = ChartBuilder(period, fetch_series(scope, period), filters, [(alert.first_at, _("start"))])
        alert_period = Period(int(alert.first_at.timestamp()), math.ceil(alert.last_at.timestamp()) + 1, 1)
        return super().get_context_data(**kwargs) | {
            "chart": self._build_chart(charts),
            "calls_url": build_calls_url(filters | alert_period.query),
            "tools": [name for name in alert.detail["tools"] if user.may_audit or user.can_open("tool", name)],
            "behind_total": sum(count for _name, count in alert.detail["behind"]),
        }

    def _build_chart(self, charts: ChartBuilder) -> dict[str, Any]:
        alert, period = self.object, charts.period
        expected = [alert.detail["expected"]] * len(charts.steps)
        if alert.kind == Alert.Kind.LATENCY:
            chart = charts.build_chart(
                _("Latency"), "line", [ChartSeries("p95", build_percentile_measure(TOTAL, 95), "accent")], "ms"
            )
        elif alert.kind in (Alert.Kind.FAILURES, Alert.Kind.REFUSALS):
            causes = ["failures"] if alert.kind == Alert.Kind.FAILURES else ["refusals", "mistakes"]
            lines = [
                ChartSeries(CAUSE_NAMES[cause], partial(_compute_percentage, cause), tone, {"cause": cause})
                for cause, tone in zip(causes, ("bad", "wait"), strict=False)
            ]
            chart, expected = (
                charts.build_chart(_("Share of calls"), "bar", lines, "%"),
                [100 * share for share in expected],
            )
        else:
            chart = charts.build_chart(_("Calls"), "bar", [ChartSeries(_("Calls"), itemgetter("calls"), "accent")])
            get_expected_level = cache(
                lambda hour: compute_expected_levels(alert.target_kind, hour, [alert.target]).get(alert.target, 0)
            )
            expected = [get_expected_level(start // HOUR) * period.step / STEP_S for start in period.starts]
        guide = {
            "name": _("Expected"),
            "kind": "guide",
            "tone": "strong",
            "values": [round(value, 1) for value in expected],
            "link": chart["link"],
        }
        chart["data"]["series"].append(guide)
        return chart | {"is_empty": False}


def _compute_percentage(cause: str, aggregates: Aggregates) -> float:
    return 100 * (aggregates.compute_ratio(cause) or 0)
