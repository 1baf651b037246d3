"""Redacts personal data in sealed records. Each record keeps its sealed MAC and gets a redaction MAC."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import batched
from typing import Any

import msgspec
import pgtrigger
from django.db.models import Max, QuerySet
from msgspec.structs import replace

from audit.consumers import fetch_rows
from audit.leaves import INVALID_MAC, fetch_records_with_macs, parse_call
from audit.macs import MacInput, StoredMacs, build_call_mac_input, get_mac_keys, is_version_2
from audit.models import AuthenticatedRecord, Call, CallEvent, Change, Seal
from audit.records import METADATA_AS_JSON
from toolhub.common.encryption import compute_keyed_digest
from toolhub.common.models import JSONTextField

ERASED_SUBJECT = "[erased]"
_BATCH_SIZE = 2000
_CALL_COLUMNS = f"id, {METADATA_AS_JSON}, payload_digest, stamp, redaction_mac, conversation, txid::text::bigint"
_SELECT_CALLS = f"SELECT {_CALL_COLUMNS} FROM audit_call c WHERE id = ANY(%s)"
_JSON_FIELD = JSONTextField()

type Columns = dict[str, Any]


def compute_subject_digest(subject: str) -> str:
    """Return the name of an erasure's change record. The redacted records do not refer to it."""
    return compute_keyed_digest("erasures", subject.encode())


def redact_calls(calls: QuerySet[Call], conversation_aliases: dict[str, str]) -> int:
    """Return the number of calls. The caller deletes their payloads and records the erasure."""
    call_ids, get_keys = list(calls.values_list("id", flat=True)), _build_key_selector()
    for batch in batched(call_ids, _BATCH_SIZE, strict=False):
        updates = []
        for pk, *stored, conversation, txid in fetch_rows(_SELECT_CALLS, [list(batch)]):
            columns = {
                "subject": ERASED_SUBJECT,
                "conversation": conversation_aliases[conversation],
                "idempotency_key": "",
            }
            metadata, macs = parse_call(*stored)
            salt, redaction_mac = b"", INVALID_MAC
            if metadata and macs:
                build_input = partial(build_call_mac_input, replace(metadata, **columns))
                salt, redaction_mac = _authenticate_redaction(macs, get_keys(txid), build_input)
            updates.append({"id": pk, **columns, "payload_digest": salt, "redaction_mac": redaction_mac})
        _update_rows(Call, updates)
    return len(call_ids)


def redact_records[M: AuthenticatedRecord](records: QuerySet[M], redact_values: Callable[[Columns], Columns]) -> int:
    """Return the number of records changed. `redact_values` maps columns, with JSON as text, to replacements."""
    model, get_keys, changed_count = records.model, _build_key_selector(), 0
    # Locked, because erasures of two subjects may redact the same change.
    for batch in batched(records.select_for_update().values_list("pk", "txid"), _BATCH_SIZE, strict=False):
        txids, updates = dict(batch), []
        for pk, values, macs in fetch_records_with_macs(model, "id = ANY(%s)", [list(txids)]):
            if (redacted := values | redact_values(values)) == values:
                continue
            salt, redaction_mac = b"", INVALID_MAC
            if macs:
                build_input = partial(model.build_mac_input, macs.mac_input.at, redacted)
                salt, redaction_mac = _authenticate_redaction(macs, get_keys(int(txids[pk])), build_input)
            updates.append({"id": pk, **redacted, "salt": salt, "redaction_mac": redaction_mac})
        _update_rows(model, updates)
        changed_count += len(updates)
    return changed_count


def redact_events(events: QuerySet[CallEvent]) -> int:
    """Remove comments and the end user's identity. A reviewer's name is retained."""

    def redact_event(values: Columns) -> Columns:
        is_by_end_user = "actor" in CallEvent.get_erasable_fields(values)
        return {"comment": ""} | ({"actor": ERASED_SUBJECT} if is_by_end_user else {})

    return redact_records(events.filter(redaction_mac=None), redact_event)


def redact_change_documents(changes: QuerySet[Change], redact_document: Callable[[dict[str, Any]], Any]) -> int:
    """Apply `redact_document` to `before` and `after`, in the changes where those are erasable."""

    def redact_change(values: Columns) -> Columns:
        replacements = {}
        for name in {"before", "after"}.intersection(Change.get_erasable_fields(values)):
            document = _JSON_FIELD.from_db_value(values[name], None, None)
            if isinstance(document, dict) and (redacted := redact_document(document)) != document:
                replacements[name] = _JSON_FIELD.get_prep_value(redacted)
        return replacements

    return redact_records(changes, redact_change)


def renew_redaction_macs(trusted_keys: Sequence[bytes]) -> None:
    """Recompute redaction MACs with the current key. Invalid MACs are left unchanged, so they stay detectable."""

    def renew_macs(model: type[Call | AuthenticatedRecord], records: Iterable[tuple[Any, StoredMacs | None]]) -> None:
        updates = [
            {"id": pk, "redaction_mac": macs.mac_input.compute_redaction_mac(macs.mac)}
            for pk, macs in records
            if macs and macs.is_authentic(get_mac_keys(include_retired=True), trusted_keys)
        ]
        _update_rows(model, updates)

    def fetch_id_batches(model: type[Call | AuthenticatedRecord]) -> Iterable[list[Any]]:
        ids = model._default_manager.filter(redaction_mac__isnull=False).values_list("pk", flat=True)
        return map(list, batched(ids, _BATCH_SIZE, strict=False))

    for batch in fetch_id_batches(Call):
        renew_macs(Call, ((row[0], parse_call(*row[1:5])[1]) for row in fetch_rows(_SELECT_CALLS, [batch])))
    for model in (CallEvent, Change):
        for batch in fetch_id_batches(model):
            records = fetch_records_with_macs(model, "id = ANY(%s)", [batch])
            renew_macs(model, ((pk, macs) for pk, _values, macs in records))


def _build_key_selector() -> Callable[[int], Sequence[bytes]]:
    """Return a function from a record's txid to the keys that verification accepts for its MAC."""
    sealed_until = Seal.objects.aggregate(txid=Max("until_txid", default=0))["txid"]
    return lambda txid: get_mac_keys(include_retired=txid < sealed_until)


def _authenticate_redaction(
    macs: StoredMacs, keys: Sequence[bytes], build_input: Callable[[bytes], MacInput]
) -> tuple[bytes, bytes]:
    """Return the salt's replacement and the redaction MAC, which is invalid if the record had been tampered with."""
    if not macs.is_authentic(keys):
        return b"", INVALID_MAC
    if macs.redaction_mac is not None:
        commitment = macs.mac_input.salt
    else:
        commitment = macs.mac_input.compute_commitment() if is_version_2(macs.mac) else b""
    return commitment, build_input(commitment).compute_redaction_mac(macs.mac)


def _update_rows(model: type[Call | AuthenticatedRecord], updates: list[Columns]) -> None:
    if not updates:
        return
    table = model._meta.db_table
    assignments = ", ".join(f"{name} = r.{name}" for name in updates[0] if name != "id")
    document = [
        {name: f"\\x{value.hex()}" if isinstance(value, bytes) else value for name, value in update.items()}
        for update in updates
    ]
    sql = f"UPDATE {table} t SET {assignments} FROM json_populate_recordset(NULL::{table}, %s) r WHERE t.id = r.id"
    with pgtrigger.ignore(f"{model._meta.label}:insert_only"):
        fetch_rows(sql, [msgspec.json.encode(document).decode()])
