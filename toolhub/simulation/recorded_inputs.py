"""Reads the lookups and the history of recorded calls from the audit log."""

from collections import defaultdict
from functools import cached_property
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

from msgspec.structs import replace

from audit.records import INTERNAL_ENTRY_POINTS, RULE_ENTRY_POINTS
from toolhub.common.canonical_json import encode_canonical_json
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.requests import AuditRecord
from toolhub.execution.models import CallEntry, Settlement, UnknownOutcome
from toolhub.execution.pipeline.steps.rule_history import HistoryBuilder
from toolhub.execution.storage.history import MAX_SCANNED_ROWS
from toolhub.execution.storage.keys import IMPLICIT_CONVERSATION_IDLE
from toolhub.execution.storage.scans import iter_record_batches
from toolhub.policy.inputs import HistoryRequest, LookupRequest


class LookupLoader:
    """Loads the lookups of several calls in one query, when the first is needed."""

    def __init__(self, call_ids: list[str]) -> None:
        self._call_ids = call_ids

    @cached_property
    def lookups_by_call(self) -> dict[str | None, list[AuditRecord]]:
        lookups = defaultdict(list)
        entries = CallEntry.objects.filter(parent_id__in=self._call_ids, door__in=RULE_ENTRY_POINTS)
        for batch in iter_record_batches(entries):
            for record in batch:
                lookups[record.metadata.parent_id].append(record)
        return lookups


class AuditLogInputs(NamedTuple):
    loader: LookupLoader
    call_id: str

    def find_lookup(self, request: LookupRequest) -> AuditRecord | None:
        """Return the record with the same tool and arguments. A lookup's record also serves a preview."""
        expected_arguments = encode_canonical_json(request.arguments)
        return next(
            (
                lookup
                for lookup in self.loader.lookups_by_call[self.call_id]
                if lookup.metadata.tool == request.tool
                and encode_canonical_json(lookup.payload.arguments_sent) == expected_arguments
            ),
            None,
        )

    def load_history(self, call: CallContext, request: HistoryRequest) -> list[dict[str, Any]]:
        """Return the calls that began before `call`, each with its final status."""
        builder, metadata = HistoryBuilder(call, request), call.metadata
        entries = CallEntry.objects.filter(
            agent_id=metadata.agent_id,
            subject=metadata.subject,
            subject_origin=metadata.subject_origin,
            conversation=metadata.conversation,
            id__lt=metadata.id,
        ).exclude(door__in=INTERNAL_ENTRY_POINTS)
        rows = list(entries.order_by("-id").values_list("at", "id", "replay_of", "tool")[:MAX_SCANNED_ROWS])
        if not metadata.conversation:
            gaps = (later - earlier for later, earlier in pairwise([metadata.at, *(row[0] for row in rows)]))
            rows = rows[: len(list(takewhile(lambda gap: gap <= IMPLICIT_CONVERSATION_IDLE, gaps)))]
        call_ids = [
            original or pk for _at, pk, original, tool in rows if request.tools is None or tool in request.tools
        ]
        settled = UnknownOutcome.objects.filter(id__in=call_ids, state=Settlement.HAPPENED).values_list("id", flat=True)
        happened_ids = set(map(str, settled))
        for batch in iter_record_batches(CallEntry.objects.filter(id__in=call_ids)):
            for earlier, payload in batch:
                status = "success" if earlier.id in happened_ids else earlier.status
                builder.add_record(AuditRecord(replace(earlier, status=status), payload))
        return builder.build_history()
