"""Serializes the policy-checked writes of one subject to one tool, so that no two pass on the same stale lookup.

A row names the last write that took its turn. That write holds the turn while it is open, so a crash leaves no lock.
"""

from toolhub.common.canonical_json import encode_canonical_json
from toolhub.common.encryption import compute_keyed_digest
from toolhub.execution.domain.call import CallContext
from toolhub.execution.storage.database import Database

# The upstream may still be processing a write whose outcome is unknown.
_LAST_WRITE = """
    SELECT call_id::text, EXISTS (SELECT FROM execution_opencall WHERE id = call_id)
        OR EXISTS (SELECT FROM execution_unknownoutcome WHERE id = call_id AND settle_after > now())
    FROM execution_writeturn WHERE key = %s
"""
_PREDECESSOR = """
    SELECT earlier.id::text FROM execution_opencall c JOIN execution_opencall earlier
        ON (earlier.stage, earlier.source, earlier.tool, earlier.subject) = ('queued', c.source, c.tool, c.subject)
        AND (earlier.queued_at, earlier.id) < (c.queued_at, c.id)
    WHERE c.id = %s ORDER BY earlier.queued_at DESC, earlier.id DESC LIMIT 1
"""
_TAKE_TURN = """
    INSERT INTO execution_writeturn AS turn (key, call_id, at) VALUES (%(key)s, %(id)s, now())
    ON CONFLICT (key) DO UPDATE SET call_id = excluded.call_id, at = now() WHERE turn.call_id::text = %(previous)s
    RETURNING 1
"""


class WriteBlocked(Exception):
    def __init__(self, blocking_id: str) -> None:
        self.blocking_id = blocking_id


class WriteOrderStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def record_previous_write(self, call: CallContext) -> None:
        previous_id, is_in_flight = await self._fetch_last_write(call)
        call.payload.previous_write = None if is_in_flight else previous_id

    async def acquire_turn(self, call: CallContext) -> bool:
        """Return whether no other write has run since the checks of `call`. Raise WriteBlocked if it must wait."""
        call_id = call.metadata.id
        while True:
            previous_id, is_in_flight = await self._fetch_last_write(call)
            if previous_id == call_id:
                return False
            for (predecessor_id,) in await self._database.fetch_rows(_PREDECESSOR, [call_id]):
                raise WriteBlocked(predecessor_id)
            if is_in_flight:
                raise WriteBlocked(previous_id)
            parameters = {"key": _compute_key(call), "id": call_id, "previous": previous_id}
            if await self._database.fetch_rows(_TAKE_TURN, parameters):
                return previous_id == call.payload.previous_write

    async def _fetch_last_write(self, call: CallContext) -> tuple[str, bool]:
        return next(iter(await self._database.fetch_rows(_LAST_WRITE, [_compute_key(call)])), ("", False))


def _compute_key(call: CallContext) -> str:
    return compute_keyed_digest("write order", encode_canonical_json([call.metadata.subject, call.metadata.tool]))
