"""Stores feedback. The bad-case queue and the rollouts read it later."""

from django.db import transaction

from approvals.decisions import clean_comment
from audit.records import CallMetadata
from toolhub.execution.domain.requests import Caller
from toolhub.execution.models import CallEntry, Feedback


@transaction.atomic
def rate_call(call: CallMetadata | CallEntry, *, is_good: bool, comment: str, by: str = "") -> None:
    """Store one rating per call and author (`by`), so that a resent request counts once."""
    existing = Feedback.objects.filter(call_id=call.id, by=by)
    if not existing.filter(is_good=is_good).update(comment=clean_comment(comment)):
        existing.delete()
        call_fields = {name: getattr(call, name) for name in ("agent", "subject", "conversation", "tool", "version")}
        Feedback.objects.create(call_id=call.id, is_good=is_good, comment=clean_comment(comment), by=by, **call_fields)


def rate_conversation(caller: Caller, *, is_good: bool, comment: str) -> None:
    conversation_fields = {
        "agent": caller.agent.spec.name,
        "subject": caller.subject,
        "conversation": caller.conversation,
    }
    rating_fields = {"call_id": None, "is_good": is_good, "comment": clean_comment(comment)}
    if not Feedback.objects.filter(**conversation_fields, **rating_fields).exists():
        Feedback.objects.create(**conversation_fields, **rating_fields)
