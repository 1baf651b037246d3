"""The MCP session of each conversation. Rows are found by keyed digests, and session ids are encrypted."""

from typing import Any

import msgspec
from django.db.models import QuerySet

from registry.models import Source
from toolhub.common.encryption import compute_keyed_digest, decrypt_value, encrypt_value
from toolhub.execution.models import CallEntry, McpSession
from toolhub.execution.storage.database import Database
from toolhub.execution.storage.scans import iter_record_batches
from toolhub.upstreams.mcp.binding import SessionOptions
from toolhub.upstreams.mcp.sessions import StoredSession

# The 10% margin lets most calls of a busy session skip the UPDATE.
_LOAD = """
    WITH postponed AS (
        UPDATE execution_mcpsession SET expires_at = now() + make_interval(secs => 1.1 * %(keep_s)s)
        WHERE key = %(key)s AND expires_at < now() + make_interval(secs => %(keep_s)s)
        RETURNING encrypted_handle, has_unreported_loss
    )
    TABLE postponed UNION ALL
    SELECT encrypted_handle, has_unreported_loss FROM execution_mcpsession
    WHERE key = %(key)s AND NOT EXISTS (TABLE postponed)
"""
_REPLACE = """
    INSERT INTO execution_mcpsession AS stored (key, owner, encrypted_handle, has_unreported_loss, expires_at)
    VALUES (
        %(key)s, %(owner)s, %(handle)s, EXISTS (SELECT FROM execution_mcpsession WHERE owner = %(owner)s),
        now() + make_interval(secs => %(keep_s)s)
    )
    ON CONFLICT (key) DO UPDATE
    SET encrypted_handle = excluded.encrypted_handle, has_unreported_loss = true, expires_at = excluded.expires_at
    WHERE stored.encrypted_handle = %(previous)s
    RETURNING has_unreported_loss
"""
_ACKNOWLEDGE = "UPDATE execution_mcpsession SET has_unreported_loss = false WHERE key = %s AND encrypted_handle = %s"
# A missing row was deleted by an erasure, so its session must be closed too.
_EXPIRE = """
    WITH expired AS (
        UPDATE execution_mcpsession SET encrypted_handle = ''
        WHERE key = %(key)s AND encrypted_handle = %(handle)s AND expires_at <= now() RETURNING key
    )
    SELECT 1 WHERE EXISTS (TABLE expired) OR NOT EXISTS (SELECT FROM execution_mcpsession WHERE key = %(key)s)
"""


class McpSessionStore:
    """A session's revision is its ciphertext, which has a random nonce."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def load_session(self, options: SessionOptions, keep_s: float) -> StoredSession | None:
        rows = await self._database.fetch_rows(_LOAD, {"key": _compute_key(options), "keep_s": keep_s})
        for ciphertext, has_unreported_loss in rows:
            return StoredSession(ciphertext, decrypt_value(ciphertext) if ciphertext else None, has_unreported_loss)
        return None

    async def replace_session(
        self, options: SessionOptions, previous: StoredSession | None, handle: Any, keep_s: float
    ) -> StoredSession | None:
        key, ciphertext = _compute_key(options), encrypt_value(handle)
        parameters = {
            "key": key,
            # A conversation also loses its state when its source's address, command or credentials change.
            "owner": _compute_digest(options.server.source, options.owner) if options.owner else key,
            "handle": ciphertext,
            "keep_s": keep_s,
            "previous": previous.revision if previous else None,
        }
        rows = await self._database.fetch_rows(_REPLACE, parameters)
        return StoredSession(ciphertext, handle, rows[0][0]) if rows else None

    async def acknowledge_loss(self, options: SessionOptions, session: StoredSession) -> None:
        await self._database.fetch_rows(_ACKNOWLEDGE, [_compute_key(options), session.revision])

    async def expire_session(self, options: SessionOptions, session: StoredSession) -> bool:
        return bool(
            await self._database.fetch_rows(_EXPIRE, {"key": _compute_key(options), "handle": session.revision})
        )


def delete_sessions(calls: QuerySet[CallEntry]) -> None:
    """Deletes the sessions that `calls` used. Their payloads must still exist."""
    for source in Source.objects.all():
        if source.spec.source_kind.has_sessions:
            owners = {
                # The same tuple as `get_session_owner` returns.
                (metadata.agent_id, metadata.subject_key or payload.key_id, metadata.conversation, payload.tried_by)
                for batch in iter_record_batches(calls.filter(source=source.name))
                for metadata, payload in batch
            }
            McpSession.objects.filter(owner__in=[_compute_digest(source.name, owner) for owner in owners]).delete()


def _compute_key(options: SessionOptions) -> str:
    return _compute_digest(options.server, options.owner)


def _compute_digest(*parts: object) -> str:
    return compute_keyed_digest("mcp sessions", msgspec.json.encode(parts))
