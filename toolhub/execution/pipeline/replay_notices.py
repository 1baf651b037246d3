"""Notices that tell a model that its write was deduplicated, and how to repeat it deliberately."""

from datetime import UTC

from django.utils.translation import gettext as _

from audit.records import STEP, CallMetadata
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.requests import AuditRecord

REPEAT_ROUTE = "POST /api/v1/calls/{id}/repeat"


def describe_replay(call: CallContext, original: AuditRecord, *, has_explicit_key: bool) -> str:
    """Return the `content` for `call`, which receives the reply of `original`."""
    metadata, payload = original
    # An error implies no effect, unless it lists the completed steps of a workflow.
    claims_effect = metadata.write and (not payload.error or payload.partly_done)
    if not claims_effect or call.metadata.door == STEP or is_same_request(call, original):
        return payload.content
    if has_explicit_key:
        # The model may or may not have seen the first reply. This text is true in both cases.
        notice = _(
            "This is the reply to call {id}, sent at {time} UTC with the same Idempotency-Key. "
            "Nothing ran a second time."
        ).format(id=metadata.id, time=_format_time(metadata))
        if not _is_possibly_new_request(call, original):
            return payload.content
    else:
        notice = f"{describe_skipped_write(metadata)} " + _("This is the reply to that earlier call:")
    advice = "" if metadata.status == "pending" or payload.error else "\n" + describe_repeat(metadata.id)
    return f"{notice}\n{payload.content}{advice}"


def is_same_request(call: CallContext, original: AuditRecord) -> bool:
    """Return whether the host resent the request that created `original`. The model then never received that reply."""
    return bool(call.payload.request_id) and call.payload.request_id == original.payload.request_id


def describe_skipped_write(original: CallMetadata) -> str:
    message = _("Nothing ran now, because the same write was sent at {time} UTC as call {id}.")
    return message.format(time=_format_time(original), id=original.id)


def describe_repeat(call_id: str) -> str:
    message = _("If the user really wants this once more, repeat it on purpose: {action}.")
    return message.format(action=REPEAT_ROUTE.format(id=call_id))


def _is_possibly_new_request(call: CallContext, original: AuditRecord) -> bool:
    """The key of a turn identifies one model message, so a resent turn yields identical result messages."""
    return (
        call.metadata.door != "turn"
        or bool(call.payload.request_id)
        or call.payload.request != original.payload.request
    )


def _format_time(metadata: CallMetadata) -> str:
    return f"{metadata.at.astimezone(UTC):%H:%M:%S}"
