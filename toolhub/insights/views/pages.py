"""Dashboard pages."""

from datetime import datetime
from operator import itemgetter
from typing import Any, NamedTuple, cast
from urllib.parse import urlencode

from django.db.models import QuerySet
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django_stubs_ext import StrOrPromise

from approvals import decisions
from approvals.models import ApprovalState
from audit.models import Alert, Change
from audit.visibility import get_visible_alerts
from registry.models import Source, Tool
from toolhub.access.models import Agent, User
from toolhub.common.console.pages import get_requested_page
from toolhub.common.console.tags import format_duration, format_percentage
from toolhub.common.errors import Forbidden, Invalid, NotFound, Problem
from toolhub.execution.models import CallEntry, Settlement, UnknownOutcome
from toolhub.insights import samples
from toolhub.insights.aggregates import Aggregates, StatisticsScope, fetch_ranking, fetch_totals_by_name
from toolhub.insights.models import AGENT, ALL, TOOL
from toolhub.insights.periods import Period
from toolhub.insights.rollups import TOTAL, WAIT
from toolhub.insights.views.base import Dashboard
from toolhub.insights.views.charts import build_percentile_measure

_SORTS = ("calls", "failures", "mistakes", "refusals", "cost")


class QueueSummary(NamedTuple):
    label: StrOrPromise
    route: str
    size: int


class OverviewDashboard(Dashboard):
    title: StrOrPromise = gettext_lazy("Overview")
    template_name = "home.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        user = cast(User, self.request.user)
        tools = [] if "agent" in self.filters else fetch_ranking(self.tool_scope, self.period)
        worst = sorted((row for row in tools if _compute_error_score(row)), key=_compute_error_score, reverse=True)[:6]
        queues = [
            QueueSummary(
                _("Waiting for approval"),
                "approval_queue",
                decisions.select_visible_requests(user).filter(state=ApprovalState.PENDING).count(),
            ),
            QueueSummary(
                _("Unknown outcomes"),
                "unknown_outcome_list" if user.may_settle else "",
                _count_unsettled_outcomes(user),
            ),
        ]
        return super().get_context_data(**kwargs) | {
            "tiles": self.build_main_tiles(),
            "charts": [
                self.charts.build_volume_chart(),
                self.charts.build_latency_chart(),
                self.charts.build_cost_chart(),
            ],
            "table": _add_latency_column(worst, self.tool_scope, self.period),
            "alerts": get_visible_alerts(user).filter(acknowledged_at=None)[:5],
            "queues": queues,
            "sources": Source.filter_permitted(self.permissions).values_list("name", flat=True),
        }


class RankingDashboard(Dashboard):
    template_name = "insights/ranking.html"
    level = TOOL

    def load_objects(self, **kwargs: Any) -> None:
        super().load_objects()
        if unsupported_filters := self.filters.keys() & (
            {"agent"} if self.level == TOOL else {"agent", "tool", "source"}
        ):
            raise Invalid(Problem((min(unsupported_filters),), _("cannot narrow this list. Open its own dashboard.")))
        self.title = _("Calls by tool") if self.level == TOOL else _("Calls by agent")

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        query, scope = self.request.GET, self.scope._replace(level=self.level)
        if self.level == AGENT and self.scope.level != ALL:
            raise Forbidden(_("An agent's figures cover tools that you may not view."))
        sort = query["sort"] if query.get("sort") in _SORTS else "calls"
        rows = sorted(fetch_ranking(scope, self.period), key=lambda row: (-row[sort], row["name"]))
        page = get_requested_page(self.request, rows)
        context: dict[str, Any] = {
            "level": self.level,
            "sort": sort,
            "page_obj": page,
            "table": _add_latency_column(list(page), scope, self.period),
        }
        if self.level == TOOL:
            used = {row["name"] for row in rows}
            live = Tool.filter_permitted(self.permissions).filter(live__isnull=False).values_list("name", flat=True)
            context["unused"] = [
                name for name in live if name not in used and (scope.names is None or name in scope.names)
            ]
        return super().get_context_data(**kwargs) | context


