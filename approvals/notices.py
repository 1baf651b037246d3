"""Sends notifications and reminders for pending approval requests, and escalates them."""

import re
from datetime import datetime, timedelta
from functools import partial

from django.conf import settings
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from approvals.decisions import record_event
from approvals.eligibility import fetch_access_reset_times, get_denial_reason
from approvals.models import ApprovalRequest, ApprovalState
from approvals.specs import END_USER
from toolhub.access.models import User
from toolhub.common.actors import SYSTEM
from toolhub.common.isolation import isolate_failure
from toolhub.notifications.deliveries import enqueue_notice
from toolhub.notifications.specs import Notice

# Any other text from the model could contain a link, a mention or an instruction.
_SAFE_VALUE_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,40}|-?[0-9]{1,20}\.[0-9]{1,20}")
_RETRY_DELAY = timedelta(minutes=1)


@transaction.atomic
def send_due_notices() -> None:
    now = timezone.now()
    due = ApprovalRequest.objects.filter(state=ApprovalState.PENDING, notify_at__lte=now, expires_at__gt=now)
    for request in due.select_for_update(skip_locked=True)[:100]:
        is_queued = False
        with isolate_failure(f"Notice for approval request {request.pk}"), transaction.atomic():
            _queue_notice(request, now)
            is_queued = True
        if not is_queued:
            # Otherwise failing requests would fill every batch.
            ApprovalRequest.objects.filter(pk=request.pk).update(notify_at=now + _RETRY_DELAY)


def _queue_notice(request: ApprovalRequest, now: datetime) -> None:
    stage, event = request.stages[request.stage_index], "reminder" if request.notified_at else "requested"
    request.notified_at, request.notify_at = now, now + timedelta(seconds=request.remind_every_s)
    if stage.escalate_to and not request.escalated_to:
        escalate_at = request.stage_since + timedelta(seconds=stage.escalate_after_s)
        if now < escalate_at:
            request.notify_at = min(request.notify_at, escalate_at)
        else:
            event, request.escalated_to = "escalated", stage.escalate_to
            request.groups = sorted({*request.groups, stage.escalate_to})
            record_event(request, SYSTEM, "escalated")
    request.save()
    enqueue_notice(
        _build_notice(request, event),
        topic="approvals",
        groups=request.approver_groups,
        addresses=partial(_list_approver_emails, request),
        about=str(request.pk),
    )


def _build_notice(request: ApprovalRequest, event: str) -> Notice:
    titles = {
        "requested": _("Approval needed: {summary}"),
        "reminder": _("Still waiting for approval: {summary}"),
        "escalated": _("Escalated, and waiting for approval: {summary}"),
    }
    summary = "".join(
        "…" if by_model and not _SAFE_VALUE_PATTERN.fullmatch(text) else text
        for text, by_model in request.summary_parts
    )
    text = _("{agent} wants to call {tool}. It waits for {groups}, and expires at {time} UTC.")
    if request.repeat_warning:
        text = "{warning} " + text
    fields = ("id", "agent", "tool", "subject", "waiting_for", "expires_at", "earlier_write")
    return Notice(
        type=f"approval.{event}",
        title=titles[event].format(summary=summary or request.tool),
        text=text.format(
            warning=request.repeat_warning,
            agent=request.agent,
            tool=request.tool,
            groups=_("the end user") if request.waiting_for == END_USER else _(" or ").join(request.approver_groups),
            time=f"{request.expires_at:%Y-%m-%d %H:%M}",
        ),
        link=settings.TOOLHUB_URL + request.get_absolute_url(),
        data={name: getattr(request, name) for name in fields},
    )


def _list_approver_emails(request: ApprovalRequest) -> list[str]:
    candidates = User.objects.filter(is_active=True)
    if request.waiting_for != END_USER:
        candidates = candidates.filter(groups__name__in=request.approver_groups).distinct()
    users = [user for user in candidates if user.email]
    reset_times = fetch_access_reset_times(users)
    return [user.email for user in users if not get_denial_reason(user, request, reset_times[user.name])]
