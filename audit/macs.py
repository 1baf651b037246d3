"""Computes record MACs. The key is not in the database, so SQL access alone cannot forge a MAC.

A version 1 MAC covers the record's values. A version 2 MAC covers the values that erasure retains, and a salted
commitment to the others. Redaction replaces those values and the salt, so the MAC cannot confirm a guess at them.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from audit.records import CallMetadata
from toolhub.common.encryption import derive_keys

MAC_BYTES = 16
SALT_BYTES = 16
VERSION_2_PREFIX = b"\x02"
# Stored MACs depend on this order. A new field may be included only when it differs from its default.
_AUTHENTICATED_FIELDS = """
    id door agent agent_id subject conversation tool version source write status error_code attempts upstream_status
    duration_ms upstream_ms idempotency_key cached degraded parent_id replay_of model
"""
_ERASABLE_FIELDS = ("subject", "conversation", "idempotency_key")
_get_authenticated_values = attrgetter(*_AUTHENTICATED_FIELDS.split())
_get_retained_values = attrgetter(*(name for name in _AUTHENTICATED_FIELDS.split() if name not in _ERASABLE_FIELDS))
_get_erasable_values = attrgetter(*_ERASABLE_FIELDS)
_COST_PRECISION = Decimal("1e-8")
_encode = msgspec.json.Encoder().encode


class MacInput(NamedTuple):
    table: str
    at: datetime
    retained: Sequence[Any]
    erasable: Sequence[Any]
    # In a redacted record, this holds the commitment instead.
    salt: bytes

    def compute_commitment(self) -> bytes:
        return hashlib.sha256(_encode((self.salt, self.erasable))).digest()

    def compute_mac(self, commitment: bytes, key: bytes = b"") -> bytes:
        return VERSION_2_PREFIX + _compute_mac(_encode((2, self.table, self.at, self.retained, commitment)), key)

    def compute_redaction_mac(self, mac: bytes, key: bytes = b"") -> bytes:
        """Authenticate the values of a redacted record, and bind them to the `mac` that its seal lists."""
        return _compute_mac(_encode(("redaction", mac, self)), key)


class StoredMacs(NamedTuple):
    mac: bytes
    redaction_mac: bytes | None
    mac_input: MacInput
    compute_version_1_mac: Callable[[bytes], bytes]

    def is_authentic(self, keys: Sequence[bytes], redaction_keys: Sequence[bytes] = (b"",)) -> bool:
        """No seal lists a redaction MAC, so by default only the current key is accepted for it."""
        mac, redaction_mac, mac_input, compute_version_1_mac = self
        is_redacted = redaction_mac is not None
        if is_redacted and all(redaction_mac != mac_input.compute_redaction_mac(mac, key) for key in redaction_keys):
            return False
        if not is_version_2(mac):
            return is_redacted or any(mac == compute_version_1_mac(key) for key in keys)
        commitment = mac_input.salt if is_redacted else mac_input.compute_commitment()
        return any(mac == mac_input.compute_mac(commitment, key) for key in keys)


def is_version_2(mac: bytes) -> bool:
    return len(mac) > MAC_BYTES


def build_call_mac_input(metadata: CallMetadata, payload_digest: bytes) -> MacInput:
    """`payload_digest` serves as the salt: it is unguessable, and it remains when retention deletes the payload."""
    retained = (
        _get_retained_values(metadata),
        metadata.cost.quantize(_COST_PRECISION, ROUND_HALF_UP),
        *_get_optional_values(metadata),
    )
    return MacInput("audit_call", metadata.at.astimezone(UTC), retained, _get_erasable_values(metadata), payload_digest)


def compute_call_mac(metadata: CallMetadata, payload_digest: bytes, key: bytes = b"") -> bytes:
    """Return the version 1 MAC of a call."""
    cost = metadata.cost.quantize(_COST_PRECISION, ROUND_HALF_UP)
    values = (_get_authenticated_values(metadata), metadata.at.astimezone(UTC), cost, payload_digest)
    return _compute_mac(_encode((*values, *_get_optional_values(metadata))), key)


def compute_row_mac(table: str, at: datetime, values: list[Any], key: bytes = b"") -> bytes:
    return _compute_mac(_encode((table, at.astimezone(UTC), values)), key)


def get_mac_keys(*, include_retired: bool) -> tuple[bytes, ...]:
    """A retired key may have leaked, so set `include_retired` only for records that a seal also lists."""
    return derive_keys("stamps")[: None if include_retired else 1]


def build_integrity_columns(metadata: CallMetadata, body: bytes) -> dict[str, str]:
    """Return a finished call's salt, payload digest and MAC columns in PostgreSQL's bytea hex format."""
    salt = os.urandom(SALT_BYTES)
    digest = hashlib.sha256(salt + body).digest()
    mac_input = build_call_mac_input(metadata, digest)
    return {
        "salt": f"\\x{salt.hex()}",
        "payload_digest": f"\\x{digest.hex()}",
        "stamp": f"\\x{mac_input.compute_mac(mac_input.compute_commitment()).hex()}",
    }


def _get_optional_values(metadata: CallMetadata) -> tuple[str, ...]:
    return (metadata.subject_origin,) if metadata.subject_origin else ()


def _compute_mac(message: bytes, key: bytes) -> bytes:
    return hashlib.blake2b(message, key=key or derive_keys("stamps")[0], digest_size=MAC_BYTES).digest()
