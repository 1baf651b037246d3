"""Seals finished records into a chain, within seconds of their commit."""

import hmac
from collections.abc import Sequence
from datetime import UTC

from django.db import transaction
from django.utils import timezone

from audit.alerts import raise_alert
from audit.consumers import acquire_transaction_lock, find_next_span
from audit.leaves import INVALID_MAC, TABLES, encode_leaf, fetch_leaf_records
from audit.macs import get_mac_keys
from audit.models import Alert, Instance, Seal
from toolhub.common.encryption import compute_key_fingerprints, derive_keys


def compute_seal_digest(seal: Seal, previous_digest: bytes, key: bytes) -> bytes:
    header = f"{seal.number} {seal.at.astimezone(UTC).isoformat()} {seal.until_txid} ".encode()
    return hmac.digest(key, previous_digest + header + bytes(seal.leaves), "sha256")


@transaction.atomic
def seal_next_batch(trusted_keys: Sequence[bytes] = ()) -> bool:
    """Return whether more records remain. Only key rotation passes `trusted_keys`, the MAC keys to accept."""
    # A worker that was disconnected from the database during a key rotation still has the old key.
    if not (trusted_keys or Instance.objects.filter(key_fingerprint=compute_key_fingerprints()[0]).exists()):
        return False
    if not acquire_transaction_lock("seals"):
        return False
    last_seal = Seal.objects.defer("leaves").order_by("number").last()
    span = find_next_span(last_seal.until_txid if last_seal else 0, TABLES)
    if span is None:
        return False
    records = fetch_leaf_records(span, trusted_keys or get_mac_keys(include_retired=False), with_payloads=False)
    seal = Seal(
        number=last_seal.number + 1 if last_seal else 1,
        at=timezone.now(),
        until_txid=span["until"],
        leaves=b"".join(map(encode_leaf, records)),
    )
    seal.digest = compute_seal_digest(seal, bytes(last_seal.digest) if last_seal else b"", derive_keys("seals")[0])
    seal.save(force_insert=True)
    if any(record.mac == INVALID_MAC for record in records):
        raise_tampering_alert()
    return span["is_behind"]


def raise_tampering_alert() -> None:
    raise_alert(kind=Alert.Kind.TAMPERING, target_kind="trail", target="")
