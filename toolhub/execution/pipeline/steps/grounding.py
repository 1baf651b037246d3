"""Rejects argument values that appear neither in a user message nor in an earlier result."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Any

from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from audit.records import build_decision
from toolhub.common.errors import Problem
from toolhub.common.exact_json import to_decimal
from toolhub.common.schemas import format_list
from toolhub.common.scrubbing import iter_leaf_strings, iter_leaves
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.domain.requests import AuditRecord, Caller, CallRequest
from toolhub.execution.domain.value_matching import SearchValue, find_values_in_texts
from toolhub.execution.domain.value_prefilter import build_prefilter
from toolhub.execution.storage.history import REQUEST_KEY, WRITES, ConversationHistory, HistoryTooLong

MAX_VALUES = 1000


async def check_grounding(history: ConversationHistory, call: CallContext, request: CallRequest) -> None:
    if call.is_rule_lookup or request.rerun_id:
        return
    names = [name for name in call.tool.spec.grounded_parameters if name not in call.fixed_names]
    values = {name: _collect_search_values(call.model_arguments.get(name)) for name in names}
    if len(all_values := set[SearchValue]().union(*values.values())) > MAX_VALUES:
        call.record_decision("refused", ReasonCode.GROUNDING, detail=format_list(names))
        message = _("One call may hold at most {limit} values in {names}. Nothing ran. Divide them over several calls.")
        raise CallRejected(ErrorCode.INVALID_ARGUMENTS, message.format(limit=MAX_VALUES, names=format_list(names)))
    search = _OriginSearch(history, call.caller, all_values)
    try:
        await search.scan_conversation(request.request)
    except HistoryTooLong as error:
        call.record_decision("refused", ReasonCode.GROUNDING, detail=str(error))
        raise CallRejected(ErrorCode.UNGROUNDED, f"{error} {_('Nothing ran.')}") from None
    unmatched_values, has_user_messages = search.unmatched_values, search.has_user_messages
    names = [name for name in names if values[name] & unmatched_values]
    if names and has_user_messages:
        call.record_decision("refused", ReasonCode.GROUNDING, detail=format_list(names))
        message = _(
            "The value of {names} is in neither the user's words nor an earlier result. Nothing ran. "
            "Ask the user for it, and never guess."
        )
        if search.unstored_tools:
            message += " " + _("The results of {tools} are not stored, so they cannot be checked.").format(
                tools=format_list(sorted(search.unstored_tools))
            )
        problems = [Problem((name,), _("did not come from the user or a result.")) for name in names]
        raise CallRejected(ErrorCode.UNGROUNDED, message.format(names=format_list(names)), problems=problems)
    # Without user messages the origin cannot be verified, so a reviewer must decide.
    call.policy.review_reasons += [build_decision("held", ReasonCode.UNKNOWN_ORIGIN, name=name) for name in names]


class _OriginSearch:
    """Searches a conversation, newest first, until each value has an origin."""

    def __init__(self, history: ConversationHistory, caller: Caller, values: set[SearchValue]) -> None:
        self._history, self._caller = history, caller
        self.unmatched_values = set(values)
        # Whether the host forwards user messages. Reliable only if `unmatched_values` is not empty.
        self.has_user_messages = False
        self.unstored_tools: set[str] = set()
        self._first_written_at: dict[SearchValue, datetime] | None = None

    async def scan_conversation(self, current_request: str) -> None:
        self._check_user_messages([current_request])
        if not self.unmatched_values:
            return
        async for requests in self._history.scan_requests(self._caller):
            self._check_user_messages([text for _at, text in requests])
            if not self.unmatched_values:
                return
        async for entries in self._history.scan_entries(self._caller):
            # A replay has its own user message, and the result of the original call.
            call_ids = (call_id for entry in entries for call_id in (entry.id, entry.call_id))
            async for record in self._history.load_records(call_ids, self._build_prefilter()):
                self._check_user_messages([record.payload.request])
                await self._check_result(record)
                if not self.unmatched_values:
                    return

    def _build_prefilter(self) -> Callable[[str], bool]:
        is_candidate = build_prefilter(self.unmatched_values)
        return lambda body: (not self.has_user_messages and REQUEST_KEY in body) or is_candidate(body)

    def _check_user_messages(self, texts: list[str]) -> None:
        if any(texts):
            self.has_user_messages = True
            self.unmatched_values -= find_values_in_texts(self.unmatched_values, texts)

    async def _check_result(self, record: AuditRecord) -> None:
        metadata, payload = record
        if metadata.status != "success":
            return
        if payload.lacks_result:
            self.unstored_tools.add(metadata.tool)
        # The id of a created resource may be only in Location.
        headers = list(payload.upstream.headers.values()) if payload.upstream else []
        matches = find_values_in_texts(
            self.unmatched_values, _iter_texts([None if payload.binary else payload.data, headers])
        )
        if not (matches := matches - _find_in_arguments(matches, record)):
            return
        if self._first_written_at is None:
            self._first_written_at = await self._find_written_values()
        finished_at = metadata.at + timedelta(milliseconds=metadata.duration_ms)
        self.unmatched_values -= {
            value for value in matches if finished_at <= self._first_written_at.get(value, finished_at)
        }

    async def _find_written_values(self) -> dict[SearchValue, datetime]:
        """Return when a write first sent each value upstream. A later result may only be echoing that value."""
        first_written_at: dict[SearchValue, datetime] = {}
        prefilter = build_prefilter(self.unmatched_values)
        async for entries in self._history.scan_entries(self._caller, WRITES):
            async for record in self._history.load_records((entry.call_id for entry in entries), prefilter):
                metadata = record.metadata
                if (
                    metadata.attempts
                    or metadata.degraded
                    or metadata.status == "pending"
                    or metadata.error_code == ErrorCode.OUTCOME_UNKNOWN
                ):
                    for value in _find_in_arguments(self.unmatched_values, record):
                        first_written_at[value] = min(metadata.at, first_written_at.get(value, metadata.at))
        return first_written_at


def _find_in_arguments(values: set[SearchValue], record: AuditRecord) -> set[SearchValue]:
    arguments_text = "\n".join(_iter_texts(record.payload.arguments)).casefold() if values else ""
    return find_values_in_texts(values, [arguments_text]) | {
        value for value in values if isinstance(value, str) and value in arguments_text
    }


def _collect_search_values(value: Any) -> set[SearchValue]:
    return {leaf.strip().casefold() if isinstance(leaf, str) else to_decimal(leaf) for leaf in iter_leaves(value)} - {
        ""
    }


def _iter_texts(value: Any) -> Iterator[str]:
    """Yield the texts in `value`. A key is included only if it has a digit, as ids do and field names seldom do."""
    if isinstance(value, dict):
        yield from (key for key in value if any(map(str.isdigit, key)))
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _iter_texts(item)
    else:
        yield from iter_leaf_strings(value)
