"""Manual settlement of a write whose outcome is unknown."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _
from msgspec.structs import replace

from approvals.decisions import clean_comment
from audit.models import CallEvent, ErrorCode
from audit.records import Error
from toolhub.common.actors import SYSTEM, Actor
from toolhub.common.errors import Conflict, NotFound
from toolhub.common.ids import generate_id
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.requests import AuditRecord
from toolhub.execution.models import IdempotencyKey, Settlement, TotalEntry, UnknownOutcome
from toolhub.execution.storage.database import Database, run_orm_in_thread


@transaction.atomic
def settle_outcome(*, actor: Actor, call_id: UUID | str, state: Settlement, comment: str = "") -> UnknownOutcome:
    """For RUN_AGAIN, only reserve the new call's id. `rerun_call` makes the call."""
    outcome = UnknownOutcome.objects.select_for_update().filter(pk=call_id).first()
    if outcome is None:
        raise NotFound(_("That call does not have an unknown outcome."))
    if outcome.state != Settlement.OPEN:
        raise Conflict(_("This call was already settled: {state}.").format(state=outcome.get_state_display().lower()))
    if (remaining_s := (outcome.settle_after - timezone.now()).total_seconds()) > 0:
        message = _("The service may still be working on it. It can be settled in {seconds} s.")
        raise Conflict(message.format(seconds=int(remaining_s) + 1))
    outcome.state = state
    outcome.next_call_id = generate_id() if state == Settlement.RUN_AGAIN else None
    outcome.save()
    key_ttl = timedelta() if state == Settlement.DID_NOT_HAPPEN else timedelta(days=1)
    IdempotencyKey.objects.filter(call_id=call_id).update(expires_at=timezone.now() + key_ttl)
    if state == Settlement.DID_NOT_HAPPEN:
        TotalEntry.objects.filter(call_id=call_id).update(at=datetime.fromtimestamp(0, UTC))
    detail = {"call": outcome.next_call_id} if outcome.next_call_id else {}
    CallEvent.objects.create(
        call_id=call_id, kind=state, actor=actor.name, via=actor.via, comment=clean_comment(comment), detail=detail
    )
    return outcome


async def reopen_if_rerun_failed(call: CallContext) -> None:
    """Reopen the original call's unknown outcome if its rerun `call` had no effect."""
    if call.payload.upstream_key and call.had_no_effect:
        await run_orm_in_thread(reopen_outcome, next_call_id=call.metadata.id)


@transaction.atomic
def reopen_outcome(*, next_call_id: str) -> None:
    for outcome in UnknownOutcome.objects.select_for_update().filter(
        next_call_id=next_call_id, state=Settlement.RUN_AGAIN
    ):
        outcome.state = Settlement.OPEN
        outcome.save()
        IdempotencyKey.objects.filter(call_id=outcome.pk).update(expires_at=None)
        CallEvent.objects.create(call_id=outcome.pk, kind="reopened", actor=SYSTEM.name, via=SYSTEM.via)


async def apply_settlement(database: Database, record: AuditRecord) -> AuditRecord:
    """Return a copy of `record` that reflects its settlement. The stored record is immutable."""
    metadata, payload = record
    if metadata.error_code != ErrorCode.OUTCOME_UNKNOWN:
        return record
    sql = "SELECT state, next_call_id::text FROM execution_unknownoutcome WHERE id = %s"
    state, next_call_id = next(iter(await database.fetch_rows(sql, [metadata.id])), (Settlement.OPEN, None))
    if state == Settlement.OPEN:
        return record
    if state == Settlement.HAPPENED:
        content = _("A person checked, and this call did take effect. Its result was lost.")
        return AuditRecord(
            replace(metadata, status="success", error_code=""), replace(payload, error=None, content=content)
        )
    if state == Settlement.DID_NOT_HAPPEN:
        message = _("A person checked, and this call did not take effect. You may send it again.")
        error = Error(ErrorCode.UPSTREAM_ERROR.value, message, retryable=True)
    else:
        message = _("A person ran this again as call {id}. Check on that call, and do not send another.")
        error = Error(ErrorCode.DUPLICATE.value, message.format(id=next_call_id))
    return AuditRecord(replace(metadata, error_code=error.code), replace(payload, error=error, content=error.message))
