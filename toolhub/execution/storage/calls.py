"""Writes and reads call records. Concurrent operations are batched into one PostgreSQL statement."""

from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import django.db
import msgspec
from django.utils.translation import gettext as _

from audit.macs import build_integrity_columns
from audit.models import Call as FinishedCall
from audit.records import METADATA_AS_JSON, STEP, CallMetadata, Payload
from toolhub.common.batching import Batcher
from toolhub.common.exact_json import ExactDecoder, encode_json
from toolhub.common.ids import generate_id
from toolhub.common.templating import as_text
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.requests import AuditRecord
from toolhub.execution.domain.stored_payloads import build_open_payload, reduce_payload, restore_payload
from toolhub.execution.domain.subject_credentials import mask_payload_credentials
from toolhub.execution.models import CallStage
from toolhub.execution.runtime.snapshot_cache import SnapshotCache
from toolhub.execution.runtime.telemetry import log_finished_call
from toolhub.execution.storage.database import Database
from toolhub.execution.storage.redaction import RedactionStore
from toolhub.notifications.specs import Notice
from toolhub.redaction.offloading import run_scan

_METADATA_COLUMNS = ", ".join(CallMetadata.__struct_fields__)
_METADATA_COLUMN_TYPES = ", ".join(
    f"{field.column} {field.db_type(django.db.connection)}"
    for field in FinishedCall._meta.fields
    if field.name in CallMetadata.__struct_fields__
)


def _build_recordset_sql(extra_columns: str) -> str:
    return f"SELECT * FROM json_to_recordset(%s::json) AS r({_METADATA_COLUMN_TYPES}, body text, {extra_columns})"


_INSERT_FINISHED = f"""
    payloads AS (INSERT INTO audit_callpayload (id, salt, body) SELECT id, salt, body FROM finished),
    calls AS (
        INSERT INTO audit_call ({_METADATA_COLUMNS}, payload_digest, stamp)
        SELECT {_METADATA_COLUMNS}, payload_digest, stamp FROM finished
    )
"""
_INTEGRITY_COLUMNS = "salt bytea, payload_digest bytea, stamp bytea"
_RECORD = f"WITH finished AS ({_build_recordset_sql(_INTEGRITY_COLUMNS)}), {_INSERT_FINISHED} SELECT"

_OPEN = f"""
    WITH offered AS (
        {_build_recordset_sql("stage text, fence uuid, due_at timestamptz, key text, meaning text, hold json")}
    ),
    claimed AS (
        INSERT INTO execution_idempotencykey (key, call_id, meaning)
        SELECT key, id, meaning FROM offered WHERE key IS NOT NULL ORDER BY key, id
        ON CONFLICT (key) DO NOTHING RETURNING call_id
    ),
    opened AS (SELECT * FROM offered WHERE key IS NULL OR id IN (SELECT call_id FROM claimed)),
    calls AS (
        INSERT INTO execution_opencall ({_METADATA_COLUMNS}, body, stage, fence, due_at, queued_at)
        SELECT {_METADATA_COLUMNS}, body, stage, fence, coalesce(due_at, now()), now() FROM opened
    ),
    approvals AS (
        INSERT INTO approvals_approvalrequest
        SELECT request.* FROM opened, json_populate_record(NULL::approvals_approvalrequest, hold) request
        WHERE hold IS NOT NULL
    )
    SELECT id::text FROM opened
"""

_CLAIM = """
    UPDATE execution_opencall c SET stage = 'sending', fence = r.fence, due_at = r.due_at
    FROM json_to_recordset(%s::json) AS r(id uuid, fence uuid, due_at timestamptz, generation bigint)
    WHERE c.id = r.id AND (
        c.fence = r.fence OR c.stage = 'queued' AND r.generation = (SELECT generation FROM audit_instance)
    )
    RETURNING c.id::text
"""

