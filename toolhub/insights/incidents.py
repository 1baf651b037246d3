"""Groups anomalies into alerts, one per incident, regardless of how many tools and agents are affected."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from django.db.models import Q, QuerySet

from audit.alerts import notify_listeners
from audit.models import CAUSES, Alert, Call
from toolhub.access.models import Agent
from toolhub.calls.filters import NO_TOOL
from toolhub.common.actors import SYSTEM
from toolhub.common.ids import compute_min_id
from toolhub.execution.services import kill_switches
from toolhub.insights.detector import INCIDENT_GAP_S

# Anomalies with the same cause belong to one incident if they occur within this interval.
_CORRELATION_WINDOW = timedelta(minutes=30)
_SAMPLE_SIZE = 5000
_AGENT_CAUSED_KINDS = (Alert.Kind.SPIKE, Alert.Kind.REFUSALS)
# Timeouts also raise latency, and a spike causes rejections.
_SYMPTOM_OF = {Alert.Kind.LATENCY: Alert.Kind.FAILURES, Alert.Kind.REFUSALS: Alert.Kind.SPIKE}
# A spike causes failures, and failures cause retries. Each gets its own alert once the other is acknowledged.
_CORRELATED_KINDS = {
    Alert.Kind.SPIKE: Alert.Kind.FAILURES,
    Alert.Kind.FAILURES: Alert.Kind.SPIKE,
    Alert.Kind.LATENCY: Alert.Kind.SPIKE,
}
_CODES = {Alert.Kind.FAILURES: CAUSES["failures"], Alert.Kind.REFUSALS: CAUSES["refusals"] + CAUSES["mistakes"]}


class Anomaly(NamedTuple):
    kind: Alert.Kind
    level: str
    name: str
    since: float
    until: float
    observed: float
    expected: float
    # Whether the detector classifies it as a new incident. None if the detector does not track incidents.
    is_new: bool | None


def report_anomalies(anomalies: list[Anomaly]) -> None:
    for anomaly in sorted(anomalies, key=_get_sort_key):
        at = datetime.fromtimestamp(anomaly.until, UTC)
        candidates = Alert.objects.filter(
            Q(last_at__gt=at - timedelta(seconds=INCIDENT_GAP_S)) | Q(muted_until__gt=at), kind=anomaly.kind
        )
        candidates |= Alert.objects.filter(kind=_SYMPTOM_OF.get(anomaly.kind, ""), last_at__gt=at - _CORRELATION_WINDOW)
        candidates |= Alert.objects.filter(
            kind=_CORRELATED_KINDS.get(anomaly.kind, ""), last_at__gt=at - _CORRELATION_WINDOW, acknowledged_at=None
        ).exclude(muted_until__gt=at)
        matching_alerts = [
            alert for alert in candidates.order_by("-id") if anomaly.name in alert.detail[f"{anomaly.level}s"]
        ]
        if any(alert.is_muted for alert in matching_alerts):
            continue
        ongoing = next(
            (
                alert
                for alert in matching_alerts
                if at - alert.last_at <= _CORRELATION_WINDOW * 2 or anomaly.is_new is False
            ),
            None,
        )
        if ongoing and anomaly.kind == ongoing.kind:
            _extend_alert(ongoing, anomaly, at)
        elif ongoing:
            _merge_into_alert(ongoing, anomaly, _find_majority(_count_contributors(anomaly)[0]), at)
        elif anomaly.is_new is not False:
            _open_or_merge_alert(anomaly, candidates.filter(last_at__gt=at - _CORRELATION_WINDOW), at)


def _get_sort_key(anomaly: Anomaly) -> tuple[bool, bool, float]:
    """The first anomaly of an incident determines the alert's kind and target."""
    return anomaly.kind != Alert.Kind.FAILURES, anomaly.kind in _SYMPTOM_OF, -abs(anomaly.observed - anomaly.expected)


