"""Reads a conversation's history from the audit log, so that a call needs no additional write."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from datetime import UTC, datetime
from itertools import batched, takewhile
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from audit.records import INTERNAL_ENTRY_POINTS
from toolhub.common.encryption import decrypt_value, encrypt_value
from toolhub.common.errors import Conflict
from toolhub.common.ids import compute_min_id
from toolhub.execution.domain.requests import AuditRecord, Caller
from toolhub.execution.runtime.snapshot_cache import SnapshotCache
from toolhub.execution.storage.calls import CallStore
from toolhub.execution.storage.database import Database
from toolhub.execution.storage.keys import IMPLICIT_CONVERSATION_IDLE, SUBJECT_CONDITION

MAX_SCANNED_ROWS = 100_000
# Most scans end within the first page.
_FIRST_PAGE_SIZE, _PAGE_SIZE = 20, 2000
_REQUEST_PAGE_SIZE = 100
_SMALL_BODY_BYTES = 32 * 1024
_SMALL_BATCH_SIZE, _LARGE_BATCH_SIZE = 500, 10
_RANKING_SAMPLE_SIZE = 10_000
_MAX_CALL_ID = "ffffffff-ffff-ffff-ffff-ffffffffffff"

# Conditions for `scan_entries`. A replay has the status and the `write` flag of the original call.
ALL_CALLS = "true"
WRITES = "write"
UNDECIDED = "(status = 'pending' OR error_code = 'outcome_unknown')"
OF_TOOL = "tool = %(tool)s"
OF_TOOLS = "tool = ANY(%(tools)s)"
# A stored payload omits an empty `request`.
REQUEST_KEY = '"request":'
# The stored text of such a payload may lack what a prefilter searches for.
_REDUCED_KEY = '"reduced_fields":'

_SCOPE = f"agent_id = %(agent)s AND {SUBJECT_CONDITION} AND conversation = %(conversation)s"
# The first condition lets PostgreSQL use a partial index. An implicit conversation ends at a gap between any two
# calls, so its query also returns the rows that do not match.
_FILTERS = {True: "conversation <> '' AND {condition}", False: "subject <> ''"}
_ENTRIES = {
    is_named: f"""
        SELECT id::text, coalesce(replay_of, id)::text, at, {{condition}} FROM execution_callentry c
        WHERE {_SCOPE} AND {filters} AND door NOT IN {INTERNAL_ENTRY_POINTS} AND id < %(before)s
        ORDER BY c.id DESC LIMIT %(limit)s
    """
    for is_named, filters in _FILTERS.items()
}
_SMALL_BODIES = f"""
    SELECT id::text, CASE WHEN octet_length(body) <= {_SMALL_BODY_BYTES} THEN body END
    FROM (SELECT id, body FROM execution_callentry WHERE id = ANY(%s::uuid[]) OFFSET 0) calls
"""
_REQUESTS = f"""
    SELECT id, at, text, encrypted_text FROM execution_userrequest WHERE {_SCOPE} AND id < %(before)s
    ORDER BY id DESC LIMIT {_REQUEST_PAGE_SIZE}
"""
_ADD_REQUEST = """
    INSERT INTO execution_userrequest (agent_id, subject, subject_origin, conversation, text, encrypted_text)
    VALUES (%(agent)s, %(subject)s, %(origin)s, %(conversation)s, %(text)s, %(encrypted)s) RETURNING id
"""
_USAGE_COUNTS = f"""
    SELECT tool, count(*) FROM (
        SELECT tool, attempts FROM audit_call WHERE agent = %s AND id < %s ORDER BY id DESC LIMIT {_RANKING_SAMPLE_SIZE}
    ) recent WHERE attempts > 0 GROUP BY tool
