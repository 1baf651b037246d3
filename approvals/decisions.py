"""Records votes on held calls. A row lock on the request serializes votes, expiry and cancellation."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol
from uuid import UUID

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from approvals.eligibility import (
    build_eligibility_filter,
    fetch_access_reset_times,
    find_barred_inviter,
    find_blocked_ids,
    get_denial_reason,
)
from approvals.models import ApprovalRequest, ApprovalState
from approvals.proof import compute_request_mac
from approvals.specs import END_USER
from audit.models import CallEvent
from toolhub.access.models import User
from toolhub.common.actors import SYSTEM, Actor
from toolhub.common.errors import Conflict, Forbidden, Invalid, NotFound, Problem
from toolhub.common.isolation import isolate_failure
from toolhub.common.strict_json import escape_unstorable
from toolhub.notifications.deliveries import delete_pending_deliveries

MAX_COMMENT_LENGTH = 2000


class RequestClosedListener(Protocol):
    def __call__(self, request: ApprovalRequest, /) -> None:
        """Called in the transaction that closes a request."""


listeners: list[RequestClosedListener] = []


def select_visible_requests(user: User) -> QuerySet[ApprovalRequest]:
    """Select the requests that `user` may view. They contain call arguments, so only approvers and users with
    `see_payloads` may view them.
    """
    is_approver = Q(groups__overlap=list(user.group_names - {END_USER})) | (
        Q(groups__contains=[END_USER]) & user.build_subject_filter()
    )
    return ApprovalRequest.objects.filter(is_approver | user.effective_permissions.build_filter("see_payloads"))


def select_queued_requests(user: User) -> QuerySet[ApprovalRequest]:
    """Select the requests that `user` can vote on now, oldest first."""
    return ApprovalRequest.objects.filter(
        build_eligibility_filter(user), state=ApprovalState.PENDING, expires_at__gt=timezone.now()
    ).order_by("id")


class Vote(NamedTuple):
    call_id: UUID
    approve: bool
    comment: str = ""
    # The stage that was displayed to the voter. None means the request's current stage.
    stage_index: int | None = None


def record_vote(*, actor: Actor, user: User, vote: Vote) -> ApprovalRequest:
    with _lock_pending_request(select_visible_requests(user), vote.call_id) as request:
        if reason := get_denial_reason(user, request, fetch_access_reset_times([user])[user.name]):
            raise Forbidden(reason)
        if vote.stage_index not in (None, request.stage_index):
            raise Conflict(_("This request has moved on to another stage."))
        inviter = find_barred_inviter(user, request)
        _apply_vote(request, actor, approve=vote.approve, comment=vote.comment, inviter=inviter)
    return request


class VoteResult(NamedTuple):
    id: str
    request: ApprovalRequest | None
    # Empty if the vote was counted.
    refusal: str


def record_votes(*, actor: Actor, user: User, votes: Iterable[Vote]) -> list[VoteResult]:
    """Record each vote in its own transaction, so that a concurrently closed request does not roll back the others."""
    outcomes = []
    for call_id, vote in {vote.call_id: vote for vote in votes}.items():
        try:
            outcomes.append(VoteResult(str(call_id), record_vote(actor=actor, user=user, vote=vote), ""))
        except (NotFound, Forbidden, Conflict, Invalid) as error:
            outcomes.append(
                VoteResult(str(call_id), select_visible_requests(user).filter(pk=call_id).first(), str(error))
            )
    return outcomes


def cancel_blocked_request(*, actor: Actor, user: User, call_id: UUID) -> None:
    """Cancel a request that nobody can approve, so that its agent can resend the call without waiting for expiry."""
    with _lock_pending_request(select_visible_requests(user), call_id) as request:
        if not (user.may_configure and find_blocked_ids([request])):
            raise Forbidden(_("Only an admin can cancel a request, and only one that nobody can approve."))
        cancel_request(actor=actor, call_id=call_id)


def record_confirmation(*, actor: Actor, call_id: UUID | str, approve: bool, comment: str = "") -> bool:
    """Record the end user's vote, forwarded by the host application. Return True if it closed the request."""
    with _lock_pending_request(ApprovalRequest.objects.all(), call_id) as request:
        if request.waiting_for != END_USER:
            raise Conflict(_("This call does not wait for the end user's confirmation."))
        _apply_vote(request, actor, approve=approve, comment=comment)
    return request.state != ApprovalState.PENDING


