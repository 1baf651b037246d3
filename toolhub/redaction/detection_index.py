"""Indexes the detection counts of finished calls, behind the call path."""

from contextlib import suppress

import msgspec

from audit.consumers import IN_SPAN, Span, consume_batch, fetch_rows
from toolhub.redaction.models import Detection

CONSUMER = "detections"
_SELECT_CALLS = f"""
    SELECT c.id, agent, tool, source, model, body FROM audit_call c,
        LATERAL (SELECT body FROM audit_callpayload WHERE id = c.id LIMIT 1) payload
    WHERE {IN_SPAN} AND strpos(body, '"detections":{{') > 0
"""


class _Detections(msgspec.Struct):
    detections: dict[str, int] = {}


def index_next_batch() -> bool:
    return consume_batch(CONSUMER, ["audit_call"], _index_span)


def _index_span(span: Span) -> None:
    detections = []
    for call_id, agent, tool, source, model, body in fetch_rows(_SELECT_CALLS, span):
        # A body that was tampered with must not stop the index.
        with suppress(msgspec.DecodeError):
            detections += [
                Detection(
                    call_id=call_id, type=name, value_count=count, agent=agent, tool=tool, source=source, model=model
                )
                for name, count in msgspec.json.decode(body, type=_Detections).detections.items()
            ]
    Detection.objects.bulk_create(detections, batch_size=2000, ignore_conflicts=True)
