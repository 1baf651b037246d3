"""Builds the `history` variable of a policy from the other calls in the conversation."""

from typing import Any

from django.utils.translation import gettext as _
from msgspec.structs import replace

from toolhub.common.rules.size_bounds import measure_size
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.requests import AuditRecord, get_recorded_arguments
from toolhub.execution.pipeline.settlements import apply_settlement
from toolhub.execution.runtime.stores import Stores
from toolhub.execution.storage.history import ALL_CALLS, OF_TOOLS, HistoryTooLong
from toolhub.policy.inputs import HistoryRequest, InputError

MAX_HISTORY_CALLS = 5000
MAX_HISTORY_BYTES = 4 * 1024 * 1024


class HistoryBuilder:
    """Raises InputError at a limit, because a rule must never evaluate a shortened history."""

    def __init__(self, call: CallContext, request: HistoryRequest) -> None:
        if not (call.metadata.conversation or call.metadata.subject):
            raise InputError(_("It needs the Toolhub-Conversation header, which the application must send."))
        self._request, self._size = request, 0
        self._entries: dict[str, dict[str, Any]] = {}

    def add_record(self, record: AuditRecord) -> None:
        metadata, payload = record
        if metadata.id in self._entries:
            return
        if payload.is_erased:
            raise InputError(_("Earlier calls of this conversation have been erased. Start a new conversation."))
        if {"arguments", "data" if self._request.with_results else ""} & {*payload.reduced_fields}:
            message = _("The audit log masks or omits a part of an earlier call to {tool}, which the rule reads.")
            raise InputError(message.format(tool=metadata.tool))
        entry = self._entries[metadata.id] = {
            "tool": metadata.tool,
            "arguments": payload.arguments or {},
            "status": metadata.status,
            "result": payload.data if self._request.with_results and not payload.binary else None,
            "at": metadata.at,
        }
        self._size += measure_size(entry)
        if len(self._entries) > MAX_HISTORY_CALLS or self._size > MAX_HISTORY_BYTES:
            raise _build_length_error()

    def build_history(self) -> list[dict[str, Any]]:
        return [self._entries[call_id] for call_id in sorted(self._entries)]


async def fetch_history(stores: Stores, call: CallContext, request: HistoryRequest) -> list[dict[str, Any]]:
    """A call that has waited also sees the calls that arrived after it, which may have run before it."""
    builder, condition = HistoryBuilder(call, request), ALL_CALLS if request.tools is None else OF_TOOLS
    try:
        async for entries in stores.history.scan_entries(call.caller, condition, tools=list(request.tools or ())):
            call_ids = (entry.call_id for entry in entries if entry.call_id != call.metadata.id)
            async for record in stores.history.load_records(call_ids):
                metadata, payload = await apply_settlement(stores.database, record)
                # `args` has the real values of secret arguments, which would never equal their masks.
                builder.add_record(AuditRecord(metadata, replace(payload, arguments=get_recorded_arguments(record))))
    except HistoryTooLong:
        raise _build_length_error() from None
    return builder.build_history()


def _build_length_error() -> InputError:
    return InputError(_("This conversation's history is too long to evaluate. Start a new conversation."))
