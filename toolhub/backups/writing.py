"""Writes a consistent snapshot of every table without blocking calls."""

from io import BufferedWriter
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile

import msgspec
from django.db import connection, transaction
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone
from psycopg.sql import SQL, Identifier

from audit.consumers import fetch_rows
from audit.models import Call, Instance
from toolhub.backups.archives import FORMAT, MANIFEST, Manifest
from toolhub.common.ids import extract_id_timestamp

_COLUMNS = """
    SELECT relname, array_agg(attname::text ORDER BY attnum) FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
    WHERE relnamespace = current_schema()::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition
        AND attnum > 0 AND NOT attisdropped AND relname NOT IN ('django_migrations', 'django_session')
    GROUP BY relname
"""


@transaction.atomic
def write_backup(file: IO[bytes], *, secret_key: str) -> None:
    fetch_rows("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
    oldest_call_id = Call.objects.order_by("id").values_list("id", flat=True).first()
    manifest = Manifest(
        format=FORMAT,
        at=timezone.now(),
        migrations=sorted(MigrationRecorder(connection).applied_migrations()),
        columns=dict(fetch_rows(_COLUMNS)),
        oldest_call=extract_id_timestamp(oldest_call_id) if oldest_call_id else timezone.now(),
        next_txid=fetch_rows("SELECT audit_txid(pg_snapshot_xmax(pg_current_snapshot()))::text::bigint")[0][0],
        key_fingerprint=Instance.objects.get().key_fingerprint,
        secret_key=secret_key,
    )
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive, connection.cursor() as cursor:
        archive.writestr(MANIFEST, msgspec.json.encode(manifest))
        for table, columns in manifest.columns.items():
            sql = SQL("COPY (SELECT {} FROM {}) TO STDOUT").format(
                SQL(", ").join(map(Identifier, columns)), Identifier(table)
            )
            with BufferedWriter(archive.open(table, "w", force_zip64=True), 1 << 20) as entry, cursor.copy(sql) as copy:
                for block in copy:
                    entry.write(block)