def expire_overdue_requests() -> None:
    with transaction.atomic():
        overdue = ApprovalRequest.objects.filter(state=ApprovalState.PENDING, expires_at__lte=timezone.now())
        for request in overdue.select_for_update(skip_locked=True)[:1000]:
            with isolate_failure(f"Expiry of approval request {request.pk}"), transaction.atomic():
                record_event(request, SYSTEM, ApprovalState.EXPIRED)
                _close_request(request, ApprovalState.EXPIRED)


def cancel_request(*, actor: Actor, call_id: UUID | str, comment: str = "") -> bool:
    """Cancel the request of `call_id`. Return False if there is no pending request."""
    with transaction.atomic():
        request = ApprovalRequest.objects.select_for_update().filter(pk=call_id, state=ApprovalState.PENDING).first()
        if request:
            record_event(request, actor, ApprovalState.CANCELLED, comment)
            _close_request(request, ApprovalState.CANCELLED, comment)
        return request is not None


def clean_comment(comment: str) -> str:
    if len(comment) > MAX_COMMENT_LENGTH:
        message = _("is too long: the most is {limit} characters.").format(limit=MAX_COMMENT_LENGTH)
        raise Invalid(Problem(("comment",), message))
    return escape_unstorable(comment.strip())


@contextmanager
def _lock_pending_request(queryset: QuerySet[ApprovalRequest], call_id: UUID | str) -> Iterator[ApprovalRequest]:
    with transaction.atomic():
        request = queryset.select_for_update().filter(pk=call_id).first()
        if request is None:
            raise NotFound(_("There is no such approval request."))
        if request.state != ApprovalState.PENDING:
            raise Conflict(_("This request is closed: {state}.").format(state=request.get_state_display().lower()))
        if request.expires_at <= timezone.now():
            raise Conflict(_("This request has expired."))
        yield request


def _apply_vote(request: ApprovalRequest, actor: Actor, *, approve: bool, comment: str, inviter: str = "") -> None:
    comment = clean_comment(comment)
    if is_end_user_vote := request.waiting_for == END_USER:
        request.users_comment = comment
    detail = {"link_issued_by": inviter} if inviter else {}
    record_event(
        request,
        actor,
        ApprovalState.APPROVED if approve else ApprovalState.REJECTED,
        "" if is_end_user_vote else comment,
        **detail,
    )
    if not approve:
        _close_request(request, ApprovalState.REJECTED, comment)
        return
    request.voters.append(actor.name)
    stages = request.stages
    if len(request.voters) >= sum(stage.quorum for stage in stages[: request.stage_index + 1]):
        request.stage_index += 1
        request.stage_since = request.notify_at = timezone.now()
        request.escalated_to, request.notified_at = "", None
    if request.stage_index == len(stages):
        _close_request(request, ApprovalState.APPROVED, comment)
    else:
        request.waiting_for = stages[request.stage_index].by
        request.save()


def fetch_call_events(call_id: UUID) -> list[CallEvent]:
    events = list(CallEvent.objects.filter(call_id=call_id))
    for event in events:
        if event.kind in (ApprovalState.APPROVED, ApprovalState.REJECTED) and event.detail["stage"] == END_USER:
            comments = ApprovalRequest.objects.filter(pk=call_id).values_list("users_comment", flat=True)
            event.comment = comments.first() or ""
    return events


def record_event(request: ApprovalRequest, actor: Actor, kind: str, comment: str = "", **detail: str) -> None:
    escalation = {"group": request.escalated_to} if request.escalated_to else {}
    CallEvent.objects.create(
        call_id=request.pk,
        kind=kind,
        actor=actor.name,
        via=actor.via,
        comment=comment,
        detail={"stage": request.waiting_for} | escalation | detail,
    )


def _close_request(request: ApprovalRequest, state: ApprovalState, comment: str = "") -> None:
    request.state, request.decided_at, request.comment, request.waiting_for = state, timezone.now(), comment, ""
    request.stamp = compute_request_mac(request)
    request.save()
    delete_pending_deliveries(about=str(request.pk))
    for listener in listeners:
        listener(request)
