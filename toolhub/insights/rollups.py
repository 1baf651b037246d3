"""Adds each finished call to the rollups exactly once, in the bucket of its start time."""

import math
import time
from collections import defaultdict

from audit.consumers import IN_SPAN, Span, consume_batch, fetch_rows
from audit.models import CAUSES
from toolhub.calls.filters import NO_TOOL
from toolhub.common.templating import as_text
from toolhub.insights.histograms import compute_bin
from toolhub.insights.models import AGENT, ALL, COUNTS, DAY, GRAINS, HOUR, MINUTE, TOOL, Rollup

CONSUMER = "rollups"
MINUTE_RETENTION_S = 2 * DAY
# A histogram bin's key in `detail` is one of these prefixes followed by the bin number.
TOTAL, UPSTREAM, OVERHEAD, WAIT = "t", "u", "o", "w"


_CAUSE_BY_CODE = {str(code): cause for cause, codes in CAUSES.items() for code in codes}
TOOL_NAME_SQL = f"CASE WHEN c.version IS NULL THEN '{NO_TOOL}' ELSE c.tool END"
# The minute comes from the id's timestamp, by which the call list filters. `at` can fall in the next minute.
_SELECT_CALLS = f"""
    SELECT ('x' || left(replace(c.id::text, '-', ''), 12))::bit(48)::bigint / 60000 * 60, {TOOL_NAME_SQL},
        c.agent, model, error_code, attempts, cached, duration_ms, upstream_ms, (cost * 1e8)::bigint,
        a.state, date_part('epoch', a.decided_at - a.at) * 1000
    FROM audit_call c
    LEFT JOIN LATERAL (SELECT state, decided_at, at FROM approvals_approvalrequest WHERE id = c.id LIMIT 1) a ON true
    WHERE {IN_SPAN}
"""
_SELECT_USAGE = f"""
    SELECT floor(extract(epoch FROM at) / 60)::bigint * 60, agent, model, input_tokens, output_tokens, round(cost * 1e8)
    FROM audit_usage WHERE {IN_SPAN}
"""
_UPSERT_ROLLUPS = f"""
    INSERT INTO insights_rollup AS r (level, grain, name, start, model, {", ".join(COUNTS)}, cost, detail)
    SELECT e->>0, (e->>1)::int, e->>2, (e->>3)::bigint, e->>4,
        {", ".join(f"coalesce((e->5->>'{name}')::bigint, 0)" for name in COUNTS)},
        coalesce((e->5->>'cost')::numeric, 0) / 1e8, (e->5) - '{{{",".join(COUNTS)},cost}}'::text[]
    FROM jsonb_array_elements(%s::jsonb) e
    ON CONFLICT (level, grain, name, start, model) DO UPDATE SET
        {", ".join(f"{name} = r.{name} + excluded.{name}" for name in (*COUNTS, "cost"))},
        detail = r.detail || (
            SELECT coalesce(jsonb_object_agg(key, value::numeric + coalesce((r.detail->key)::numeric, 0)), '{{}}')
            FROM jsonb_each(excluded.detail)
        )
"""

# Keyed by minute, tool, agent and model. Costs are integers in units of 1e-8, so that sums are exact.
MinuteCounts = dict[tuple[int, str, str, str], dict[str, int]]


def aggregate_next_batch() -> bool:
    return consume_batch(CONSUMER, ["audit_call", "audit_usage"], _aggregate_span)


def prune_minute_rollups() -> None:
    Rollup.objects.filter(
        level__in=(ALL, TOOL, AGENT), grain=MINUTE, start__lt=time.time() - MINUTE_RETENTION_S - HOUR
    ).delete()


def _aggregate_span(span: Span) -> None:
    minute_counts: MinuteCounts = defaultdict(lambda: defaultdict(int))
    for minute, tool, agent, model, *columns in fetch_rows(_SELECT_CALLS, span):
        _count_call(minute_counts[minute, tool, agent, model], *columns)
    for minute, agent, model, tokens_in, tokens_out, cost in fetch_rows(_SELECT_USAGE, span):
        for name, amount in (
            ("tokens_in", tokens_in),
            ("tokens_out", tokens_out),
            ("cost", cost),
            ("token_cost", cost),
        ):
            minute_counts[minute, "", agent, model][name] += int(amount)
    fetch_rows(
        _UPSERT_ROLLUPS, [as_text([(*key, counts) for key, counts in _expand_to_rollups(minute_counts).items()])]
    )


def count_outcome(
    counts: dict[str, int], code: str, attempts: int, cached: bool, approval: str | None, call_count: int
) -> None:
    counts["calls"] += call_count
    if code:
        counts[_CAUSE_BY_CODE.get(code, "refusals")] += call_count
        counts[f"error:{code}"] += call_count
    if attempts > 1:
        counts["retries"] += (attempts - 1) * call_count
    if cached:
        counts["cached"] += call_count
    if approval:
        counts["held"] += call_count
        counts[approval] += call_count


def _count_call(
    counts: dict[str, int],
    code: str,
    attempts: int,
    cached: bool,
    duration_ms: float,
    upstream_ms: float,
    cost: int,
    approval: str | None,
    wait_ms: float | None,
) -> None:
    count_outcome(counts, code, attempts, cached, approval, 1)
    if cost:
        counts["cost"] += cost
    if approval:
        if wait_ms is not None and approval in ("approved", "rejected"):
            counts[f"{WAIT}{compute_bin(wait_ms)}"] += 1
    elif (attempts or cached) and math.isfinite(duration_ms + upstream_ms):
        # Held calls and immediate rejections are excluded, because they do not measure the tool's latency.
        counts[f"{TOTAL}{compute_bin(duration_ms)}"] += 1
        counts["timed_us"] += round(duration_ms * 1000)
        if attempts:
            counts[f"{UPSTREAM}{compute_bin(upstream_ms)}"] += 1
            counts[f"{OVERHEAD}{compute_bin(duration_ms - upstream_ms)}"] += 1


def _expand_to_rollups(minute_counts: MinuteCounts) -> dict[tuple[str, int, str, int, str], dict[str, int]]:
    rollups: dict[tuple[str, int, str, int, str], dict[str, int]] = {}
    oldest_minute = time.time() - MINUTE_RETENTION_S - HOUR
    for (minute, tool, agent, model), counts in minute_counts.items():
        for level, name in ((ALL, ""), (AGENT, agent), (TOOL, tool))[: 3 if tool else 2]:
            for grain in GRAINS[minute < oldest_minute :]:
                key = (level, grain, name, minute - minute % grain, model)
                if (sums := rollups.get(key)) is None:
                    rollups[key] = dict(counts)
                    continue
                for counter_name, amount in counts.items():
                    sums[counter_name] = sums.get(counter_name, 0) + amount
    return rollups
