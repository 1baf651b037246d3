"""Stores the values behind tokens, and the originals of masked or omitted payload fields."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta

from audit.models import ErrorCode
from audit.records import STEP
from toolhub.common.encryption import decrypt_value, encrypt_value
from toolhub.common.errors import Unavailable
from toolhub.common.templating import as_text
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.requests import AuditRecord
from toolhub.execution.storage.database import Database
from toolhub.redaction.tokens import TokenValue, compute_token_key

# Grounding, prerequisites and replays read a masked value for as long as an idempotency key lasts.
MASKED_RETENTION = timedelta(days=1)
# How long the reply of a tool that stores no results waits to be collected.
REPLY_RETENTION = timedelta(hours=1)

# The order prevents a deadlock between two calls with the same tokens.
_INSERT_TOKENS = """
    INSERT INTO redaction_token (key, policy, encrypted_value, agent, subject, conversation, at)
    SELECT key, policy, value, %s, %s, %s, now()
    FROM json_to_recordset(%s::json) AS r(key text, policy text, value text)
    ORDER BY key ON CONFLICT (key) DO UPDATE SET at = now()
"""
_FIND_TOKENS = (
    "SELECT key, policy, encrypted_value FROM redaction_token WHERE key = ANY(%s) AND (%s OR at > now() - %s)"
)
_INSERT_ORIGINAL = """
    INSERT INTO redaction_original (id, call_id, parent_id, encrypted_fields, expires_at)
    VALUES (%s, %s, %s, %s, now() + %s)
"""
_FIND_ORIGINALS = "SELECT id::text, encrypted_fields FROM redaction_original WHERE id = ANY(%s::uuid[])"


class RedactionStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def insert_tokens(self, call: CallContext) -> None:
        metadata, scope = call.metadata, call.token_scope
        rows = [
            {"key": compute_token_key(scope, token), "policy": policy, "value": encrypt_value(value)}
            for token, (policy, value) in call.issued_tokens.items()
        ]
        await self._database.fetch_rows(
            _INSERT_TOKENS, [metadata.agent, metadata.subject, metadata.conversation, as_text(rows)]
        )

    async def fetch_tokens(self, call: CallContext, tokens: Iterable[str]) -> dict[str, TokenValue]:
        """Return the tokens that belong to the conversation of `call`. Without a conversation id, they last a day."""
        tokens_by_key = {compute_token_key(call.token_scope, token): token for token in tokens}
        rows = await self._database.fetch_rows(
            _FIND_TOKENS, [list(tokens_by_key), bool(call.metadata.conversation), MASKED_RETENTION]
        )
        return {tokens_by_key[key]: TokenValue(policy, decrypt_value(value)) for key, policy, value in rows}

    async def insert_original(self, record: AuditRecord, encrypted_fields: str) -> None:
        metadata, payload = record
        retention = MASKED_RETENTION if payload.store_payloads == "all" else REPLY_RETENTION
        await self._database.fetch_rows(
            _INSERT_ORIGINAL, [payload.original_id, metadata.id, metadata.parent_id, encrypted_fields, retention]
        )

    async def fetch_originals(self, ids: list[str]) -> dict[str, str]:
        return dict(await self._database.fetch_rows(_FIND_ORIGINALS, [ids]))

    async def delete_collected_reply(self, record: AuditRecord) -> None:
        """Keep the reply if paging, a workflow, a resumption or a manual rerun may still need it."""
        metadata, payload = record
        is_needed = (
            payload.cut_at is not None
            or payload.partly_done
            or metadata.door == STEP
            or metadata.error_code == ErrorCode.OUTCOME_UNKNOWN
        )
        if payload.original_id and payload.store_payloads != "all" and not is_needed:
            # The row expires anyway, so an outage must not cost the caller the reply.
            with suppress(Unavailable):
                await self._database.fetch_rows("DELETE FROM redaction_original WHERE id = %s", [payload.original_id])
