"""The dashboard base class: a period, a scope, and totals compared with the previous period."""

from collections.abc import Callable
from functools import cached_property
from operator import itemgetter, methodcaller
from typing import Any, ClassVar, NamedTuple
from urllib.parse import urlencode

from django.utils.translation import gettext as _

from audit.models import CAUSE_NAMES, Call
from toolhub.common.console.pages import Page
from toolhub.common.console.tags import format_duration, format_money, format_percentage
from toolhub.common.view_permissions import PermissionName
from toolhub.insights.aggregates import Aggregates, StatisticsScope, fetch_ranking, fetch_series, fetch_totals
from toolhub.insights.models import TOOL
from toolhub.insights.periods import PRESETS, Period
from toolhub.insights.rollups import TOTAL
from toolhub.insights.scopes import build_call_filters, parse_scope
from toolhub.insights.views.charts import ChartBuilder, Measure, build_calls_url, build_percentile_measure


class Tile(NamedTuple):
    label: str
    text: str
    link: str
    # The change relative to the previous period's value.
    change: float | None
    before: str
    more_is_worse: bool


class Dashboard(Page):
    required_permission: ClassVar[PermissionName] = "may_view"
    default_period = "24h"

    def load_objects(self, **kwargs: Any) -> None:
        self.period = Period.from_query(self.request.GET, self.default_period)
        self.scope, self.filters = parse_scope(self.request.user, self.request.GET.dict() | kwargs)
        self.call_filters = build_call_filters(self.scope, self.filters)

    @cached_property
    def current_totals(self) -> Aggregates:
        return fetch_totals(self.scope, self.period)

    @cached_property
    def previous_totals(self) -> Aggregates:
        return fetch_totals(self.scope, self.period.previous)

    @cached_property
    def charts(self) -> ChartBuilder:
        return ChartBuilder(self.period, fetch_series(self.scope, self.period), self.call_filters)

    @property
    def tool_scope(self) -> StatisticsScope:
        return self.scope._replace(level=TOOL)

    def build_calls_url(self, **filters: str) -> str:
        return build_calls_url(self.call_filters | self.period.query | filters)

    def build_tile(
        self,
        label: str,
        measure: Measure,
        format_value: Callable[[Any], str],
        *,
        more_is_worse: bool = True,
        **filters: str,
    ) -> Tile:
        current, previous = measure(self.current_totals), measure(self.previous_totals)
        change = float(current / previous) - 1 if previous and current is not None else None
        texts = ["–" if value is None else format_value(value) for value in (current, previous)]  # noqa: RUF001
        return Tile(label, texts[0], self.build_calls_url(**filters), change, texts[1], more_is_worse)

    def build_main_tiles(self) -> list[Tile]:
        tiles = [self.build_tile(_("Calls"), itemgetter("calls"), "{:,}".format, more_is_worse=False)]
        for cause, name in CAUSE_NAMES.items():
            tiles.append(
                self.build_tile(str(name), methodcaller("compute_ratio", cause), format_percentage, cause=cause)
            )
        for rank in (50, 95, 99):
            # Use the bin's lower bound, so that the linked list includes the call at this percentile.
            min_duration_ms = f"{(self.current_totals.compute_percentile(TOTAL, rank / 100) or 0) * 0.96:.3f}"
            tiles.append(
                self.build_tile(
                    _("p{rank} latency").format(rank=rank),
                    build_percentile_measure(TOTAL, rank),
                    format_duration,
                    min_ms=min_duration_ms,
                )
            )
        return [*tiles, self.build_tile(_("Cost"), itemgetter("cost"), format_money, more_is_worse=False)]

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        query = self.request.GET
        preserved_parameters = {name: query[name] for name in ("period", "since", "until", "model") if query.get(name)}
        oldest_entry_point = Call.objects.order_by("id").values_list("door", flat=True).first()
        return super().get_context_data(
            period=self.period,
            presets=[
                (name, label, not query.get("since") and name == (query.get("period") or self.default_period))
                for name, (_s, label) in PRESETS.items()
            ],
            models=sorted(
                row["name"]
                for row in fetch_ranking(self.scope._replace(model=None), self.period, "model")
                if row["name"]
            )[:50],
            kept=urlencode(preserved_parameters),
            calls_url=self.build_calls_url(),
            is_generated=oldest_entry_point == "demo",
            **kwargs,
        )
