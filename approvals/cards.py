"""Builds the data that a reviewer sees with an approval request."""

from collections.abc import Iterable
from datetime import timedelta
from functools import cache
from typing import NamedTuple

from django.db.models import Count
from django.utils import timezone
from django_stubs_ext import StrOrPromise

from approvals.call_outcomes import attach_call_outcomes
from approvals.eligibility import fetch_access_reset_times, find_blocked_ids, get_denial_reason
from approvals.held_content import load_held_content
from approvals.models import ApprovalRequest, ApprovalState
from audit.models import UPSTREAM_FAILURES, Call
from audit.records import INTERNAL_ENTRY_POINTS
from audit.settlements import SETTLEMENT_LABELS, fetch_settlements
from toolhub.access.models import User
from toolhub.common.ids import compute_min_id
from toolhub.common.placeholders import contains_mask, find_tokens

MAX_EARLIER_CALLS = 5
_MAX_STATISTICS_CALLS = 1000


class AgentStatistics(NamedTuple):
    calls: int
    stopped: int
    approved: int
    rejected: int


class RequestStatus(NamedTuple):
    """The part of an `ApprovalCard` that can change while the page is open."""

    request: ApprovalRequest
    # The reason that the viewer may not vote on this pending request, or "".
    denial_reason: str
    # True if too few eligible users remain to approve the request.
    is_blocked: bool

    @property
    def is_open(self) -> bool:
        return self.request.state == ApprovalState.PENDING and not self.denial_reason


class ApprovalCard(NamedTuple):
    status: RequestStatus
    # Pairs of a call and its settlement label, or None if it has no settlement.
    earlier: list[tuple[Call, StrOrPromise | None]]
    record: AgentStatistics
    can_reveal: bool


def build_statuses(user: User, requests: Iterable[ApprovalRequest]) -> list[RequestStatus]:
    requests = load_held_content(requests)
    attach_call_outcomes(requests)
    blocked_ids, reset_at = find_blocked_ids(requests), fetch_access_reset_times([user])[user.name]
    return [
        RequestStatus(
            request,
            get_denial_reason(user, request, reset_at) if request.state == ApprovalState.PENDING else "",
            request.pk in blocked_ids,
        )
        for request in requests
    ]


def build_cards(user: User, requests: Iterable[ApprovalRequest]) -> list[ApprovalCard]:
    get_statistics = cache(_fetch_agent_statistics)
    return [
        ApprovalCard(
            status,
            _fetch_earlier_calls(status.request),
            get_statistics(status.request.agent),
            _can_reveal(user, status.request),
        )
        for status in build_statuses(user, requests)
    ]


def _can_reveal(user: User, request: ApprovalRequest) -> bool:
    is_permitted = user.effective_permissions.has_permission("reveal", source=request.source, tool=request.tool)
    return is_permitted and bool(find_tokens(request.arguments) or contains_mask(request.arguments))


def _fetch_earlier_calls(request: ApprovalRequest) -> list[tuple[Call, StrOrPromise | None]]:
    if not (request.conversation or request.subject):
        return []
    calls = Call.objects.filter(
        agent=request.agent,
        subject=request.subject,
        subject_origin=request.subject_origin,
        conversation=request.conversation,
    )
    window = timedelta(days=30) if request.conversation else timedelta(minutes=30)
    calls = calls.filter(id__gte=compute_min_id(request.at - window), id__lt=request.pk).exclude(
        door__in=INTERNAL_ENTRY_POINTS
    )
    latest = list(calls.order_by("-id")[:MAX_EARLIER_CALLS])
    settlements = fetch_settlements(latest)
    return [(call, SETTLEMENT_LABELS.get(settlements.get(call.pk, ""))) for call in reversed(latest)]


def _fetch_agent_statistics(agent: str) -> AgentStatistics:
    """Count the calls of `agent` in the last day, and its approval requests in the last 30 days."""
    now = timezone.now()
    calls = Call.objects.filter(agent=agent, id__gte=compute_min_id(now - timedelta(days=1))).exclude(
        door__in=INTERNAL_ENTRY_POINTS
    )
    codes = list(calls.order_by("-id").values_list("error_code", flat=True)[:_MAX_STATISTICS_CALLS])
    requests = ApprovalRequest.objects.filter(agent=agent, id__gte=compute_min_id(now - timedelta(days=30)))
    states = dict(requests.values_list("state").annotate(Count("id")))
    rejected_call_count = sum(code not in ("", *UPSTREAM_FAILURES) for code in codes)
    return AgentStatistics(
        len(codes), rejected_call_count, states.get(ApprovalState.APPROVED, 0), states.get(ApprovalState.REJECTED, 0)
    )
