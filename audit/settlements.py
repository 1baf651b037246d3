"""Reads the manual settlements of writes with an unknown outcome. The calls' sealed records do not change."""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

from django.utils.translation import gettext_lazy as _

from audit.models import AbstractCall, CallEvent, ErrorCode
from audit.records import FALLBACK

SETTLEMENT_LABELS = {
    "happened": _("Settled: it happened"),
    "did_not_happen": _("Settled: it did not happen"),
    "run_again": _("Settled: run again"),
}
_REOPENED = "reopened"


def fetch_settlements(calls: Iterable[AbstractCall]) -> dict[UUID, str]:
    """Map the id of each settled call to a key of SETTLEMENT_LABELS. No query runs unless an outcome was unknown."""
    # A replay is settled with the call that it repeats, and a fallback with its parent.
    settled_ids: dict[UUID, Any] = {
        call.pk: call.replay_of or (call.parent_id if call.door == FALLBACK else call.pk)
        for call in calls
        if call.error_code == ErrorCode.OUTCOME_UNKNOWN
    }
    if not settled_ids:
        return {}
    events = CallEvent.objects.filter(call_id__in=settled_ids.values(), kind__in=[*SETTLEMENT_LABELS, _REOPENED])
    latest_kinds = dict(events.order_by("id").values_list("call_id", "kind"))
    return {
        pk: latest_kinds[settled_id]
        for pk, settled_id in settled_ids.items()
        if latest_kinds.get(settled_id, _REOPENED) != _REOPENED
    }
