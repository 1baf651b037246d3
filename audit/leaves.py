"""Reads the records of a transaction span and encodes them as the leaves of a seal."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from audit.consumers import IN_SPAN, Span, fetch_rows
from audit.macs import (
    MAC_BYTES,
    VERSION_2_PREFIX,
    StoredMacs,
    build_call_mac_input,
    compute_call_mac,
    compute_row_mac,
    is_version_2,
)
from audit.models import AuthenticatedRecord, CallEvent, Change
from audit.records import METADATA_AS_JSON, CallMetadata
from toolhub.common.models import JSONTextField

CALL, EVENT, CHANGE = b"c", b"e", b"x"
TABLES = ("audit_call", "audit_callevent", "audit_change")
# A leaf is the record's kind and id, followed by its MAC.
RECORD_KEY_BYTES = 17
LEAF_BYTES = RECORD_KEY_BYTES + MAC_BYTES
INVALID_MAC = bytes(MAC_BYTES)


_PAYLOAD_MATCHES = (
    "(SELECT sha256(salt || convert_to(body, 'UTF8')) = payload_digest FROM audit_callpayload WHERE id = c.id)"
)
_CALLS = f"""
    SELECT uuid_send(id), {METADATA_AS_JSON}, payload_digest, stamp, redaction_mac, {{}}
    FROM audit_call c WHERE {IN_SPAN}
"""
_READABLE_TIME = "CASE WHEN at BETWEEN '1970-01-01' AND '9000-01-01' THEN at END"
_decode_metadata = msgspec.json.Decoder(CallMetadata).decode


class LeafRecord(NamedTuple):
    name: bytes
    # The record's MAC, or INVALID_MAC if the MAC does not match the record's values.
    mac: bytes
    # None for a call whose payload was deleted.
    payload_matches: bool | None = True
    subject: str = ""
    is_redacted: bool = False


def encode_leaf(record: LeafRecord) -> bytes:
    """An uppercase tag marks a version 2 MAC, so that a sealed record cannot be downgraded to version 1."""
    tag = record.name[:1].upper() if is_version_2(record.mac) else record.name[:1]
    return tag + record.name[1:] + record.mac[-MAC_BYTES:]


def decode_leaves(leaves: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each record's name and MAC."""
    for start in range(0, len(leaves), LEAF_BYTES):
        tag, mac = leaves[start : start + 1], leaves[start + RECORD_KEY_BYTES : start + LEAF_BYTES]
        yield (
            tag.lower() + leaves[start + 1 : start + RECORD_KEY_BYTES],
            VERSION_2_PREFIX + mac if tag.isupper() else mac,
        )


def fetch_leaf_records(span: Span, keys: Sequence[bytes], *, with_payloads: bool) -> list[LeafRecord]:
    records = []
    sql = _CALLS.format(_PAYLOAD_MATCHES if with_payloads else "true")
    for pk, text, payload_digest, mac, redaction_mac, matches in fetch_rows(sql, span):
        metadata, macs = parse_call(text, payload_digest, mac, redaction_mac)
        if metadata and macs and macs.is_authentic(keys):
            records.append(LeafRecord(CALL + pk, mac, matches, metadata.subject, redaction_mac is not None))
        else:
            records.append(LeafRecord(CALL + pk, INVALID_MAC))
    for kind, model in ((EVENT, CallEvent), (CHANGE, Change)):
        for pk, _values, macs in fetch_records_with_macs(model, IN_SPAN, span):
            name = kind + pk.to_bytes(16, signed=True)
            if macs and macs.is_authentic(keys):
                records.append(LeafRecord(name, macs.mac, is_redacted=macs.redaction_mac is not None))
            else:
                records.append(LeafRecord(name, INVALID_MAC))
    return records


def parse_call(
    metadata_json: str, payload_digest: bytes, mac: bytes, redaction_mac: bytes | None
) -> tuple[CallMetadata, StoredMacs] | tuple[None, None]:
    """Return (None, None) if the row holds a value that Toolhub never writes."""
    try:
        metadata = _decode_metadata(metadata_json)
        mac_input = build_call_mac_input(metadata, payload_digest)
    except msgspec.DecodeError, ArithmeticError:
        return None, None
    return metadata, StoredMacs(mac, redaction_mac, mac_input, partial(compute_call_mac, metadata, payload_digest))


def fetch_records_with_macs(
    model: type[AuthenticatedRecord], condition: str, parameters: Any = None
) -> Iterator[tuple[int, dict[str, Any], StoredMacs | None]]:
    """Yield each record's id, its values with JSON as text, and its MACs, which are None if `at` is unreadable."""
    columns = f"id, stamp, redaction_mac, salt, {_READABLE_TIME}, {', '.join(model.authenticated_fields)}"
    sql = f"SELECT {columns} FROM {model._meta.db_table} WHERE {condition}"
    for pk, mac, redaction_mac, salt, at, *row in fetch_rows(sql, parameters):
        values = dict(zip(model.authenticated_fields, row, strict=True))
        version_1 = partial(_compute_version_1_mac, model, at, row)
        yield pk, values, at and StoredMacs(mac, redaction_mac, model.build_mac_input(at, values, salt), version_1)


def describe_record(name: bytes) -> str:
    kind, pk = name[:1], name[1:]
    return (
        f"call {UUID(bytes=pk)}"
        if kind == CALL
        else f"{'decision' if kind == EVENT else 'change'} {int.from_bytes(pk, signed=True)}"
    )


def _compute_version_1_mac(model: type[AuthenticatedRecord], at: datetime, values: list[Any], key: bytes) -> bytes:
    """JSON values are hashed as their stored text, as they were when the MAC was created."""
    stored = [
        msgspec.Raw(value) if value is not None and isinstance(model._meta.get_field(name), JSONTextField) else value
        for name, value in zip(model.authenticated_fields, values, strict=True)
    ]
    return compute_row_mac(model._meta.db_table, at, stored, key)
