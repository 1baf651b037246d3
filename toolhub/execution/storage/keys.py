"""Queries which call holds an idempotency key, and the activity since that call."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from audit.records import CallMetadata
from toolhub.common.ids import compute_min_id
from toolhub.execution.domain.call import IdempotencyDigests
from toolhub.execution.storage.database import Database

IMPLICIT_CONVERSATION_IDLE = timedelta(minutes=30)
SUBJECT_CONDITION = "subject = %(subject)s AND subject_origin = %(origin)s"

_HOLDER = """
    WITH freed AS (
        DELETE FROM execution_idempotencykey
        WHERE key = %(digest)s AND (expires_at <= now() OR released AND meaning = %(request_digest)s) RETURNING key
    )
    SELECT call_id::text, meaning FROM execution_idempotencykey
    WHERE key = %(digest)s AND NOT EXISTS (SELECT FROM freed)
"""
_TAKE_OVER = """
    INSERT INTO execution_idempotencykey AS k (key, call_id, meaning)
    SELECT %(key)s, id, %(request_digest)s FROM execution_opencall WHERE id = %(call)s FOR SHARE
    ON CONFLICT (key) DO UPDATE
    SET call_id = excluded.call_id, expires_at = NULL, previous_call_id = k.call_id, previous_expires_at = k.expires_at
"""
# A subject's writes count in every conversation, because they affect the same resources.
_SAME_SUBJECT = {
    True: f"{SUBJECT_CONDITION} AND subject <> ''",
    False: "subject = '' AND conversation = %(conversation)s AND conversation <> ''",
}
_WRITE_SINCE = """
    SELECT FROM execution_callentry
    WHERE id > %(first)s AND agent_id = %(agent)s AND {} AND write AND replay_of IS NULL
        AND door NOT IN ('fallback', 'step')
        AND (status = 'pending' OR attempts > 0 OR error_code = 'outcome_unknown' OR degraded)
    LIMIT 1
"""
# A replay has the first call's `request` or none, because otherwise it would have been rejected as a duplicate.
_CALLS_WITH_REQUEST_SINCE = """
    SELECT id::text FROM execution_callentry
    WHERE id > %(first)s AND agent_id = %(agent)s AND {} AND conversation = %(conversation)s
        AND replay_of IS DISTINCT FROM %(first)s AND strpos(body, '"request":') > 0
    ORDER BY id DESC LIMIT %(limit)s
"""
_POSTED_REQUEST_SINCE = f"""
    SELECT FROM execution_userrequest
    WHERE conversation = %(conversation)s AND agent_id = %(agent)s AND {SUBJECT_CONDITION} AND at > %(since)s LIMIT 1
"""
_LONGEST_GAP = f"""
    SELECT max(gap) FROM (
        SELECT lead(at, 1, now()) OVER (ORDER BY at) - at AS gap FROM (
            SELECT %(since)s::timestamptz AS at UNION ALL SELECT at FROM execution_callentry
            WHERE id >= %(first)s AND agent_id = %(agent)s AND {SUBJECT_CONDITION} AND subject <> ''
                AND conversation = ''
        ) timestamps
    ) calls
"""


class KeyHolder(NamedTuple):
    call_id: str
    request_digest: str


class KeyStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def find_holder(self, key: IdempotencyDigests) -> KeyHolder | None:
        rows = await self._database.fetch_rows(_HOLDER, key._asdict())
        return KeyHolder(*rows[0]) if rows else None

    async def claim_key(self, key: IdempotencyDigests, call_id: str) -> None:
        await self._database.fetch_rows(
            _TAKE_OVER, {"key": key.digest, "request_digest": key.request_digest, "call": call_id}
        )

    async def has_write_since(self, first_call: CallMetadata) -> bool:
        return bool(
            await self._database.fetch_rows(
                _WRITE_SINCE.format(_SAME_SUBJECT[bool(first_call.subject)]), _build_scope(first_call)
            )
        )

    async def find_calls_with_request_since(self, first_call: CallMetadata, *, limit: int) -> list[str]:
        """Return the ids of later calls in the conversation of `first_call` whose payload may have a `request`."""
        sql = _CALLS_WITH_REQUEST_SINCE.format(_SAME_SUBJECT[bool(first_call.subject)])
        return [
            call_id for (call_id,) in await self._database.fetch_rows(sql, _build_scope(first_call) | {"limit": limit})
        ]

    async def has_posted_request_since(self, first_call: CallMetadata) -> bool:
        scope = _build_scope(first_call) | {"since": first_call.at}
        return bool(first_call.conversation and await self._database.fetch_rows(_POSTED_REQUEST_SINCE, scope))

    async def has_implicit_conversation_ended(self, since: datetime, agent_id: int, subject: str, origin: str) -> bool:
        if datetime.now(UTC) - since <= IMPLICIT_CONVERSATION_IDLE:
            return False
        scope = {
            "since": since,
            "first": compute_min_id(since),
            "agent": agent_id,
            "subject": subject,
            "origin": origin,
        }
        [(longest_gap,)] = await self._database.fetch_rows(_LONGEST_GAP, scope)
        return bool(longest_gap > IMPLICIT_CONVERSATION_IDLE)


def _build_scope(first_call: CallMetadata) -> dict[str, object]:
    return {
        "first": first_call.id,
        "agent": first_call.agent_id,
        "subject": first_call.subject,
        "origin": first_call.subject_origin,
        "conversation": first_call.conversation,
    }
