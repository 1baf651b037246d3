"""Assigns idempotency keys, and decides whether a repeated write is replayed or rejected as a duplicate."""

from contextlib import suppress
from http import HTTPStatus
from typing import Any

from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from toolhub.common.canonical_json import encode_canonical_json
from toolhub.common.encryption import compute_keyed_digest
from toolhub.common.errors import Invalid, ToolhubError
from toolhub.execution.domain.call import CallContext, IdempotencyDigests
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.domain.requests import AuditRecord, CallRequest
from toolhub.execution.pipeline.replay_notices import describe_repeat, describe_skipped_write, is_same_request
from toolhub.execution.pipeline.settlements import apply_settlement
from toolhub.execution.pipeline.steps.arguments import parse_arguments
from toolhub.execution.runtime.stores import Stores
from toolhub.execution.storage.calls import KeyRetention

# `shared` is for an idempotent call that awaits approval: identical calls share one approval request.
EXPLICIT, DERIVED, REPEAT, SHARED = "explicit", "derived", "repeat", "shared"
DEDUPLICATION_WINDOW_S = 600
DAY_S = 24 * 3600
_MAX_COMPARED_CALLS = 200


class KeyReused(ToolhubError):
    http_status = 422


def assign_key(call: CallContext, request: CallRequest) -> None:
    spec = call.tool.spec
    if request.run_id and not spec.writes:
        return
    if request.idempotency_key:
        _set_key(call, EXPLICIT, request.idempotency_key)
    elif request.repeat_of and spec.writes:
        # Ensures that a retried /repeat request runs once.
        _set_key(call, REPEAT, request.rerun_id or request.repeat_of.metadata.id + "resumed" * request.resumes)
    elif spec.writes and not spec.idempotent and not call.is_inner:
        _set_key(call, DERIVED)


def assign_shared_key(call: CallContext) -> None:
    if call.key is None:
        # Calls that differ in a templated value, such as the tenant or a credential, are different requests.
        name = (
            compute_keyed_digest("idempotency", encode_canonical_json(call.request_identity))
            if call.upstream_context
            else ""
        )
        _set_key(call, SHARED, name)


def compute_derived_key(call: CallContext) -> IdempotencyDigests:
    return _compute_key(call, _get_non_default_arguments(call))


def infer_key(call: CallContext, request: CallRequest) -> None:
    """Set the key of a call that was rejected before it had one. An earlier tool version may have accepted it."""
    with suppress(Invalid):
        if not call.is_inner and not request.repeat_of:
            call.payload.key_kind = EXPLICIT if request.idempotency_key else DERIVED
            call.key = _compute_key(call, parse_arguments(request.arguments, []), EXPLICIT, request.idempotency_key)


def describe_earlier_call(original: AuditRecord) -> str:
    outcome = original.metadata.error_code or original.metadata.status
    message = _("Note that the same write was sent earlier, as call {id}, which stands as {outcome}.")
    return message.format(id=original.metadata.id, outcome=outcome)


async def find_earlier_call(stores: Stores, key: IdempotencyDigests) -> AuditRecord | None:
    holder = await stores.keys.find_holder(key)
    if holder is None:
        return None
    if holder.request_digest != key.request_digest:
        raise KeyReused(_("This Idempotency-Key was used for a different request. Use a new key for each new request."))
    return await stores.calls.find_record(holder.call_id)


async def check_repeat(stores: Stores, call: CallContext, request: CallRequest) -> None:
    """Reject a deliberate repeat of a write while the previous one is pending or its outcome is unknown."""
    if request.rerun_id or not call.metadata.write:
        return
    for earlier in (request.repeat_of, await find_earlier_call(stores, compute_derived_key(call))):
        if earlier and _is_unresolved(await apply_settlement(stores.database, earlier)):
            raise _reject_duplicate(call, earlier)


async def check_plain_retry(stores: Stores, call: CallContext, original: AuditRecord) -> None:
    """Raise CallRejected unless `call` is unambiguously a retry of `original`."""
    metadata = original.metadata
    if is_same_request(call, original):
        return
    if call.payload.key_kind == SHARED and metadata.write and await stores.keys.has_write_since(metadata):
        raise _reject_duplicate(call, original)
    if call.payload.key_kind != DERIVED:
        return
    is_ambiguous = (
        not (metadata.subject or metadata.conversation)
        or metadata.conversation != call.metadata.conversation
        or await stores.keys.has_write_since(metadata)
        or (
            not metadata.conversation
            and await stores.keys.has_implicit_conversation_ended(
                metadata.at, metadata.agent_id, metadata.subject, metadata.subject_origin
            )
        )
        or await _has_user_message_since(stores, call, original)
    )
    if is_ambiguous:
        raise _reject_duplicate(call, await apply_settlement(stores.database, original))


