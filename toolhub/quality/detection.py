"""Detects bad cases in the audit log, asynchronously to the call path."""

import re
from collections.abc import Iterator

import msgspec
from django.db import transaction

from audit.consumers import IN_SPAN, Span, acquire_transaction_lock, consume_batch, fetch_rows, get_position
from audit.models import Position
from audit.reason_codes import ReasonCode
from audit.records import Decision, Error
from toolhub.common.permissions import ALL_PERMISSIONS
from toolhub.common.strict_json import escape_unstorable
from toolhub.discovery.lint.runner import get_similarity_index
from toolhub.discovery.models import Pick
from toolhub.discovery.recall import MAX_HIT_RANK
from toolhub.quality.grouping import CaseObservation, record_observations
from toolhub.quality.models import Origin

_FROM_AGENTS = "door IN ('rest', 'mcp', 'turn') AND replay_of IS NULL"
_ERRORS = f"""
    SELECT error_code, tool, (SELECT body FROM audit_callpayload WHERE id = c.id), at, agent, subject, conversation, id
    FROM audit_call c WHERE {IN_SPAN} AND {_FROM_AGENTS} AND error_code NOT IN ('', 'timeout', 'upstream_error')
"""
_IN_CONVERSATIONS = f"SELECT DISTINCT tool FROM audit_call WHERE {IN_SPAN} AND conversation <> ''"
_SWITCHES = f"""
    SELECT earlier.tool, c.tool, earlier.at, agent, subject, conversation, earlier.id FROM audit_call c, LATERAL (
        SELECT id, at, tool FROM audit_call e
        WHERE (e.conversation, e.subject, e.agent) = (c.conversation, c.subject, c.agent) AND e.conversation <> ''
            AND e.id < c.id AND {_FROM_AGENTS} ORDER BY id DESC LIMIT 1
    ) earlier
    WHERE {IN_SPAN} AND {_FROM_AGENTS} AND conversation <> '' AND c.tool = ANY(%(tools)s) AND earlier.tool <> c.tool
        AND c.at - earlier.at < interval '20 s' AND c.at > earlier.at + interval '50 ms'
"""
_NEGATIVE_FEEDBACK = f"""
    SELECT by, tool, at, agent, subject, conversation, call_id, comment FROM execution_feedback
    WHERE {IN_SPAN} AND NOT is_good
"""


class _CallOutcome(msgspec.Struct):
    error: Error | None = None
    decisions: list[Decision] = []


def detect_next_batch() -> bool:
    has_more_misses = _record_search_misses()
    return consume_batch("bad cases", ["audit_call", "execution_feedback"], _detect_cases) or has_more_misses


def _detect_cases(span: Span) -> None:
    record_observations([*_detect_errors(span), *_detect_tool_switches(span), *_detect_negative_feedback(span)])


def _detect_errors(span: Span) -> Iterator[CaseObservation]:
    for code, tool, body, *occurrence_fields in fetch_rows(_ERRORS, span):
        outcome = msgspec.json.decode(body or "{}", type=_CallOutcome)
        if code in Origin.values:
            field = outcome.error.fields[0].field if outcome.error and outcome.error.fields else ""
            yield CaseObservation(code, tool, escape_unstorable(re.split(r"[.\[]", field)[0][:64]), *occurrence_fields)
        if any(decision.reason is ReasonCode.REPEATED_FAILURES for decision in outcome.decisions):
            yield CaseObservation(Origin.LOOP, tool, "", *occurrence_fields)


def _detect_tool_switches(span: Span) -> Iterator[CaseObservation]:
    if not (called_tools := [tool for (tool,) in fetch_rows(_IN_CONVERSATIONS, span)]):
        return
    similarity_index = get_similarity_index(ALL_PERMISSIONS)
    similar_tools = {
        name: similar_names
        for name in called_tools
        if (tool := similarity_index.tools.get(name))
        and (similar_names := {other.name for other in similarity_index.find_neighbors(tool)} - set(tool.prerequisites))
    }
    for previous_tool, next_tool, *occurrence_fields in (
        fetch_rows(_SWITCHES, {**span, "tools": list(similar_tools)}) if similar_tools else ()
    ):
        if previous_tool in similar_tools[next_tool]:
            yield CaseObservation(Origin.SWITCH, previous_tool, next_tool, *occurrence_fields)


def _detect_negative_feedback(span: Span) -> Iterator[CaseObservation]:
    for author, tool, at, agent, *rest in fetch_rows(_NEGATIVE_FEEDBACK, span):
        origin = Origin.FLAG if author else Origin.FEEDBACK if rest[2] else Origin.CONVERSATION
        yield CaseObservation(origin, tool, "" if tool else agent, at, agent, *rest)


@transaction.atomic
def _record_search_misses() -> bool:
    """Record one batch of search misses, and return whether more may remain.

    Picks have a single writer, so their ids commit in order.
    """
    if not acquire_transaction_lock("misses"):
        return False
    picks = list(Pick.objects.filter(pk__gt=get_position("misses")).select_related("search").order_by("pk")[:2000])
    record_observations(
        CaseObservation(Origin.MISS, pick.tool, "", s.at, s.agent, s.subject, s.conversation, pick.call_id, s.query)
        for pick in picks
        if (pick.rank is None or pick.rank > MAX_HIT_RANK) and (s := pick.search)
    )
    if picks:
        Position.objects.update_or_create(follower="misses", defaults={"txid": picks[-1].pk})
    return len(picks) == 2000
