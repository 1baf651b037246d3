"""Builds the view of a conversation that its host application reads."""

from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from django.utils.translation import gettext as _

from toolhub.common.errors import NotFound
from toolhub.execution.domain.requests import Caller
from toolhub.execution.pipeline.pipeline import Pipeline
from toolhub.execution.pipeline.replies import CallReply, build_call_reply
from toolhub.execution.pipeline.scheduler import PipelineResult
from toolhub.execution.storage.history import UNDECIDED
from toolhub.execution.storage.keys import IMPLICIT_CONVERSATION_IDLE

RECENT_CALLS = 20


class UserWords(msgspec.Struct):
    at: datetime
    text: str


class PastCall(CallReply):
    arguments: dict[str, Any] | None


class Conversation(msgspec.Struct):
    id: str
    state: Literal["active", "waiting", "done", "failed"]
    requests: list[UserWords]
    calls: list[PastCall]


async def _check_unresolved_calls(pipeline: Pipeline, caller: Caller) -> tuple[bool, bool]:
    """Return (is_waiting, is_running): whether a call awaits a user's decision, or else whether one is running."""
    history, is_running = pipeline.runtime.stores.history, False
    async for entries in history.scan_entries(caller, UNDECIDED):
        async for stored_record in history.load_records(entry.call_id for entry in entries):
            metadata, payload = await pipeline.scheduler.wait_for_call(stored_record, 0)
            is_open = metadata.status == "pending"
            if (is_open and payload.approval) or metadata.error_code == "outcome_unknown":
                return True, False
            is_running |= is_open
    return False, is_running


async def read_conversation(pipeline: Pipeline, caller: Caller) -> Conversation:
    history = pipeline.runtime.stores.history
    user_messages = [request async for page in history.scan_requests(caller) for request in page]
    # Keyed by call id, newest first. A replay is represented by the original call.
    recent_calls: dict[str, datetime] = {}
    async for entries in history.scan_entries(caller):
        user_messages += await history.load_call_requests(entries)
        for entry in entries:
            if len(recent_calls) < RECENT_CALLS:
                recent_calls.setdefault(entry.call_id, entry.at)
    if not (recent_calls or user_messages):
        raise NotFound(_("You have no conversation with this id for this subject."))
    is_waiting, is_running = await _check_unresolved_calls(pipeline, caller)
    records = [
        await pipeline.scheduler.wait_for_call(stored_record, 0)
        async for stored_record in history.load_records(recent_calls)
    ]
    calls = [
        PastCall(**msgspec.structs.asdict(build_call_reply(PipelineResult(record))), arguments=record.payload.arguments)
        for record in sorted(records, key=lambda record: record.metadata.at)
    ]
    user_messages.sort()
    # Every call of a turn carries the same user message.
    requests = [
        UserWords(at, text)
        for index, (at, text) in enumerate(user_messages)
        if not index or text != user_messages[index - 1][1]
    ]
    last_at = max([*recent_calls.values(), *(at for at, _text in user_messages)])
    if is_waiting:
        return Conversation(caller.conversation, "waiting", requests, calls)
    if is_running or datetime.now(UTC) - last_at <= IMPLICIT_CONVERSATION_IDLE:
        return Conversation(caller.conversation, "active", requests, calls)
    return Conversation(caller.conversation, "failed" if calls and calls[-1].error else "done", requests, calls)
