"""Consumes the audit log in the background, reading each row exactly once although rows commit out of order."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypedDict

from django.db import connection, transaction
from django.db.models import BooleanField
from django.db.models.expressions import RawSQL

from audit.models import Position

BATCH_SIZE = 10_000
IN_SPAN = "txid >= %(since)s::text::xid8 AND txid < %(until)s::text::xid8"
# `audit_txid` is the identity function until a restore. It then offsets new txids above those of the old server.
_SELECT_XMIN = "SELECT audit_txid(pg_snapshot_xmin(pg_current_snapshot()))::text::bigint"
_END_OF_BATCH = f"""
    SELECT txid::text::bigint + 1 FROM (SELECT txid FROM {{}} WHERE {IN_SPAN} ORDER BY txid LIMIT {BATCH_SIZE}) batch
    ORDER BY batch.txid DESC LIMIT 1
"""
_HAS_LATER_ROWS = (
    "SELECT EXISTS (SELECT FROM {} WHERE txid >= %(until)s::text::xid8 AND txid < %(settled)s::text::xid8)"
)


class Span(TypedDict):
    since: int
    until: int
    # True if more rows were available than fit in one batch.
    is_behind: bool


def fetch_rows(sql: str, parameters: Any = None) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return list(cursor.fetchall()) if cursor.description else []


def acquire_transaction_lock(consumer: str, *, wait: bool = False) -> bool:
    """Take an advisory lock until the end of the transaction, and return whether it was acquired."""
    function = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
    return fetch_rows(f"SELECT {function}(hashtext(%s))", [consumer])[0][0] is not False


@contextmanager
def try_advisory_lock(lock_name: str) -> Iterator[bool]:
    """Yield whether a session-level lock was acquired. For long jobs, whose transaction would stall consumers."""
    [(is_acquired,)] = fetch_rows("SELECT pg_try_advisory_lock(hashtext(%s))", [lock_name])
    try:
        yield is_acquired
    finally:
        if is_acquired:
            fetch_rows("SELECT pg_advisory_unlock(hashtext(%s))", [lock_name])


def build_span_filter(span: Span) -> RawSQL:
    """Return a `QuerySet.filter` condition that selects the rows in `span`."""
    return RawSQL(IN_SPAN % {"since": "%s", "until": "%s"}, (span["since"], span["until"]), BooleanField())


def find_next_span(since: int, tables: Iterable[str]) -> Span | None:
    """Return a range of finished transactions with at most about BATCH_SIZE rows per table, or None if it is empty."""
    [(xmin,)] = fetch_rows(_SELECT_XMIN)
    ends = {
        table: end
        for table in tables
        for (end,) in fetch_rows(_END_OF_BATCH.format(table), {"since": since, "until": xmin})
    }
    truncated_ends = [
        end
        for table, end in ends.items()
        if fetch_rows(_HAS_LATER_ROWS.format(table), {"until": end, "settled": xmin})[0][0]
    ]
    return (
        Span(
            since=since,
            until=min(truncated_ends) if truncated_ends else max(ends.values()),
            is_behind=bool(truncated_ends),
        )
        if ends
        else None
    )


def get_position(consumer: str) -> int:
    return Position.objects.filter(follower=consumer).values_list("txid", flat=True).first() or 0


def consume_batch(consumer: str, tables: Collection[str], process_span: Callable[[Span], None]) -> bool:
    """Process one span and commit it with the new position, so reruns are idempotent. Return whether more remain."""
    with transaction.atomic():
        span = find_next_span(get_position(consumer), tables) if acquire_transaction_lock(consumer) else None
        if span:
            process_span(span)
            Position.objects.update_or_create(follower=consumer, defaults={"txid": span["until"]})
        return span is not None and span["is_behind"]


def drain_backlog(process_batch: Callable[[], bool], *, timeout_s: float = 20) -> None:
    deadline = time.monotonic() + timeout_s
    while process_batch() and time.monotonic() < deadline:
        pass
