"""Groups observations into bad cases by origin, tool and detail."""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from django.db import transaction
from django.utils import timezone

from audit.consumers import acquire_transaction_lock
from audit.models import Alert
from registry.models import Tool
from toolhub.quality.models import Case, Occurrence, Origin

MAX_OCCURRENCES_PER_CASE = 20
# A model can invent unlimited names. Above this number of open cases per origin, new observations share a case.
MAX_OPEN_CASES_PER_ORIGIN = 500
# One case groups all reports about a tool, so a new report reopens it even if it was dismissed.
REPORTED_ORIGINS = (Origin.FLAG, Origin.FEEDBACK, Origin.CONVERSATION)
_WEIGHTS = {
    **dict.fromkeys(Origin, 1),
    **dict.fromkeys((Origin.UNGROUNDED, Origin.LOOP, Origin.CONVERSATION), 3),
    **dict.fromkeys((Origin.FEEDBACK, Origin.FLAG, Origin.REJECTED, Origin.ANOMALY), 5),
    Origin.OUTCOME_UNKNOWN: 10,
}


class CaseObservation(NamedTuple):
    origin: str
    tool: str
    detail: str
    at: datetime
    agent: str = ""
    subject: str = ""
    conversation: str = ""
    call_id: Any = None
    words: str = ""
    alert_id: int | None = None


def record_alert(alert: Alert) -> None:
    if alert.detail is not None:
        tool, agent = (alert.target, "") if alert.target_kind == "tool" else ("", alert.target)
        detail = f"{agent} {alert.kind}".strip()
        record_observations([CaseObservation(Origin.ANOMALY, tool, detail, timezone.now(), agent, alert_id=alert.pk)])


@transaction.atomic
def record_observations(observations: Iterable[CaseObservation]) -> None:
    groups = defaultdict(list)
    for observation in observations:
        groups[observation[:3]].append(observation)
    if groups:
        acquire_transaction_lock("cases", wait=True)
    for (origin, tool, detail), group in groups.items():
        _add_observations(
            _get_or_create_case(origin, tool, detail, group[0].at),
            sorted(group, key=lambda observation: observation.at),
        )


def _get_or_create_case(origin: str, tool: str, detail: str, at: datetime) -> Case:
    cases = Case.objects.select_for_update().filter(origin=origin)
    if not (case := cases.filter(tool=tool, detail=detail).first()):
        if Case.objects.filter(origin=origin, state=Case.State.OPEN).count() >= MAX_OPEN_CASES_PER_ORIGIN:
            tool, detail = "" if origin == Origin.UNKNOWN_TOOL else tool, ""
        case = cases.get_or_create(origin=origin, tool=tool, detail=detail, defaults={"first_at": at, "last_at": at})[0]
    return case


def _add_observations(case: Case, observations: list[CaseObservation]) -> None:
    case.count += len(observations)
    case.first_at, case.last_at = min(case.first_at, observations[0].at), max(case.last_at, observations[-1].at)
    has_recurred = case.state == Case.State.FIXED and case.fixed_at and case.last_at > case.fixed_at
    if has_recurred or (case.state != Case.State.OPEN and case.origin in REPORTED_ORIGINS):
        case.state, case.reopened = Case.State.OPEN, case.reopened + 1
    tool = Tool.objects.filter(name=case.tool).only("risk", "side_effect").first()
    risk_multiplier = 1 if tool is None else 3 if tool.risk == "high" else 2 if tool.side_effect == "write" else 1
    case.harm = _WEIGHTS[Origin(case.origin)] * risk_multiplier * (1 + math.log10(case.count))
    case.save()
    Occurrence.objects.bulk_create(
        Occurrence(case=case, **dict(zip(CaseObservation._fields[3:], observation[3:], strict=True)))
        for observation in observations[-MAX_OCCURRENCES_PER_CASE:]
    )
    excess_occurrences = case.occurrences.exclude(pk=case.answered_id or 0).values("pk")[MAX_OCCURRENCES_PER_CASE:]
    Occurrence.objects.filter(pk__in=excess_occurrences).delete()