class UsageDashboard(Dashboard):
    """The usage dashboard of one tool or one agent."""

    template_name = "insights/usage.html"

    def load_objects(self, **kwargs: Any) -> None:
        super().load_objects(**kwargs)
        [(self.level, self.title)] = kwargs.items()
        defined = (Tool if self.level == TOOL else Agent).objects.filter(name=self.title)
        if not self.scope.names or not (defined.exists() or self.scope._replace(model=None).get_rollups().exists()):
            raise NotFound(_("There is no such {kind}.").format(kind=_("tool") if self.level == TOOL else _("agent")))
        self.breadcrumbs = [(_("Tools") if self.level == TOOL else _("Agents"), reverse(f"insights_{self.level}s"))]

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        charts, calls = self.charts, samples.get_latest_calls(self.period, self.call_filters, self.permissions)
        if self.level == TOOL:
            charts.marks = self._build_chart_marks()
        errors = [
            (code, count, self.build_calls_url(error_code=code)) for code, count in self.current_totals.errors.items()
        ]
        models = [row for row in fetch_ranking(self.scope, self.period, "model") if row["name"]]
        return super().get_context_data(**kwargs) | {
            "level": self.level,
            "tiles": self.build_main_tiles(),
            "figures": self.current_totals,
            "charts": [
                charts.build_volume_chart(),
                charts.build_latency_chart(),
                charts.build_overhead_chart(),
                charts.build_resilience_chart() if self.level == TOOL else charts.build_cost_chart(),
            ],
            "errors": errors,
            "by_model": models,
            "partners": samples.find_most_common(calls, "agent" if self.level == TOOL else "tool"),
            "sample_size": samples.SAMPLE_SIZE,
            **(
                self._build_argument_context(calls)
                if self.level == TOOL
                else {"conversations": _list_top_conversations(calls)}
            ),
        }

    def _build_argument_context(self, calls: QuerySet[CallEntry]) -> dict[str, Any]:
        sample = list(calls.filter(self.permissions.build_filter("see_payloads"))[: samples.SAMPLE_SIZE])
        return {
            "distributions": samples.compute_distributions(call.payload for call in sample),
            "mistakes": samples.summarize_argument_errors(sample),
            "sampled": len(sample),
        }

    def _build_chart_marks(self) -> list[tuple[datetime, str]]:
        changes = Change.objects.filter(kind="tool", name=self.title, at__range=self.period.times)
        opened = Alert.objects.filter(kind=Alert.Kind.CIRCUIT, target=self.title, first_at__range=self.period.times)
        return [
            *(
                (change.at, f"v{change.after['version']}")
                for change in changes.filter(action__in=("published", "rolled back"))[:20]
            ),
            *((change.at, _("breaker reset")) for change in changes.filter(action="breaker reset")[:20]),
            *((alert.first_at, _("breaker opened")) for alert in opened[:20]),
        ]


class ApprovalsDashboard(Dashboard):
    title = gettext_lazy("Approvals")
    template_name = "insights/approvals.html"
    default_period = "7d"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        def compute_rejection_rate(aggregates: Aggregates) -> float | None:
            return (
                aggregates["rejected"] / decided
                if (decided := aggregates["approved"] + aggregates["rejected"])
                else None
            )

        tools = [] if "agent" in self.filters else fetch_ranking(self.tool_scope, self.period)
        held = sorted((row for row in tools if row["held"]), key=lambda row: -row["held"])[:20]
        details = fetch_totals_by_name(self.tool_scope._replace(names=[row["name"] for row in held]), self.period)
        return super().get_context_data(**kwargs) | {
            "tiles": [
                self.build_tile(
                    _("Held calls that ended"), itemgetter("held"), "{:,}".format, more_is_worse=False, only="held"
                ),
                self.build_tile(_("Rejection rate"), compute_rejection_rate, format_percentage, error_code="rejected"),
                self.build_tile(_("Median wait"), build_percentile_measure(WAIT, 50), format_duration, only="held"),
                self.build_tile(_("p95 wait"), build_percentile_measure(WAIT, 95), format_duration, only="held"),
            ],
            "charts": self.charts.build_approval_charts(),
            "table": [
                row
                | {
                    "rate": compute_rejection_rate(details[row["name"]]),
                    "wait": details[row["name"]].compute_percentile(WAIT, 0.5),
                }
                for row in held
            ],
        }


def _compute_error_score(row: dict[str, Any]) -> float:
    """Weight upstream failures above model errors. Rejections are intended behavior and do not count."""
    return float(3 * row["failures"] + row["mistakes"])


def _add_latency_column(table: list[dict[str, Any]], scope: StatisticsScope, period: Period) -> list[dict[str, Any]]:
    details = fetch_totals_by_name(scope._replace(names=[row["name"] for row in table]), period)
    return [row | {"p95": details[row["name"]].compute_percentile(TOTAL, 0.95)} for row in table]


def _count_unsettled_outcomes(user: User) -> int:
    outcomes = UnknownOutcome.objects.filter(state=Settlement.OPEN)
    return (outcomes if user.may_audit else outcomes.filter(tool__in=user.viewable["tool"])).count()


def _list_top_conversations(calls: QuerySet[CallEntry]) -> list[tuple[str, int, str]]:
    fields = ("agent", "subject", "subject_origin", "conversation")
    rows = [
        (dict(zip(fields, values, strict=True)), count) for values, count in samples.find_most_common(calls, *fields)
    ]
    return [
        (name, count, f"{reverse('conversation')}?{urlencode(scope)}")
        for scope, count in rows
        if (name := scope["conversation"] or scope["subject"])
    ]
