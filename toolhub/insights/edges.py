"""Counts the partial intervals at a period's ends, which no rollup covers, from the call and usage records."""

from collections import Counter, defaultdict
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from audit.consumers import fetch_rows
from toolhub.common.ids import compute_min_id
from toolhub.insights.histograms import build_bin_sql
from toolhub.insights.models import AGENT, ALL, TOOL
from toolhub.insights.rollups import OVERHEAD, TOOL_NAME_SQL, TOTAL, UPSTREAM, WAIT, count_outcome

_IS_TIMED = "a.state IS NULL AND (attempts > 0 OR cached) AND abs(duration_ms + upstream_ms) < 'Infinity'"
_WAIT_MS = "date_part('epoch', a.decided_at - a.at) * 1000"
# One scan, aggregated in PostgreSQL. The conditions for the bins are those of `insights.rollups`.
_SELECT_CALLS = f"""
    SELECT part, error_code, attempts, cached, state, total_bin, upstream_bin, own_bin, wait_bin, count(*), sum(cost)
    FROM (
        SELECT {{part}} AS part, error_code, attempts, cached, a.state, cost,
            CASE WHEN {_IS_TIMED} THEN {build_bin_sql("duration_ms")} END AS total_bin,
            CASE WHEN {_IS_TIMED} AND attempts > 0 THEN {build_bin_sql("upstream_ms")} END AS upstream_bin,
            CASE WHEN {_IS_TIMED} AND attempts > 0 THEN {build_bin_sql("duration_ms - upstream_ms")} END AS own_bin,
            CASE WHEN a.state IN ('approved', 'rejected') AND a.decided_at IS NOT NULL
                THEN {build_bin_sql(_WAIT_MS)} END AS wait_bin
        FROM audit_call c
        LEFT JOIN approvals_approvalrequest a ON a.id = c.id AND a.id >= %(first_id)s AND a.id < %(end_id)s
        WHERE c.id >= %(first_id)s AND c.id < %(end_id)s AND {{scope}}
    ) calls
    GROUP BY part, GROUPING SETS ((error_code, attempts, cached, state), total_bin, upstream_bin, own_bin, wait_bin)
"""
_SELECT_USAGE = """
    SELECT {part}::text, sum(input_tokens), sum(output_tokens), sum(cost) FROM audit_usage c
    WHERE at >= %(since)s AND at < %(until)s AND {scope} GROUP BY 1
"""
_NAME_COLUMNS = {ALL: "''::text", AGENT: "c.agent", TOOL: TOOL_NAME_SQL}


def count_edges(scope: Any, edges: list[tuple[float, float]], group_by: str | None) -> dict[str, Counter[str]]:
    """Return the counts of `scope` under the rollup keys, grouped by `name`, by `model`, or else under ""."""
    groups: dict[str, Any] = defaultdict(Counter)
    name_column = _NAME_COLUMNS[scope.level]
    conditions = [
        "true" if scope.names is None else f"{name_column} = ANY(%(names)s::text[])",
        "true" if scope.model is None else "c.model = %(model)s",
    ]
    fragments = {
        "part": {"name": name_column, "model": "c.model", None: "''::text"}[group_by],
        "scope": " AND ".join(conditions),
    }
    for edge in edges:
        since, until = (datetime.fromtimestamp(timestamp, UTC) for timestamp in edge)
        parameters = {
            "since": since,
            "until": until,
            "first_id": compute_min_id(since),
            "end_id": compute_min_id(until),
        }
        parameters |= {"names": list(scope.names or ()), "model": scope.model}
        for group_key, *group in fetch_rows(_SELECT_CALLS.format(**fragments), parameters):
            _add_call_group(groups[group_key], *group)
        # Tokens belong to no tool.
        for group_key, *usage in (
            fetch_rows(_SELECT_USAGE.format(**fragments), parameters) if scope.level != TOOL else ()
        ):
            tokens_in, tokens_out, cost = usage
            groups[group_key].update(tokens_in=int(tokens_in), tokens_out=int(tokens_out), token_cost=int(cost * 10**8))
            groups[group_key]["cost"] += cost
    return groups


def _add_call_group(counts: Any, code: str | None, attempts: int, cached: bool, state: str | None, *rest: Any) -> None:
    """A row is one outcome if `code` is not None, and otherwise one bin of one histogram."""
    cost: Decimal
    *bins, call_count, cost = rest
    if code is not None:
        count_outcome(counts, code, attempts, cached, state, call_count)
        counts["cost"] += cost
    for histogram, bin_number in zip((TOTAL, UPSTREAM, OVERHEAD, WAIT), bins, strict=True):
        if bin_number is not None:
            counts[f"{histogram}{bin_number}"] += call_count