_FINISH_COLUMNS = f"""
    {_INTEGRITY_COLUMNS}, fence uuid, settle_after timestamptz, keep_s float8, released boolean,
    had_no_effect boolean, in_totals boolean, webhook text, notice text
"""
_FINISH = f"""
    WITH offered AS ({_build_recordset_sql(_FINISH_COLUMNS)}),
    finished AS (
        DELETE FROM execution_opencall c USING offered r
        WHERE c.id = r.id AND c.fence IS NOT DISTINCT FROM r.fence RETURNING r.*
    ),
    {_INSERT_FINISHED},
    keys AS (
        UPDATE execution_idempotencykey k SET expires_at = now() + make_interval(secs => keep_s), released = f.released
        FROM finished f
        WHERE call_id = f.id AND keep_s IS NOT NULL AND NOT (had_no_effect AND previous_call_id IS NOT NULL)
    ),
    keys_given_back AS (
        UPDATE execution_idempotencykey
        SET call_id = previous_call_id, expires_at = previous_expires_at, previous_call_id = NULL
        FROM finished f WHERE call_id = f.id AND had_no_effect AND previous_call_id IS NOT NULL
    ),
    totals AS (
        UPDATE execution_totalentry SET at = CASE WHEN had_no_effect THEN 'epoch' ELSE now() END
        FROM finished f WHERE in_totals AND call_id = f.id
    ),
    notices AS (
        INSERT INTO notifications_delivery (channel, notice) SELECT webhook, notice FROM finished WHERE webhook <> ''
    ),
    unknown AS (
        INSERT INTO execution_unknownoutcome (id, at, agent, subject, tool, settle_after, state)
        SELECT id, at, agent, subject, tool, settle_after, 'open' FROM finished WHERE settle_after IS NOT NULL
    )
    SELECT id::text FROM finished
"""

_FIND = f"SELECT id::text, {METADATA_AS_JSON}, body FROM execution_callentry c WHERE id = ANY(%s::uuid[])"

_LOAD = f"""
    SELECT c.id::text, {METADATA_AS_JSON}, body, stage, fence::text, due_at, queued_at, a.state, a.comment, a.stage_list
    FROM execution_opencall c LEFT JOIN approvals_approvalrequest a ON a.id = c.id WHERE c.id = ANY(%s::uuid[])
"""

_encode = msgspec.json.Encoder().encode
_decode_metadata = msgspec.json.Decoder(CallMetadata).decode
_decode_payload = ExactDecoder(Payload).decode


class StoredCall(NamedTuple):
    """An open call as loaded by a worker."""

    record: AuditRecord
    stage: str
    fence: str | None
    due_at: datetime
    queued_at: datetime
    approval_state: str | None
    approval_comment: str | None
    approval_stages: str | None


class KeyRetention(NamedTuple):
    # None retains the key until a user settles the call.
    keep_s: float | None
    released: bool = False


class _Row(NamedTuple):
    id: str
    json: bytes


