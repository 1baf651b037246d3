"""Matches calls to their preceding searches in the background, and computes hit rates."""

from datetime import timedelta

import msgspec
from django.db.models import Sum
from django.utils import timezone

from audit.consumers import IN_SPAN, Span, consume_batch, fetch_rows
from audit.records import INTERNAL_ENTRY_POINTS
from registry.models import Tool
from toolhub.common.permissions import Permissions
from toolhub.discovery.models import Recall

CONSUMER = "recall"
RANKS = (5, 10, 15)
# A tool ranked below this counts as a miss.
MAX_HIT_RANK = 10
# Calls with neither a subject nor a conversation can be matched only by time.
_INSERT_PICKS = f"""
    WITH calls AS MATERIALIZED (
        SELECT id, at, agent, subject, conversation, tool FROM audit_call
        WHERE {IN_SPAN} AND version IS NOT NULL AND replay_of IS NULL AND door NOT IN {INTERNAL_ENTRY_POINTS}
    ), picks AS (
        INSERT INTO discovery_pick (search_id, tool, call_id, rank)
        SELECT best.id, c.tool, c.id, best.rank FROM calls c, LATERAL (
            SELECT id, array_position(offered, c.tool) AS rank FROM (
                SELECT id, at, offered FROM discovery_search s
                WHERE (s.agent, s.subject, s.conversation) = (c.agent, c.subject, c.conversation) AND s.at <= c.at
                    AND s.at > c.at - CASE c.subject || c.conversation WHEN '' THEN interval '1 min' ELSE '10 min' END
                ORDER BY s.at DESC LIMIT 5
            ) recent ORDER BY array_position(offered, c.tool) IS NULL, at DESC LIMIT 1
        ) best
        WHERE EXISTS (SELECT FROM discovery_search)
        ORDER BY c.id ON CONFLICT DO NOTHING RETURNING tool, call_id, rank
    )
    INSERT INTO discovery_recall AS r (day, tool, picks, at_5, at_10, at_15)
    SELECT (at AT TIME ZONE 'UTC')::date, picks.tool, count(*),
        {", ".join(f"count(*) FILTER (WHERE rank <= {k})" for k in RANKS)}
    FROM picks JOIN calls ON calls.id = call_id GROUP BY 1, 2
    ON CONFLICT (day, tool) DO UPDATE SET picks = r.picks + excluded.picks,
        {", ".join(f"at_{k} = r.at_{k} + excluded.at_{k}" for k in RANKS)}
"""


class HitRates(msgspec.Struct):
    tool: str
    picks: int
    at_5: float
    at_10: float
    at_15: float


def match_next_batch() -> bool:
    return consume_batch(CONSUMER, ["audit_call"], _match_span)


def compute_hit_rates(days: int, permissions: Permissions) -> tuple[HitRates | None, list[HitRates]]:
    """Return overall and per-tool rates. A rare tool that always misses sorts before a busy one that rarely does."""
    queryset = Recall.objects.filter(day__gt=timezone.now().date() - timedelta(days=days))
    queryset = (
        queryset
        if "view" in permissions.global_verbs
        else queryset.filter(tool__in=Tool.filter_permitted(permissions).values("name"))
    )
    sums = list(queryset.values_list("tool").annotate(Sum("picks"), *(Sum(f"at_{k}") for k in RANKS)))
    by_tool = sorted(
        (_build_hit_rates(*row) for row in sums),
        key=lambda rates: (-(1 - rates.at_10) * rates.picks / (rates.picks + 1), rates.picks),
    )
    return _build_hit_rates("", *map(sum, list(zip(*sums, strict=True))[1:])) if sums else None, by_tool


def _build_hit_rates(tool: str, picks: int, *hits: int) -> HitRates:
    return HitRates(tool, picks, *(count / picks for count in hits))


def _match_span(span: Span) -> None:
    fetch_rows(_INSERT_PICKS, span)