def _open_or_merge_alert(anomaly: Anomaly, recent: QuerySet[Alert], at: datetime) -> None:
    agents, sources = _count_contributors(anomaly)
    by_source = anomaly.kind in (Alert.Kind.FAILURES, Alert.Kind.LATENCY)
    cause = _find_majority(sources if by_source else agents)
    # When all traffic drops at the same time, no single agent is the cause.
    is_shared = cause or anomaly.kind == Alert.Kind.DROP
    alert = next(
        (a for a in recent if is_shared and (a.detail["cause"] == cause or anomaly.kind == Alert.Kind.DROP)), None
    )
    if alert is None:
        detail = {
            "observed": anomaly.observed,
            "expected": anomaly.expected,
            "cause": cause,
            "behind": agents.most_common(5),
            "tools": [],
            "agents": [],
        }
        alert = Alert(kind=anomaly.kind, target_kind=anomaly.level, target=anomaly.name, detail=detail)
        alert.first_at = datetime.fromtimestamp(anomaly.since, UTC)
    _merge_into_alert(alert, anomaly, cause, at)


def _merge_into_alert(alert: Alert, anomaly: Anomaly, cause: str, at: datetime) -> None:
    should_notify = alert.pk is None
    if anomaly.kind not in (alert.kind, *(others := alert.detail.get("also", ()))):
        alert.detail["also"] = [*others, anomaly.kind.value]
    if anomaly.kind in _AGENT_CAUSED_KINDS and cause and "response" not in alert.detail:
        _apply_anomaly_response(alert, cause)
        should_notify |= "response" in alert.detail
    _extend_alert(alert, anomaly, at)
    if should_notify:
        notify_listeners(alert)


def _extend_alert(alert: Alert, anomaly: Anomaly, at: datetime) -> None:
    involved = alert.detail[f"{anomaly.level}s"]
    if anomaly.name not in involved:
        involved.append(anomaly.name)
    is_worse = abs(anomaly.observed - anomaly.expected) > abs(alert.detail["observed"] - alert.detail["expected"])
    if is_worse and (anomaly.kind, anomaly.level, anomaly.name) == (alert.kind, alert.target_kind, alert.target):
        alert.detail |= {"observed": anomaly.observed, "expected": anomaly.expected}
    alert.last_at = at
    alert.save(update_fields=["detail", "last_at"] if alert.pk else None)


def _count_contributors(anomaly: Anomaly) -> tuple[Counter[str], Counter[str]]:
    """Count the affected calls by agent and by source. For a drop, use the same hour of the previous day."""
    since, until = (datetime.fromtimestamp(timestamp + 1, UTC) for timestamp in (anomaly.since - 1, anomaly.until))
    if anomaly.kind == Alert.Kind.DROP:
        since, until = since - timedelta(hours=25), until - timedelta(hours=24)
    calls = Call.objects.filter(id__gte=compute_min_id(since), id__lt=compute_min_id(until))
    calls = calls.filter(version=None) if anomaly.name == NO_TOOL else calls.filter(**{anomaly.level: anomaly.name})
    if anomaly.kind in _CODES:
        calls = calls.filter(error_code__in=_CODES[anomaly.kind])
    if anomaly.kind == Alert.Kind.LATENCY:
        calls = calls.filter(duration_ms__gt=2 * anomaly.expected)
    rows = list(calls.order_by("-id").values_list("agent", "source")[:_SAMPLE_SIZE])
    return Counter(agent for agent, _source in rows), Counter(source for _agent, source in rows)


def _find_majority(counts: Counter[str]) -> str:
    return next((name for name, count in counts.most_common(1) if count * 2 > counts.total()), "")


def _apply_anomaly_response(alert: Alert, agent_name: str) -> None:
    agent = Agent.objects.filter(name=agent_name).first()
    if agent and (response := agent.spec.on_anomaly) != "alert":
        scope: Literal["agent", "throttle"] = "agent" if response == "suspend" else "throttle"
        kill_switches.activate_kill_switch(
            actor=SYSTEM, spec=kill_switches.SwitchSpec(scope=scope, name=agent_name, reason=str(alert))
        )
        alert.detail |= {"response": response, "stopped": agent_name}