def get_key_retention(call: CallContext) -> KeyRetention:
    """Return how long the idempotency key of the finished `call` is retained."""
    kind, error = call.payload.key_kind, call.payload.error
    if call.metadata.error_code == ErrorCode.OUTCOME_UNKNOWN:
        return KeyRetention(keep_s=None)
    if kind == EXPLICIT or call.payload.partly_done or call.metadata.error_code == ErrorCode.REJECTED:
        # After a retryable error, the caller retries with the same key.
        return KeyRetention(DAY_S, released=bool(error and error.retryable))
    return KeyRetention(0 if error or kind == SHARED else DAY_S if call.payload.approval else DEDUPLICATION_WINDOW_S)


def _compute_key(call: CallContext, arguments: dict[str, Any], kind: str = "", name: str = "") -> IdempotencyDigests:
    metadata = call.metadata
    request_digest = compute_keyed_digest(
        "idempotency", encode_canonical_json([metadata.agent_id, metadata.subject_key, metadata.tool, arguments])
    )
    # Each verified subject has its own namespace of keys, so that it cannot occupy or probe the keys of another.
    namespace = [metadata.subject_key] if metadata.subject_origin else []
    return IdempotencyDigests(
        compute_keyed_digest("idempotency", encode_canonical_json([kind, metadata.agent_id, name, *namespace]))
        if name
        else request_digest,
        request_digest,
    )


def _set_key(call: CallContext, kind: str, name: str = "") -> None:
    call.key, call.payload.key_kind = _compute_key(call, _get_non_default_arguments(call), kind, name), kind
    call.metadata.idempotency_key = call.metadata.idempotency_key or f"{kind}:{call.key.digest}"


def _get_non_default_arguments(call: CallContext) -> dict[str, Any]:
    defaults = call.tool.validator.shape.defaults if call.tool.spec.fill_defaults else {}
    return {
        name: value
        for name, value in call.explicit_arguments.items()
        if name not in defaults or defaults[name] != value
    }


async def _has_user_message_since(stores: Stores, call: CallContext, original: AuditRecord) -> bool:
    """Every call of a turn carries the same `request`, so only a different one is a new message from the user."""
    same_turn = ("", original.payload.request)
    if call.payload.request not in same_turn or await stores.keys.has_posted_request_since(original.metadata):
        return True
    call_ids = await stores.keys.find_calls_with_request_since(original.metadata, limit=_MAX_COMPARED_CALLS + 1)
    if len(call_ids) > _MAX_COMPARED_CALLS:
        return True
    for call_id in call_ids:
        # One at a time, since a record may hold megabytes.
        if (later_record := await stores.calls.find_record(call_id)) and later_record.payload.request not in same_turn:
            return True
    return False


def _is_unresolved(record: AuditRecord) -> bool:
    return record.metadata.status == "pending" or record.metadata.error_code == ErrorCode.OUTCOME_UNKNOWN


def _reject_duplicate(call: CallContext, original: AuditRecord) -> CallRejected:
    metadata = original.metadata
    call.record_decision("refused", ReasonCode.DUPLICATE, id=metadata.id)
    if metadata.status == "pending":
        state = _("It is still pending. Check on that call instead of sending another.")
    elif metadata.error_code == ErrorCode.OUTCOME_UNKNOWN:
        state = _("Its outcome is unknown, and a person must settle it first. Do not repeat it.")
    else:
        outcome_text = (
            _("It ended as: {why}").format(why=original.payload.content)
            if metadata.error_code
            else _("It was carried out.")
        )
        if metadata.upstream_status == HTTPStatus.ACCEPTED and not metadata.error_code:
            outcome_text = _("The service accepted it for later processing.")
        state = f"{outcome_text} {describe_repeat(call.metadata.id)}"
    return CallRejected(ErrorCode.DUPLICATE, f"{describe_skipped_write(metadata)} {state}")
