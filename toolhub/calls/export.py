"""Serializes call records for the API and for JSONL and CSV export."""

import csv
import io
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec
from asgiref.sync import sync_to_async
from django.db.models import QuerySet
from django.http import QueryDict, StreamingHttpResponse
from django.utils.translation import gettext as _

from audit import exported
from audit.changes import record_change
from audit.records import Attempt, CallMetadata, Error, Hold, Upstream
from toolhub.calls.filters import CallFilters
from toolhub.common.actors import Actor
from toolhub.common.encryption import decrypt_value
from toolhub.common.errors import Invalid, Problem
from toolhub.common.ids import generate_id
from toolhub.common.permissions import Permissions
from toolhub.common.query_parameters import check_parameter_names
from toolhub.common.strict_json import escape_unstorable
from toolhub.common.templating import as_text
from toolhub.execution.models import CallEntry


class CallRecord(CallMetadata, kw_only=True):
    """Holds nothing that is encrypted, and no secret argument."""

    error_code: str | None = None  # type: ignore[assignment]
    request: str
    arguments_sent: Any
    arguments: dict[str, Any] | None
    repairs: list[str]
    decisions: list[exported.Decision]
    approval: Hold | None
    tries: list[Attempt]
    result: Any
    result_withheld: bool
    content: str
    error: Error | None
    # The user lacks permission to read payloads, so the payload fields are empty.
    payload_hidden: bool
    upstream: Upstream | None
    # `happened`, `did_not_happen` or `rerun_call`, once a person has settled an unknown outcome.
    settlement: str | None


_BATCH = 200
# `subject_origin` is last, so that a program that reads columns by index is unaffected by it.
_CSV_COLUMNS = sorted(CallRecord.__struct_fields__, key=lambda name: name == "subject_origin")
_encode = msgspec.json.Encoder(decimal_format="number").encode


def build_call_record(entry: CallEntry) -> CallRecord:
    payload = entry.payload
    metadata = {name: getattr(entry, name) for name in CallMetadata.__struct_fields__}
    metadata |= {"error_code": entry.error_code or None, "cost": Decimal(f"{entry.cost.normalize():f}")}
    sent_arguments = payload.arguments_sent
    return CallRecord(
        **metadata,
        request=payload.request,
        arguments_sent=get_displayable_input(entry) if sent_arguments is None else sent_arguments,
        arguments=sent_arguments
        if payload.arguments is None and isinstance(sent_arguments, dict)
        else payload.arguments,
        repairs=payload.repairs,
        decisions=exported.export_decisions(payload.decisions),
        approval=payload.approval,
        tries=payload.attempts,
        upstream=payload.upstream,
        result=payload.data if payload.withheld_data is None else payload.withheld_data,
        result_withheld=payload.withheld_data is not None,
        content=payload.content,
        error=payload.error,
        payload_hidden=entry.hides_payload,
        settlement=entry.settlement,
    )


def get_displayable_input(entry: CallEntry) -> str | None:
    """Return the unparsable input, but only if it cannot contain a secret argument."""
    payload = entry.payload
    return decrypt_value(payload.encrypted_input) if payload.encrypted_input and payload.input_is_showable else None


def export_calls(*, actor: Actor, export_format: str, filters: QueryDict) -> Iterator[bytes]:
    """Record the export, then return its chunks. Calls are read in batches, with no transaction held open."""
    filterset = CallFilters(filters, CallEntry.filter_permitted(actor.permissions), permissions=actor.permissions)
    if export_format not in FORMATS:
        raise Invalid(Problem(("format",), _("must be one of {values}.").format(values=", ".join(FORMATS))))
    check_parameter_names((name for name, values in filters.lists() for _value in values), list(filterset.filters))
    if not filterset.is_valid():
        raise Invalid(*(Problem((name,), " ".join(map(str, errors))) for name, errors in filterset.errors.items()))
    applied_filters = {name: filters[name] for name in filterset.filters if filters.get(name)}
    record_change(
        actor=actor,
        action="exported",
        kind="calls",
        name="",
        after={"format": export_format, "filters": applied_filters},
    )
    return _iter_chunks(filterset.qs.filter(id__lt=generate_id()).order_by("id"), export_format, actor.permissions)


def build_export_response(actor: Actor, query: QueryDict) -> StreamingHttpResponse:
    filters = query.copy()
    formats = filters.pop("format", ["jsonl"])
    check_parameter_names(["format"] * len(formats), ["format"])
    export_format = formats[0]
    chunks = export_calls(actor=actor, export_format=export_format, filters=filters)

    async def stream_chunks() -> AsyncIterator[bytes]:
        while chunk := await sync_to_async(lambda: next(chunks, b""))():
            yield chunk

    disposition = {"Content-Disposition": f'attachment; filename="calls.{export_format}"'}
    return StreamingHttpResponse(stream_chunks(), content_type=FORMATS[export_format][0], headers=disposition)


def _iter_chunks(calls: QuerySet[CallEntry], export_format: str, permissions: Permissions) -> Iterator[bytes]:
    if export_format == "csv":
        yield encode_csv_row(_CSV_COLUMNS)
    encode_record, remaining_calls = FORMATS[export_format][1], calls
    while entries := list(remaining_calls[:_BATCH]):
        CallEntry.prefetch_settlements(entries)
        yield b"".join(encode_record(build_call_record(entry.redact_for_permissions(permissions))) for entry in entries)
        remaining_calls = calls.filter(id__gt=entries[-1].pk)


def encode_csv_row(cells: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().encode()


def format_csv_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, datetime):
        return value.isoformat()
    text = escape_unstorable(str(value) if isinstance(value, UUID | Decimal) else as_text(value))
    # A spreadsheet would evaluate such text as a formula.
    return (
        f"'{text}"
        if isinstance(value, str) and (text[:1] in ("\t", "\r") or text.lstrip().startswith(("=", "+", "-", "@")))
        else text
    )


FORMATS: dict[str, tuple[str, Callable[[CallRecord], bytes]]] = {
    "jsonl": ("application/jsonl", lambda record: _encode(record) + b"\n"),
    "csv": (
        "text/csv; charset=utf-8",
        lambda record: encode_csv_row(format_csv_cell(getattr(record, name)) for name in _CSV_COLUMNS),
    ),
}
