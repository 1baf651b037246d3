"""Restores a backup into an empty database atomically, and finalizes the write calls that were in progress."""

from collections.abc import Iterable
from datetime import timedelta
from zipfile import ZipFile

import uvloop
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.utils.translation import gettext as _
from psycopg.sql import SQL, Composed, Identifier

from approvals import decisions
from audit.changes import record_change
from audit.consumers import fetch_rows
from audit.partitions import ensure_partitions
from audit.reason_codes import ReasonCode
from toolhub.backups.archives import Manifest
from toolhub.common.actors import Actor
from toolhub.common.errors import ToolhubError
from toolhub.execution.domain.call import Lease
from toolhub.execution.domain.rejections import build_unknown_outcome_error
from toolhub.execution.models import OpenCall
from toolhub.execution.pipeline.pipeline import Pipeline
from toolhub.execution.runtime.runtime import Runtime
from toolhub.execution.worker.runner import MAX_RECOVERIES, restore_call

_SEQUENCES = """
    SELECT table_name, column_name FROM information_schema.columns
    WHERE table_schema = current_schema() AND is_identity = 'YES'
"""
# These writes may have run after the backup was created. Make workers treat them as lost and never send them.
_PREVENT_WRITE_RESEND = f"""
    WITH writes AS (
        UPDATE execution_opencall SET stage = 'sending', fence = gen_random_uuid(), due_at = 'epoch',
            attempts = {MAX_RECOVERIES} WHERE write RETURNING id
    ) UPDATE workflows_run SET leased_until = '9000-01-01' WHERE id IN (TABLE writes)
"""


@transaction.atomic
def restore_database(archive: ZipFile, manifest: Manifest) -> None:
    if connection.introspection.table_names():
        raise ToolhubError(
            "This instance already has a database. Restore into an empty directory, or an empty database."
        )
    executor = MigrationExecutor(connection)
    if set(manifest.migrations) - executor.loader.graph.nodes.keys():
        raise ToolhubError("This backup was made by a newer version of Toolhub.")
    executor.migrate(_get_leaf_migrations(executor, manifest.migrations))
    ensure_partitions(manifest.oldest_call - timedelta(days=62))
    with connection.cursor() as cursor:
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED")
        cursor.execute(SQL("TRUNCATE {} CASCADE").format(_join_identifiers(manifest.columns)))
        for table, columns in manifest.columns.items():
            sql = SQL("COPY {} ({}) FROM STDIN").format(Identifier(table), _join_identifiers(columns))
            with archive.open(table) as entry, cursor.copy(sql) as copy:
                while block := entry.read(1 << 20):
                    copy.write(block)
    for table, column in fetch_rows(_SEQUENCES):
        fetch_rows(
            f'SELECT setval(pg_get_serial_sequence(%s, %s), max("{column}")) FROM "{table}" WHERE "{column}" > 0',
            [table, column],
        )
    [(current_txid,)] = fetch_rows("SELECT pg_snapshot_xmin(pg_current_snapshot())::text::bigint")
    txid_expression = f"($1::text::bigint + {max(0, manifest.next_txid - current_txid)})::text::xid8"
    fetch_rows(f"CREATE OR REPLACE FUNCTION audit_txid(xid8) RETURNS xid8 LANGUAGE sql STABLE RETURN {txid_expression}")
    fetch_rows(_PREVENT_WRITE_RESEND)
    fetch_rows("ANALYZE")


def end_unfinished_writes(actor: Actor, manifest: Manifest) -> int:
    record_change(actor=actor, action="restored", kind="trail", name="", after={"backup_of": manifest.at})
    call_ids = [str(pk) for pk in OpenCall.objects.filter(write=True).values_list("pk", flat=True)]
    for pk in call_ids:
        decisions.cancel_request(actor=actor, call_id=pk)
    uvloop.run(_mark_outcomes_unknown(call_ids))
    return len(call_ids)


async def _mark_outcomes_unknown(call_ids: list[str]) -> None:
    runtime = Runtime()
    runner = Pipeline(runtime, in_worker=True).runner
    await runtime.start()
    try:
        for pk in call_ids:
            if open_call := await runtime.stores.calls.load_open_call(pk):
                call = restore_call(open_call, await runtime.stores.configuration.get_snapshot())
                call.lease, call.metadata.attempts = Lease(open_call.fence), len(call.payload.attempts)
                call.record_decision("unclear", ReasonCode.RESTORED_BACKUP)
                call.set_error(
                    build_unknown_outcome_error(
                        _("Toolhub was restored from a backup that was made before this call ended.")
                    )
                )
                await runner.finish_call(call)
    finally:
        await runtime.stop()


def _get_leaf_migrations(executor: MigrationExecutor, applied: list[tuple[str, str]]) -> list[tuple[str, str]]:
    nodes = executor.loader.graph.node_map
    return [key for key in applied if not any(child.key in applied for child in nodes[key].children)]


def _join_identifiers(names: Iterable[str]) -> Composed:
    return SQL(", ").join(map(Identifier, names))
