"""Creates the monthly partitions of the call tables in advance, so that inserts never wait for one."""

from datetime import UTC, datetime

from django.db import connection, transaction
from django.utils import timezone

from audit.models import Call, CallPayload
from toolhub.common.ids import compute_min_id

MONTHS_AHEAD = 6
_ADVISORY_LOCK_ID = 7_461_001


def ensure_partitions(since: datetime | None = None) -> None:
    now = timezone.now()
    months = range(_to_month_number(since or now), _to_month_number(now) + MONTHS_AHEAD + 1)
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_ADVISORY_LOCK_ID])
        cursor.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        existing = {name for (name,) in cursor.fetchall()}
        for table in (Call._meta.db_table, CallPayload._meta.db_table):
            for month in months:
                partition = f"{table}_{_get_month_start(month):%Y_%m}"
                if partition in existing:
                    continue
                # ATTACH PARTITION does not block inserts. CREATE TABLE ... PARTITION OF does.
                cursor.execute(f"CREATE TABLE {partition} (LIKE {table} INCLUDING DEFAULTS)")
                cursor.execute(
                    f"ALTER TABLE {table} ATTACH PARTITION {partition} FOR VALUES FROM (%s) TO (%s)",
                    [str(compute_min_id(_get_month_start(month))), str(compute_min_id(_get_month_start(month + 1)))],
                )


def _to_month_number(timestamp: datetime) -> int:
    timestamp = timestamp.astimezone(UTC)
    return timestamp.year * 12 + timestamp.month - 1


def _get_month_start(month_number: int) -> datetime:
    return datetime(month_number // 12, month_number % 12 + 1, 1, tzinfo=UTC)