"""


class HistoryEntry(NamedTuple):
    id: str
    # For a replay, the id of the original call. Otherwise equal to `id`.
    call_id: str
    at: datetime
    matches: bool


class HistoryTooLong(Conflict):
    def __init__(self) -> None:
        message = _("This conversation has more than {limit:,} calls or requests, too many to read. Start a new one.")
        super().__init__(message.format(limit=MAX_SCANNED_ROWS))


class ConversationHistory:
    def __init__(self, database: Database, calls: CallStore, configuration: SnapshotCache) -> None:
        self._database, self._calls, self._configuration = database, calls, configuration
        self._usage_counts: dict[str, tuple[datetime, dict[str, int]]] = {}

    async def scan_entries(
        self, caller: Caller, condition: str = ALL_CALLS, **parameters: Any
    ) -> AsyncIterator[list[HistoryEntry]]:
        """Yield pages of all calls that meet `condition`, newest first. Raise HistoryTooLong instead of truncating."""
        if not (caller.conversation or caller.subject):
            return
        sql = _ENTRIES[bool(caller.conversation)].format(condition=condition)
        parameters = {**_build_scope(caller), "before": _MAX_CALL_ID, "limit": _FIRST_PAGE_SIZE, **parameters}
        row_count, next_call_at = 0, datetime.now(UTC)

        def is_in_conversation(entry: HistoryEntry) -> bool:
            nonlocal next_call_at
            gap, next_call_at = next_call_at - entry.at, entry.at
            return bool(caller.conversation) or gap <= IMPLICIT_CONVERSATION_IDLE

        while True:
            page = list(
                takewhile(is_in_conversation, map(HistoryEntry._make, await self._database.fetch_rows(sql, parameters)))
            )
            if (row_count := row_count + len(page)) > MAX_SCANNED_ROWS:
                raise HistoryTooLong
            if matching := [entry for entry in page if entry.matches]:
                yield matching
            if len(page) < parameters["limit"]:
                return
            parameters |= {"before": page[-1].id, "limit": min(parameters["limit"] * 10, _PAGE_SIZE)}

    async def load_records(
        self, call_ids: Iterable[str], prefilter: Callable[[str], bool] | None = None
    ) -> AsyncIterator[AuditRecord]:
        """Yields the records in no fixed order, in bounded memory.

        A record is skipped, without being decoded, if `prefilter` is false for the JSON text of its payload.
        """
        for batch in batched(dict.fromkeys(call_ids), _SMALL_BATCH_SIZE, strict=False):
            bodies = dict(await self._database.fetch_rows(_SMALL_BODIES, ["{" + ",".join(batch) + "}"]))
            small_ids = [
                pk
                for pk in batch
                if (body := bodies.get(pk)) and (prefilter is None or _REDUCED_KEY in body or prefilter(body))
            ]
            large_ids = [pk for pk in batch if not bodies.get(pk)]
            for ids in (small_ids, *batched(large_ids, _LARGE_BATCH_SIZE, strict=False)):
                for record in await asyncio.gather(*map(self._calls.find_record, ids)):
                    if record:
                        yield record

    async def scan_requests(self, caller: Caller) -> AsyncIterator[list[tuple[datetime, str]]]:
        """Yield pages of the user requests that were posted without a call, newest first."""
        parameters, row_count = _build_scope(caller) | {"before": 2**63 - 1}, 0
        while caller.conversation and (rows := await self._database.fetch_rows(_REQUESTS, parameters)):
            if (row_count := row_count + len(rows)) > MAX_SCANNED_ROWS:
                raise HistoryTooLong
            yield [(at, decrypt_value(encrypted) if encrypted else text) for _pk, at, text, encrypted in rows]
            if len(rows) < _REQUEST_PAGE_SIZE:
                return
            parameters["before"] = rows[-1][0]

    async def load_call_requests(self, entries: Iterable[HistoryEntry]) -> list[tuple[datetime, str]]:
        """Return the user requests that were sent with `entries`."""
        records = self.load_records((entry.id for entry in entries), lambda body: REQUEST_KEY in body)
        return [(metadata.at, payload.request) async for metadata, payload in records if payload.request]

    async def has_call_before(self, caller: Caller, timestamp: datetime) -> bool:
        return bool(await anext(self.scan_entries(caller, before=compute_min_id(timestamp), limit=1), None))

    async def fetch_latest_request(self, caller: Caller) -> str:
        """Return the latest user request, posted separately or sent with a recent call. No check depends on it."""
        requests = (await anext(self.scan_requests(caller), []))[:1]
        requests += await self.load_call_requests(await anext(self.scan_entries(caller), []))
        return max(requests)[1] if requests else ""

    async def add_request(self, caller: Caller, text: str) -> None:
        masked_text = (await self._configuration.get_snapshot()).mask_text(caller.agent, text)
        columns = {"text": masked_text, "encrypted": "" if masked_text is text else encrypt_value(text)}
        await self._database.fetch_rows(_ADD_REQUEST, _build_scope(caller) | columns)

    async def fetch_usage_counts(self, agent: str) -> dict[str, int]:
        """Return the call count of `agent` per tool before today (UTC). It is constant all day, in every process."""
        midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        if agent not in self._usage_counts or self._usage_counts[agent][0] != midnight:
            rows = await self._database.fetch_rows(_USAGE_COUNTS, [agent, compute_min_id(midnight)])
            self._usage_counts[agent] = midnight, {row[0]: row[1] for row in rows}
        return self._usage_counts[agent][1]


def _build_scope(caller: Caller) -> dict[str, Any]:
    return {
        "agent": caller.agent.id,
        "subject": caller.subject,
        "origin": caller.subject_origin,
        "conversation": caller.conversation,
    }
