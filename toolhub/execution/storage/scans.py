"""Reads many call records, oldest first and in constant memory, without the cost of model instances."""

from collections.abc import Iterator

from django.db import models
from django.db.models import QuerySet
from django.db.models.functions import Cast

from audit.records import CallMetadata, Payload
from toolhub.common.exact_json import ExactDecoder
from toolhub.execution.domain.requests import AuditRecord
from toolhub.execution.domain.subject_credentials import mask_stored_payload
from toolhub.execution.models import CallEntry

_BATCH_SIZE = 2000
_COLUMNS = (
    "at",
    "door",
    "agent",
    "agent_id",
    "subject",
    "conversation",
    "tool",
    "status",
    "error_code",
    "subject_origin",
)
_decode_payload = ExactDecoder(Payload).decode


def iter_record_batches(calls: QuerySet[CallEntry]) -> Iterator[list[AuditRecord]]:
    """Yield `calls` in batches. The metadata has only the fields that policy evaluation needs."""
    text_columns = [Cast(name, models.TextField()) for name in ("id", "parent_id", "body")]
    remaining_calls = calls
    while rows := list(remaining_calls.order_by("id").values_list(*text_columns, *_COLUMNS)[:_BATCH_SIZE]):
        yield [
            AuditRecord(
                CallMetadata(id=pk, parent_id=parent, **dict(zip(_COLUMNS, metadata, strict=True))),
                mask_stored_payload(_decode_payload(body or "{}")),
            )
            for pk, parent, body, *metadata in rows
        ]
        remaining_calls = calls.filter(id__gt=rows[-1][0])
