"""Erases a subject from closed approval requests."""

from django.db.models import QuerySet

from approvals.models import ApprovalRequest, ApprovalState
from approvals.proof import ERASED_CONTENT, compute_request_mac, is_authentic, select_closed_requests
from approvals.specs import END_USER
from audit.models import CallEvent
from audit.redaction import ERASED_SUBJECT

_FIELDS = ("subject", "conversation", "summary", "barred", "eligible", "voters", "stamp", *ERASED_CONTENT)


def redact_requests(requests: QuerySet[ApprovalRequest], conversation_aliases: dict[str, str]) -> None:
    """Redact `requests`. Call this before redacting their events.

    The MAC of a tampered request is cleared, so that it still fails verification.
    """
    votes = CallEvent.objects.filter(call_id__in=requests.values("id"), kind=ApprovalState.APPROVED)
    end_users = set(votes.filter(detail__contains='"stage":"user"').values_list("call_id", "actor"))
    redacted = list(select_closed_requests().filter(id__in=requests.values("id")))
    for request in redacted:
        was_authentic = is_authentic(request)
        for name, blank in ERASED_CONTENT.items():
            setattr(request, name, blank)
        request.subject, request.conversation = ERASED_SUBJECT, conversation_aliases[request.conversation]
        request.summary, request.barred = request.tool, []
        request.eligible = [entry for entry in request.eligible if not entry.startswith(f"{END_USER}:")]
        request.voters = [ERASED_SUBJECT if (request.pk, name) in end_users else name for name in request.voters]
        request.stamp = compute_request_mac(request) if was_authentic else b""
    ApprovalRequest.objects.bulk_update(redacted, _FIELDS, batch_size=100)
