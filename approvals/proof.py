"""Computes and verifies the MAC of a closed request, so that changes to the data shown to a reviewer are detected."""

from collections.abc import Iterator, Sequence
from datetime import UTC
from typing import Any
from uuid import UUID

from django.db import DataError
from django.db.models import Exists, OuterRef, QuerySet, Subquery

from approvals.models import ApprovalRequest, ApprovalState
from audit.macs import MAC_BYTES, compute_row_mac
from audit.models import Call, CallEvent, CallPayload

# Stored MACs depend on the order of both tuples.
_METADATA_FIELDS = ("id", "agent", "subject", "tool", "version", "state", "voters", "stage_list")
_CONTENT_FIELDS = (
    *("summary", "summary_parts", "arguments", "request", "comment", "users_comment"),
    *("impacts", "totals", "reasons"),
)
# Included only if one is set, so that the MACs of requests that predate these columns still verify.
_OPTIONAL_METADATA_FIELDS = ("eligible", "destinations", "earlier_write")
# The content values after erasure. The summary becomes the tool's name.
ERASED_CONTENT: dict[str, Any] = dict(zip(_CONTENT_FIELDS[1:], ([], {}, "", "", "", [], {}, []), strict=True))


def compute_request_mac(request: ApprovalRequest, key: bytes = b"") -> bytes:
    """Return the MACs of the metadata and of the content, concatenated, so that the metadata is verifiable after
    erasure.
    """
    metadata = [getattr(request, name) for name in _METADATA_FIELDS] + [
        request.decided_at and request.decided_at.astimezone(UTC)
    ]
    if any(optional_metadata := [getattr(request, name) for name in _OPTIONAL_METADATA_FIELDS]):
        metadata += optional_metadata
    if request.subject_origin:
        metadata.append(request.subject_origin)
    content = [request.pk, *(getattr(request, name) for name in _CONTENT_FIELDS)]
    return b"".join(compute_row_mac("approval", request.at, values, key) for values in (metadata, content))


def find_tampered_requests() -> Iterator[str]:
    try:
        for request in select_closed_requests().iterator(500):
            if not is_authentic(request):
                yield f"changed or inserted: approval request {request.pk}"
    except (DataError, ValueError) as error:
        yield f"changed: an approval request that can no longer be read ({error})"
    yield from (f"removed: approval request {call_id}" for call_id in _find_deleted_request_ids())


def update_request_macs(trusted_keys: Sequence[bytes]) -> None:
    """Recompute the MACs with the current key. A tampered request keeps its MAC, so it still fails verification."""
    for request in select_closed_requests().iterator(500):
        if any(is_authentic(request, key) for key in trusted_keys):
            ApprovalRequest.objects.filter(pk=request.pk).update(stamp=compute_request_mac(request))


def select_closed_requests() -> QuerySet[Any]:
    requests = ApprovalRequest.objects.annotate(
        has_ended=Exists(Call.objects.filter(pk=OuterRef("pk"))),
        has_payload=Exists(CallPayload.objects.filter(pk=OuterRef("pk"))),
        call_conversation=Subquery(Call.objects.filter(pk=OuterRef("pk")).values("conversation")),
    )
    return requests.exclude(state=ApprovalState.PENDING, has_ended=False)


def _find_deleted_request_ids() -> Iterator[UUID]:
    """Return the ids of calls that have votes but no request. Retention deletes a request only with its call."""
    decisions = CallEvent.objects.filter(
        Exists(Call.objects.filter(pk=OuterRef("call_id"))),
        ~Exists(ApprovalRequest.objects.filter(pk=OuterRef("call_id"))),
        detail__startswith='{"stage"',
    )
    return decisions.order_by("call_id").values_list("call_id", flat=True).distinct().iterator(500)


def is_authentic(request: Any, key: bytes = b"") -> bool:
    """`request` must come from `select_closed_requests`."""
    # The request's MAC does not cover `conversation`, but the call's MAC does.
    if request.call_conversation not in (None, request.conversation):
        return False
    is_erased = request.has_ended and not request.has_payload and request.is_erased
    is_blank = all(getattr(request, name) == blank for name, blank in ERASED_CONTENT.items())
    compared_length = MAC_BYTES if is_erased and is_blank else None
    return bytes(request.stamp)[:compared_length] == compute_request_mac(request, key)[:compared_length]
