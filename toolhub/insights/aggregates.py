"""Aggregates a period's statistics from rollups, and from the raw records at its edges."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from django.core.exceptions import EmptyResultSet
from django.db.models import F, QuerySet, Value

from audit.consumers import fetch_rows
from toolhub.insights.edges import count_edges
from toolhub.insights.histograms import estimate_percentile
from toolhub.insights.models import ALL, COUNTS, Rollup
from toolhub.insights.periods import Period

_SUM_COLUMNS = (*COUNTS, "cost")
_SUM_EXPRESSIONS = ", ".join([*(f"sum({name})::bigint AS {name}" for name in COUNTS), "sum(cost) AS cost"])
_SELECT_RANKING = f"SELECT part, {_SUM_EXPRESSIONS} FROM ({{}}) chosen(part) GROUP BY 1"
_SELECT_MERGED = f"""
    WITH chosen AS MATERIALIZED ({{}})
    SELECT part, key, sum(value::numeric) FROM chosen, jsonb_each(detail) GROUP BY 1, 2
    UNION ALL
    SELECT part, key, value::numeric
    FROM (SELECT part, {_SUM_EXPRESSIONS} FROM chosen GROUP BY 1) sums, jsonb_each(to_jsonb(sums) - 'part')
"""


class Aggregates(Counter[str]):
    """The sums of a set of rollups, under the keys that `insights.rollups` defines."""

    def get_bins(self, histogram: str) -> dict[int, int]:
        return {int(key[1:]): count for key, count in self.items() if key[0] == histogram and key[-1].isdigit()}

    def compute_percentile(self, histogram: str, quantile: float) -> float | None:
        return estimate_percentile(self.get_bins(histogram), quantile)

    def compute_ratio(self, numerator: str, denominator: str = "calls") -> float | None:
        return self[numerator] / self[denominator] if self[denominator] else None

    @property
    def errors(self) -> dict[str, int]:
        return {key.removeprefix("error:"): count for key, count in self.most_common() if key.startswith("error:")}


class StatisticsScope(NamedTuple):
    """Selects the calls to aggregate. If `names` is set, the calls of those tools or agents combined."""

    level: str = ALL
    names: Collection[str] | None = None
    model: str | None = None

    def get_rollups(self) -> QuerySet[Rollup]:
        queryset = Rollup.objects.filter(level=self.level)
        queryset = queryset if self.names is None else queryset.filter(name__in=self.names)
        return queryset if self.model is None else queryset.filter(model=self.model)


def fetch_totals(scope: StatisticsScope, period: Period) -> Aggregates:
    aggregates = merge_rollups(scope.get_rollups().filter(period.rollup_filter), Value(0))[0]
    aggregates.update(count_edges(scope, period.edges, None)[""])
    return aggregates


def fetch_series(scope: StatisticsScope, period: Period) -> list[Aggregates]:
    queryset = scope.get_rollups().filter(grain=period.grain, start__gte=period.since, start__lt=period.until)
    groups = merge_rollups(queryset, F("start") - F("start") % period.step)
    steps = {start: period.get_step(start) for start in period.starts}
    return [
        groups[start] if step.until - step.since == period.step else fetch_totals(scope, step)
        for start, step in steps.items()
    ]


def fetch_totals_by_name(scope: StatisticsScope, period: Period) -> dict[str, Aggregates]:
    """The result includes histograms, so `scope` should have few names."""
    groups = merge_rollups(scope.get_rollups().filter(period.rollup_filter), F("name"))
    for name, counts in count_edges(scope, period.edges if scope.names != [] else [], "name").items():
        groups[name].update(counts)
    return groups


def fetch_ranking(scope: StatisticsScope, period: Period, group_by: str = "name") -> list[dict[str, Any]]:
    """Return the main sums for each name or model, depending on `group_by`."""
    # One scan per condition, because conditions joined by OR prevent an index-only scan.
    first, *rest = (
        scope.get_rollups().filter(condition).values(group_by, *_SUM_COLUMNS) for condition in period.rollup_conditions
    )
    rows = _fetch_with_subquery(_SELECT_RANKING, first.union(*rest, all=True))
    groups = count_edges(scope, period.edges, group_by)
    for name, *values in rows:
        groups[name].update(dict(zip(_SUM_COLUMNS, values, strict=True)))
    return [{"name": name, **{key: counts[key] for key in _SUM_COLUMNS}} for name, counts in groups.items()]


def merge_rollups(rollups: QuerySet[Rollup], group_by: Any) -> dict[Any, Aggregates]:
    groups: dict[Any, Aggregates] = defaultdict(Aggregates)
    for name, key, amount in _fetch_with_subquery(
        _SELECT_MERGED, rollups.annotate(part=group_by).values("part", "detail", *_SUM_COLUMNS)
    ):
        groups[name][key] = amount if key == "cost" else int(amount)
    return groups


def _fetch_with_subquery(outer_sql: str, queryset: QuerySet[Any]) -> list[tuple[Any, ...]]:
    try:
        sql, parameters = queryset.query.sql_with_params()
    except EmptyResultSet:
        return []
    return fetch_rows(outer_sql.format(sql), parameters)
