"""Builds the timeline of a call from its audit record."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit.models import CallEvent
from audit.records import INTERNAL_ENTRY_POINTS, RULE_ENTRY_POINTS, STEP, Decision
from audit.tags import translate_by, translate_detail
from toolhub.calls.export import get_displayable_input
from toolhub.common.permissions import Permissions
from toolhub.execution.models import CallEntry
from toolhub.upstreams.outcomes import format_status_suffix

_DECISIONS = {
    "allowed": (gettext_lazy("Allowed by {by}"), "verified_user", "good"),
    "refused": (gettext_lazy("Refused: {by}"), "block", "bad"),
    "held": (gettext_lazy("Held for approval: {by}"), "front_hand", "wait"),
    "replayed": (gettext_lazy("Recognised as a retry, so nothing ran"), "replay", ""),
    "withheld": (gettext_lazy("Result withheld by {by}"), "visibility_off", "bad"),
    "unclear": (gettext_lazy("Not known: {by}"), "help", "wait"),
    "fell back": (gettext_lazy("Fell back to {by}"), "alt_route", "wait"),
}
_MONITORED_DECISIONS = {
    "refused": (gettext_lazy("Would have been refused: {by}"), "visibility", "wait"),
    "held": (gettext_lazy("Would have been held for approval: {by}"), "visibility", "wait"),
}
_EVENT_TONES = {"approved": "good", "happened": "good", "rejected": "bad", "expired": "bad", "cancelled": "bad"}


class TimelineStep(NamedTuple):
    title: str
    icon: str
    tone: str = ""
    at: datetime | None = None
    note: str = ""
    code: str = ""
    # Pairs of a label and a value, rendered as blocks.
    blocks: tuple[tuple[str, Any], ...] = ()
    call_id: object = None


def build_timeline(entry: CallEntry, permissions: Permissions) -> list[TimelineStep]:
    events = entry.list_events()
    ended_at = entry.at + timedelta(milliseconds=entry.duration_ms)
    later_events = [event for event in events if "stage" not in event.detail]
    children = list(
        CallEntry.filter_permitted(permissions).filter(parent_id=entry.pk).defer("body").order_by("id")[:50]
    )
    return [
        *_build_request_steps(entry),
        *(_build_child_step(child) for child in children if child.door in RULE_ENTRY_POINTS),
        *(
            build_decision_step(decision, entry.replay_of)
            for decision in entry.payload.decisions
            if not decision.after_upstream
        ),
        *(_build_event_step(event) for event in events if event not in later_events),
        *_build_attempt_steps(entry),
        *(_build_child_step(child) for child in children if child.door == "fallback"),
        *(build_decision_step(decision) for decision in entry.payload.decisions if decision.after_upstream),
        _build_result_step(entry, ended_at),
        *map(_build_event_step, later_events),
        *(_build_child_step(child) for child in children if child.door not in INTERNAL_ENTRY_POINTS),
    ]


def _build_request_steps(entry: CallEntry) -> Iterator[TimelineStep]:
    payload = entry.payload
    arguments_sent = get_displayable_input(entry) if payload.arguments_sent is None else payload.arguments_sent
    blocks = [(_("The user said"), payload.request or None), (_("Arguments as sent"), arguments_sent)]
    note = (
        _("What it sent is kept encrypted, because it may hold secrets.")
        if payload.encrypted_input and arguments_sent is None
        else ""
    )
    caller_label = (
        _("{person}, as {agent},").format(person=payload.tried_by, agent=entry.agent)
        if payload.tried_by
        else entry.agent
    )
    title = _("{who} called it through {door}").format(who=caller_label, door=entry.entry_point_label)
    yield TimelineStep(
        title, "call_made", at=entry.at, note=note, blocks=_filter_blocks(blocks), call_id=entry.parent_id
    )
    if payload.arguments is not None and (payload.repairs or payload.arguments != (arguments_sent or {})):
        title = _("Arguments repaired") if payload.repairs else _("Defaults filled in")
        yield TimelineStep(
            title, "build", note="; ".join(payload.repairs), blocks=((_("Arguments as run"), payload.arguments),)
        )


def build_decision_step(decision: Decision, replay_of: object = None) -> TimelineStep:
    title, icon, tone = (_DECISIONS if decision.enforced else _MONITORED_DECISIONS)[decision.outcome]
    call_id = replay_of if decision.outcome == "replayed" else None
    return TimelineStep(
        title.format(by=translate_by(decision)),
        icon,
        tone,
        note=translate_detail(decision),
        code=decision.rule,
        call_id=call_id,
    )


def _build_child_step(child: CallEntry) -> TimelineStep:
    titles = {"lookup": _("Looked up {tool} for a rule"), "fallback": _("Tried {tool} instead")}
    titles["preview"] = _("Asked {tool} for the impact")
    titles[STEP] = _("Called {tool} as a step")
    title = titles.get(child.door, _("Repeated on purpose")).format(tool=child.tool)
    outcome = child.settlement_label or child.get_error_code_display() or child.get_status_display()
    return TimelineStep(title, "subdirectory_arrow_right", at=child.at, note=outcome, call_id=child.pk)


def _build_event_step(event: CallEvent) -> TimelineStep:
    icon = "schedule" if event.via == "system" else "person"
    return TimelineStep(str(event), icon, _EVENT_TONES.get(event.kind, ""), event.at, event.comment)


def _build_attempt_steps(entry: CallEntry) -> Iterator[TimelineStep]:
    if entry.cached:
        yield TimelineStep(_("Answered from the cache"), "bolt")
    for number, attempt in enumerate(entry.payload.attempts, 1):
        title = _("Sent to {source}") if number == 1 else _("Sent to {source} again (try {number})")
        note = attempt.error or _("Answered after {ms:.0f} ms").format(ms=attempt.ms) + format_status_suffix(
            attempt.status
        )
        tone = "good" if not attempt.error and (attempt.status or 200) < 300 else "bad"
        yield TimelineStep(title.format(source=entry.source, number=number), "send", tone, attempt.at, note)


def _build_result_step(entry: CallEntry, at: datetime) -> TimelineStep:
    payload = entry.payload
    blocks = _filter_blocks(
        [
            (_("Text for the model"), payload.content or None),
            (_("Result"), payload.data),
            (_("Headers of the service's reply"), (payload.upstream and payload.upstream.headers) or None),
            (_("What the service sent, which the agent did not get in full"), payload.withheld_data),
        ]
    )
    if entry.status == "pending":
        return TimelineStep(
            entry.get_stage_display() or _("Told that the first call is pending"),
            "hourglass_top",
            "wait",
            blocks=blocks,
        )
    if entry.settlement:
        return TimelineStep(
            _("The outcome was unknown at first"), "help", "wait", at, entry.settlement_label, blocks=blocks
        )
    title = entry.get_error_code_display() or entry.get_status_display()
    return TimelineStep(
        title, *(("cancel", "bad") if entry.error_code else ("check_circle", "good")), at, blocks=blocks
    )


def _filter_blocks(blocks: list[tuple[str, Any]]) -> tuple[tuple[str, Any], ...]:
    return tuple((label, value) for label, value in blocks if value is not None)
