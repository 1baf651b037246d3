"""Build synthetic call records and insert them directly into the audit log."""

import uuid
from datetime import UTC, datetime

from django.db.models import Max

from audit.argument_index import index_next_batch
from audit.consumers import fetch_rows, get_position
from audit.leaves import TABLES
from audit.models import Seal
from audit.partitions import ensure_partitions
from audit.records import CallMetadata, Payload
from audit.sealing import seal_next_batch
from benchmarks.harness import wait_until
from toolhub.common.ids import generate_id_at
from toolhub.execution.domain.requests import AuditRecord
from toolhub.execution.storage.calls import insert_finished_calls
from toolhub.insights.rollups import aggregate_next_batch


def make_unique_name(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:10]}"


def build_call_record(at, tool, agent="bot", code="", ms=10.0, arguments=None, **metadata):
    at = at if isinstance(at, datetime) else datetime.fromtimestamp(at, UTC)
    status = "error" if code else "success"
    metadata = {"attempts": 1, "source": "shop", "upstream_ms": ms / 2, **metadata}
    return AuditRecord(
        CallMetadata(
            id=generate_id_at(at),
            at=at,
            door="rest",
            agent=agent,
            agent_id=0,
            tool=tool,
            version=1,
            status=status,
            error_code=code,
            duration_ms=ms,
            **metadata,
        ),
        Payload(arguments=arguments),
    )


def store_records(records):
    records = list(records)
    ensure_partitions(min(record.metadata.at for record in records))
    insert_finished_calls(records)
    return records


def drain_consumers():
    """Run sealing, rollups and argument indexing until they have processed every stored record."""

    def is_drained():
        for step in (seal_next_batch, aggregate_next_batch, index_next_batch):
            step()
        sealed = Seal.objects.aggregate(until=Max("until_txid", default=0))["until"]
        positions = [
            (TABLES, sealed),
            (["audit_call", "audit_usage"], get_position("rollups")),
            (["audit_call"], get_position("arguments")),
        ]
        return not any(
            fetch_rows(f"SELECT 1 FROM {table} WHERE txid >= '{since}' LIMIT 1")
            for tables, since in positions
            for table in tables
        )

    wait_until(is_drained)
