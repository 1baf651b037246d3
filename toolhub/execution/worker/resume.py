"""Prepares a stored call for execution, or raises CallRejected or WriteBlocked."""

from datetime import UTC, datetime, timedelta

import msgspec
from django.utils.translation import gettext as _

from approvals.models import ApprovalState
from approvals.specs import Stage
from audit.models import ErrorCode
from toolhub.execution.domain.call import CallContext, RunInner
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.domain.requests import get_recorded_arguments
from toolhub.execution.pipeline.steps.arguments import set_arguments
from toolhub.execution.pipeline.steps.destinations import record_unchanged_destinations
from toolhub.execution.pipeline.steps.recheck import reauthorize_call, resolve_recorded_version
from toolhub.execution.runtime.stores import Stores
from toolhub.execution.storage.backlog import MAX_TIME_IN_QUEUE
from toolhub.execution.storage.calls import StoredCall

# A write that was checked within this duration, under the same configuration, skips its lookups.
_MAX_CHECK_AGE = timedelta(seconds=2)


async def resume_call(stores: Stores, call: CallContext, stored_call: StoredCall, run_inner: RunInner) -> None:
    if rejection := get_terminal_rejection(stored_call):
        raise rejection
    metadata, payload = call.record
    await resolve_recorded_version(stores, call)
    set_arguments(call, get_recorded_arguments(call.record) or {})
    if stored_call.approval_stages:
        call.policy.approved_stages = msgspec.json.decode(stored_call.approval_stages, type=list[Stage])
    if payload.approval and not payload.encrypted_destinations:
        record_unchanged_destinations(call)
    is_fresh = payload.generation == call.snapshot.generation and datetime.now(UTC) - metadata.at < _MAX_CHECK_AGE
    if call.is_ordered:
        is_fresh &= await stores.write_order.acquire_turn(call)
    if not (metadata.write and is_fresh and not payload.approval):
        await reauthorize_call(stores, call, run_inner)


def get_terminal_rejection(stored_call: StoredCall) -> CallRejected | None:
    """Return the rejection that ends `stored_call` regardless of the configuration, or None."""
    if stored_call.approval_state == ApprovalState.REJECTED:
        comment = (
            _("Their comment: {comment}").format(comment=stored_call.approval_comment)
            if stored_call.approval_comment
            else ""
        )
        message = _("A person rejected this call. Nothing ran. Do not send it again, and tell the user.")
        return CallRejected(ErrorCode.REJECTED, f"{message} {comment}".strip())
    if stored_call.approval_state == ApprovalState.EXPIRED:
        message = _("Nobody approved this call in time. Nothing ran. Send it again only if the user still wants it.")
        return CallRejected(ErrorCode.EXPIRED, message)
    if stored_call.approval_state == ApprovalState.CANCELLED:
        return build_cancellation()
    if datetime.now(UTC) - stored_call.queued_at >= MAX_TIME_IN_QUEUE:
        message = _(
            "This call waited too long for its turn. Nothing ran. Send it again only if the user still wants it."
        )
        return CallRejected(ErrorCode.EXPIRED, message, retryable=True)
    return None


def build_cancellation() -> CallRejected:
    return CallRejected(ErrorCode.CANCELLED, _("This call was cancelled. Nothing ran."))
