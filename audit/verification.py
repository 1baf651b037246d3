"""Verifies every record against its seal, and the seal chain itself."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

import msgspec
from django.db import connection

from audit.checkpoints import Checkpoint, describe_checkpoint_mismatch
from audit.consumers import Span, fetch_rows, find_next_span
from audit.leaves import (
    CALL,
    CHANGE,
    EVENT,
    INVALID_MAC,
    TABLES,
    LeafRecord,
    decode_leaves,
    describe_record,
    fetch_leaf_records,
    fetch_records_with_macs,
)
from audit.macs import get_mac_keys
from audit.models import Change, Seal
from audit.sealing import compute_seal_digest
from toolhub.common.encryption import derive_keys

_BATCH_SIZE = 10_000
_MAX_REPORTED_FAULTS = 1000
_LAST_TXID = 2**64 - 1
_UNRECORDED_ERASURE = "erased without a record"
_SELECT_DUPLICATES = "SELECT unnest((array_agg(id ORDER BY txid, id))[2:]) FROM {} GROUP BY stamp HAVING count(*) > 1"


class Removals(NamedTuple):
    """The ids below which erasure and retention removed data, according to authentic change records."""

    calls_before: bytes
    payloads_before: bytes
    # An erasure that is recorded under the subject's id removed only payloads.
    subjects: dict[str, bytes]
    erased_before: bytes

    @classmethod
    def from_changes(cls) -> Removals:
        ends: dict[tuple[str, str], bytes] = defaultdict(bytes)
        for _pk, values, macs in fetch_records_with_macs(Change, "action IN ('erased', 'retired')"):
            if macs and macs.is_authentic(get_mac_keys(include_retired=True)):
                target, end = (values["kind"], values["name"]), UUID(msgspec.json.decode(values["after"])["before"])
                ends[target] = max(ends[target], CALL + end.bytes)
        subjects = {name: end for (kind, name), end in ends.items() if kind == "subject"}
        calls_before, erased_before = ends["calls", ""], max(subjects.values(), default=b"")
        return cls(calls_before, max(calls_before, ends["payloads", ""]), subjects, erased_before)

    def is_authorized(self, name: bytes, fault: str, subject: str | None) -> bool:
        """Return whether a recorded removal explains `fault`. `subject` is None if the entire record is missing."""
        if fault != _UNRECORDED_ERASURE:
            end = self.calls_before if subject is None else max(self.payloads_before, self.subjects.get(subject, b""))
            return name.startswith(CALL) and name < end
        # A redacted record does not name its erasure: that would link it to the digest of the subject's id.
        if name.startswith(CALL):
            return name < self.erased_before
        return bool(self.erased_before or (name.startswith(EVENT) and self.calls_before))


@dataclass
class VerificationResult:
    records: int = 0
    seals: int = 0
    unsealed: int = 0
    findings: list[str] = field(default_factory=list)
    unnamed: int = 0


def verify_audit_log(checkpoints: Iterable[Checkpoint] = ()) -> VerificationResult:
    result, removals = VerificationResult(), Removals.from_changes()
    # Each record's fault, with its subject if the payload is missing.
    faults: dict[bytes, tuple[str, str | None]] = {}

    def record_fault(name: bytes, fault: str, subject: str | None = None) -> None:
        nonlocal removals
        if fault in ("removed", "payload removed", _UNRECORDED_ERASURE):
            if not removals.is_authorized(name, fault, subject) and len(faults) < _MAX_REPORTED_FAULTS:
                # An erasure may have committed during verification.
                removals = Removals.from_changes()
            if removals.is_authorized(name, fault, subject):
                return
        if name in faults or len(faults) < _MAX_REPORTED_FAULTS:
            # A record that is missing from one span and present in another was moved.
            faults[name] = ("changed" if name in faults else fault, subject)
        else:
            result.unnamed += 1

    for sealed, records in _iter_span_records(result):
        result.records += len(records)
        result.unsealed += len(records) if sealed is None else 0
        for name, mac, payload_matches, subject, is_redacted in records:
            expected = mac if sealed is None else sealed.pop(name, None)
            if expected in (None, INVALID_MAC):
                record_fault(name, "inserted, or changed before it was sealed" if expected else "inserted")
            elif mac != expected:
                record_fault(name, "changed")
            elif is_redacted and payload_matches is not False:
                record_fault(name, _UNRECORDED_ERASURE)
            elif not payload_matches:
                record_fault(name, "payload removed" if payload_matches is None else "payload changed", subject)
        for name in sealed or ():
            record_fault(name, "removed")
    for kind, table in ((EVENT, "audit_callevent"), (CHANGE, "audit_change")):
        for (pk,) in fetch_rows(_SELECT_DUPLICATES.format(table)):
            faults.setdefault(kind + pk.to_bytes(16, signed=True), ("inserted", None))
    result.findings += [f"{fault}: {describe_record(name)}" for name, (fault, _subject) in faults.items()]
    result.findings += filter(None, map(describe_checkpoint_mismatch, checkpoints))
    return result


def _iter_span_records(result: VerificationResult) -> Iterator[tuple[dict[bytes, bytes] | None, list[LeafRecord]]]:
    """Prefetch on other connections, so that PostgreSQL and this process work in parallel."""

    def fetch_records(span: Span, is_sealed: bool) -> list[LeafRecord]:
        with closing(connection):
            return fetch_leaf_records(span, get_mac_keys(include_retired=is_sealed), with_payloads=True)

    with ThreadPoolExecutor(2) as pool:
        pending_reads: deque[tuple[dict[bytes, bytes] | None, Future[list[LeafRecord]]]] = deque()
        for span, sealed in _iter_spans(result):
            pending_reads.append((sealed, pool.submit(fetch_records, span, sealed is not None)))
            if len(pending_reads) > 2:
                sealed, records = pending_reads.popleft()
                yield sealed, records.result()
        yield from ((sealed, records.result()) for sealed, records in pending_reads)


def _iter_spans(result: VerificationResult) -> Iterator[tuple[Span, dict[bytes, bytes] | None]]:
    """Yield the spans of consecutive seals with their leaves, then the unsealed spans with None."""
    previous_digest, number, since, until, sealed = b"", 0, 0, 0, dict[bytes, bytes]()
    keys, key = derive_keys("seals"), None
    for seal in Seal.objects.order_by("number").iterator(100):
        if seal.number != number + 1:
            result.findings.append(
                f"removed: seal {number + 1}" + (f" to {seal.number - 1}" if seal.number > number + 2 else "")
            )
        elif key := next(
            (key for key in reversed(keys) if seal.digest == compute_seal_digest(seal, previous_digest, key)), None
        ):
            # A retired key is not valid for later seals.
            keys = keys[: keys.index(key) + 1]
        else:
            result.findings.append(f"changed or inserted: seal {seal.number}")
        leaves, previous_digest, number, until = (
            bytes(seal.leaves),
            bytes(seal.digest),
            seal.number,
            max(until, seal.until_txid),
        )
        result.seals += 1
        sealed.update(decode_leaves(leaves))
        if len(sealed) >= _BATCH_SIZE:
            yield Span(since=since, until=until, is_behind=True), sealed
            since, sealed = until, {}
    if key not in (None, keys[0]):
        result.findings.append(f"cut off: seal {number}, the last, is older than the secret key")
    yield Span(since=since, until=until, is_behind=True), sealed
    while (span := find_next_span(until, TABLES)) and span["is_behind"]:
        yield span, None
        until = span["until"]
    yield Span(since=until, until=_LAST_TXID, is_behind=False), None
