"""Stores the labels of the data that each conversation has read."""

from toolhub.common.batching import Batcher
from toolhub.common.canonical_json import encode_canonical_json
from toolhub.common.encryption import compute_keyed_digest
from toolhub.common.templating import as_text
from toolhub.execution.domain.requests import AuditRecord, Caller
from toolhub.execution.storage.database import Database
from toolhub.execution.storage.keys import KeyStore

_ADD = """
    INSERT INTO execution_conversationlabel (scope, label, at)
    SELECT DISTINCT scope, label, now() FROM json_to_recordset(%s::json) AS r(scope text, label text)
    ORDER BY scope, label ON CONFLICT (scope, label) DO UPDATE SET at = excluded.at
"""
_READ = "SELECT label, at FROM execution_conversationlabel WHERE scope = ANY(%s)"


class LabelStore:
    def __init__(self, database: Database, keys: KeyStore) -> None:
        self._database, self._keys = database, keys
        self._additions = Batcher(self._add_batch)

    async def add_labels(self, caller: Caller, record: AuditRecord) -> None:
        if record.payload.labels and (caller.conversation or caller.subject):
            scope = _compute_scope_digest(caller, caller.subject_key)
            await self._additions.submit_item([{"scope": scope, "label": label} for label in record.payload.labels])

    async def fetch_labels(self, caller: Caller) -> set[str]:
        # An anonymous user may sign in during a conversation.
        scopes = [_compute_scope_digest(caller, subject) for subject in {caller.subject_key, ""}]
        return {
            label
            for label, since in await self._database.fetch_rows(_READ, [scopes])
            if caller.conversation
            or not await self._keys.has_implicit_conversation_ended(
                since, caller.agent.id, caller.subject, caller.subject_origin
            )
        }

    async def _add_batch(self, batch: list[list[dict[str, str]]]) -> list[None]:
        await self._database.fetch_rows(_ADD, [as_text([row for rows in batch for row in rows])])
        return [None] * len(batch)


def _compute_scope_digest(caller: Caller, subject: str) -> str:
    return compute_keyed_digest("labels", encode_canonical_json([caller.agent.id, subject, caller.conversation]))
