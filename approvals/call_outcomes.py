"""Computes the outcome of a call whose approval request was approved."""

from collections.abc import Iterable
from typing import NamedTuple
from uuid import UUID

import msgspec
from django.db import models
from django.utils.translation import gettext_lazy as _

from approvals.models import ApprovalRequest, ApprovalState
from audit.models import UPSTREAM_FAILURES, Call, CallPayload, ErrorCode
from audit.records import Payload
from audit.settlements import fetch_settlements
from registry.specs import WORKFLOWS


class CallState(models.TextChoices):
    PENDING = "pending", _("Approved, not finished")
    SUCCEEDED = "succeeded", _("Approved and carried out")
    FAILED = "failed", _("Approved, but it failed")
    NOT_RUN = "not_run", _("Approved, but it did not run")
    UNKNOWN = "outcome_unknown", _("Approved, outcome unknown")
    HAPPENED = "happened", _("Approved, and settled: it happened")
    DID_NOT_HAPPEN = "did_not_happen", _("Approved, and settled: it did not happen")
    RUN_AGAIN = "run_again", _("Approved, and settled: run again")


_TONES = {
    CallState.PENDING: "info",
    CallState.SUCCEEDED: "good",
    CallState.HAPPENED: "good",
    CallState.RUN_AGAIN: "wait",
}


class CallOutcome(NamedTuple):
    state: CallState
    error_code: str | None = None
    # The reason that Toolhub did not send the call. It never holds an upstream response, because a reviewer may lack
    # permission to view it.
    message: str = ""

    @property
    def tone(self) -> str:
        return _TONES.get(self.state, "bad")


def attach_call_outcomes(requests: Iterable[ApprovalRequest]) -> None:
    """Set `call_outcome` on the approved `requests`, with at most three queries."""
    approved = [request for request in requests if request.state == ApprovalState.APPROVED]
    calls = Call.objects.in_bulk([request.pk for request in approved])
    settlements = fetch_settlements(calls.values())
    payloads = CallPayload.objects.filter(pk__in=[pk for pk, call in calls.items() if _is_rejected(call)])
    messages = {payload.pk: msgspec.convert(payload.body, Payload).content for payload in payloads}
    for request in approved:
        call = calls.get(request.pk)
        request.call_outcome = (
            CallOutcome(_get_state(call, settlements), call.error_code or None, messages.get(call.pk, ""))
            if call
            else CallOutcome(CallState.PENDING)
        )


def _get_state(call: Call, settlements: dict[UUID, str]) -> CallState:
    if call.error_code == ErrorCode.OUTCOME_UNKNOWN:
        return CallState(settlements.get(call.pk, CallState.UNKNOWN))
    if not call.error_code:
        return CallState.SUCCEEDED
    return CallState.NOT_RUN if _is_rejected(call) else CallState.FAILED


def _is_rejected(call: Call) -> bool:
    # A workflow call has no attempts, even if its steps ran.
    return call.error_code not in ("", *UPSTREAM_FAILURES) and not call.attempts and call.source != WORKFLOWS