class CallStore:
    def __init__(self, database: Database, configuration: SnapshotCache, redaction: RedactionStore) -> None:
        self._database, self._configuration, self._redaction = database, configuration, redaction
        self._record_batcher, self._open_batcher, self._claim_batcher, self._finish_batcher = (
            Batcher(self._create_writer(sql), get_size=lambda row: len(row.json))
            for sql in (_RECORD, _OPEN, _CLAIM, _FINISH)
        )
        self._find_batcher = Batcher(self._find_records)
        self._load_batcher = Batcher(self._load_open_calls)

    async def record_call(self, call: CallContext) -> None:
        """Commit a call that finished without being stored as open."""
        # The caller gets this reply directly, so only paging or a workflow reads it again.
        is_read_again = call.payload.cut_at is not None or call.metadata.door == STEP
        record = await self._prepare_finished_record(call, is_read_again=is_read_again)
        await self._record_batcher.submit_item(_encode_row(record, sealed=True))
        log_finished_call(call.metadata)

    async def open_call(self, call: CallContext, stage: CallStage) -> bool:
        """Commit `call` with its idempotency key and approval request. Return False if another call holds the key."""
        row = _encode_row(
            AuditRecord(call.metadata, build_open_payload(call)),
            stage=stage.value,
            fence=call.lease.fencing_token,
            due_at=call.lease.deadline,
            key=call.key and call.key.digest,
            meaning=call.key and call.key.request_digest,
            hold=call.policy.approval_request,
        )
        return await self._open_batcher.submit_item(row)

    async def claim_call(self, call: CallContext) -> bool:
        """Set the stage to `sending`. Return False if another claim exists or the configuration changed. Idempotent."""
        claim = {
            "id": call.metadata.id,
            "fence": call.lease.fencing_token,
            "due_at": call.lease.deadline,
            "generation": call.snapshot.generation,
        }
        return await self._claim_batcher.submit_item(_Row(call.metadata.id, _encode(claim)))

    async def finish_call(self, call: CallContext, *, key: KeyRetention, settle_after: datetime | None) -> bool:
        """Move `call` to the audit log. Return False if it is no longer open under its lease."""
        webhook = None if call.is_inner or call.metadata.door == STEP else call.caller.agent.spec.webhook
        row = _encode_row(
            await self._prepare_finished_record(call, is_read_again=True),
            sealed=True,
            fence=call.lease.fencing_token,
            settle_after=settle_after,
            had_no_effect=call.had_no_effect,
            in_totals=bool(call.payload.totals),
            webhook=webhook,
            notice=webhook and _build_completion_notice(call),
            **key._asdict(),
        )
        if is_finished := await self._finish_batcher.submit_item(row):
            log_finished_call(call.metadata)
        return is_finished

    async def find_record(self, call_id: str) -> AuditRecord | None:
        return await self._find_batcher.submit_item(call_id)

    async def load_open_call(self, call_id: str) -> StoredCall | None:
        return await self._load_batcher.submit_item(call_id)

    async def _prepare_finished_record(self, call: CallContext, *, is_read_again: bool) -> AuditRecord:
        """Store the tokens and the original fields first, so that no committed record lacks them."""
        if call.issued_tokens:
            await self._redaction.insert_tokens(call)
        call.payload.encrypted_review = ""
        reduce = partial(reduce_payload, call)
        payload, encrypted_fields = await run_scan(call.payload, reduce) if call.redaction.stored_results else reduce()
        record = AuditRecord(call.metadata, payload)
        if encrypted_fields and (is_read_again or payload.store_payloads == "all"):
            # A new id, because a worker that has lost its lease must not replace the row of the one that finishes.
            payload.original_id = generate_id()
            await self._redaction.insert_original(record, encrypted_fields)
        return record

    async def _restore_originals(self, records: list[AuditRecord | None]) -> None:
        if ids := [record.payload.original_id for record in records if record and record.payload.original_id]:
            originals = await self._redaction.fetch_originals(ids)
            for index, record in enumerate(records):
                if record and (encrypted_fields := originals.get(record.payload.original_id)):
                    records[index] = record._replace(payload=restore_payload(record.payload, encrypted_fields))

    def _create_writer(self, sql: str) -> Callable[[list[_Row]], Awaitable[list[bool]]]:
        async def write_rows(rows: list[_Row]) -> list[bool]:
            if len({row.id for row in rows}) < len(rows):
                # Competing writes for one call, such as a cancellation and its worker's, must be serialized. The
                # batcher splits a batch that raises.
                raise ValueError("The batch contains a duplicate call id.")
            document = b"[%b]" % b",".join([row.json for row in rows])
            written = set(await self._database.fetch_rows(sql, [document.decode()]))
            return [(row.id,) in written for row in rows]

        return write_rows

    async def _find_records(self, ids: list[str]) -> list[AuditRecord | None]:
        rows_by_id = {
            pk: (metadata, body) for pk, metadata, body in await self._database.fetch_rows(_FIND, [_format_array(ids)])
        }
        records = [_decode_record(*rows_by_id[pk]) if pk in rows_by_id else None for pk in ids]
        await self._restore_originals(records)
        for record in records:
            if record and record.payload.subject_attributes:
                # A sealed record may hold an attribute that was not treated as a credential when it was stored.
                mask_payload_credentials(
                    record.payload, (await self._configuration.get_snapshot()).credential_attributes
                )
        return records

    async def _load_open_calls(self, ids: list[str]) -> list[StoredCall | None]:
        rows_by_id = {pk: columns for pk, *columns in await self._database.fetch_rows(_LOAD, [_format_array(ids)])}
        return [StoredCall(_decode_record(*row[:2]), *row[2:]) if (row := rows_by_id.get(pk)) else None for pk in ids]


def _format_array(ids: list[str]) -> str:
    return "{" + ",".join(ids) + "}"


def _decode_record(metadata: str, body: str | None) -> AuditRecord:
    payload = _decode_payload(body) if body else Payload(content=_("This call's details have been erased."))
    if payload.encrypted_original:
        payload = restore_payload(payload, payload.encrypted_original)
    return AuditRecord(_decode_metadata(metadata), payload)


def _encode_row(record: AuditRecord, *, sealed: bool = False, **extra: Any) -> _Row:
    body = encode_json(record.payload)
    if sealed:
        extra |= build_integrity_columns(record.metadata, body)
    return _Row(
        record.metadata.id, _encode({**msgspec.structs.asdict(record.metadata), "body": body.decode(), **extra})
    )


def insert_finished_calls(records: Iterable[AuditRecord]) -> None:
    """Insert synthetic `records`, for the demo or tests, through Django's connection."""
    document = b"[%b]" % b",".join([_encode_row(record, sealed=True).json for record in records])
    with django.db.connection.cursor() as cursor:
        cursor.execute(_RECORD, [document.decode()])


def _build_completion_notice(call: CallContext) -> str:
    metadata = call.metadata
    data = {
        name: getattr(metadata, name) or None
        for name in ("id", "tool", "status", "error_code", "subject", "subject_origin", "conversation")
    }
    return as_text(Notice(type="call.finished", data=data))
