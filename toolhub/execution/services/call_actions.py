"""Operations on an existing call: get, paginate, cancel, confirm, rate, repeat and rerun."""

from uuid import UUID

import msgspec
from django.utils.translation import gettext as _
from msgspec.structs import replace

from approvals import decisions
from audit.records import INTERNAL_ENTRY_POINTS
from toolhub.common.actors import Actor
from toolhub.common.encryption import decrypt_value
from toolhub.common.errors import Conflict, Forbidden, NotFound
from toolhub.common.permissions import NO_PERMISSIONS
from toolhub.execution.domain import timeouts
from toolhub.execution.domain.plan_tools import PLAN_TOOLS
from toolhub.execution.domain.requests import AuditRecord, Caller, CallRequest, get_recorded_arguments, restore_caller
from toolhub.execution.models import Settlement
from toolhub.execution.pipeline.pipeline import Pipeline
from toolhub.execution.pipeline.scheduler import PipelineResult
from toolhub.execution.pipeline.settlements import settle_outcome
from toolhub.execution.pipeline.steps.mcp_results import extract_readable_content
from toolhub.execution.pipeline.steps.plans import get_granted_tool
from toolhub.execution.pipeline.steps.rendering import append_notices, get_content_limit
from toolhub.execution.services.feedback import rate_call
from toolhub.execution.services.result_pagination import render_result_page
from toolhub.execution.storage.database import run_orm_in_thread
from toolhub.execution.worker.resume import build_cancellation, get_terminal_rejection

_STOPPED_RUN = "SELECT states FROM workflows_run JOIN audit_call USING (id) WHERE id = %s AND status = 'error'"
STOP_RUN = "UPDATE workflows_run SET is_cancelled = true, waits_for = '{}' WHERE id = %s RETURNING id"


def parse_call_id(text: str) -> str:
    try:
        return str(UUID(text.strip()))
    except ValueError:
        raise NotFound(_("You made no call with this id.")) from None


async def get_call(pipeline: Pipeline, caller: Caller, call_id: str, wait_s: float = 0) -> PipelineResult:
    record = await _get_owned_call(pipeline, caller, call_id)
    record = await pipeline.scheduler.wait_for_call(record, wait_s)
    await pipeline.runtime.stores.redaction.delete_collected_reply(record)
    return PipelineResult(record)


async def read_result_page(
    pipeline: Pipeline, caller: Caller, call_id: str, *, path: str, offset: int
) -> PipelineResult:
    metadata, payload = record = await _get_owned_call(pipeline, caller, call_id)
    if metadata.status != "success" or payload.binary or payload.lacks_result:
        return await get_call(pipeline, caller, call_id)
    snapshot = await pipeline.runtime.stores.configuration.get_snapshot()
    tool = snapshot.get_tool(metadata.tool)
    # A plan needs no grant, but its result contains the results of its steps.
    steps = (payload.arguments or {}).get("steps", ()) if metadata.tool in PLAN_TOOLS else ()
    if (
        tool is None
        or not snapshot.get_grants(caller.agent, tool, caller.roles)
        or not all(get_granted_tool(snapshot, caller, step["tool"]) for step in steps if step.get("tool"))
    ):
        raise NotFound(_("You may no longer use the tool that gave this result."))
    contract = snapshot.get_result_contract(tool)
    text, cut_at = render_result_page(
        extract_readable_content(payload.data, contract) if tool.source_kind.returns_mcp_content else payload.data,
        contract,
        path or payload.cut_at or "",
        offset,
        get_content_limit(payload.notices),
    )
    text = append_notices(text, payload.notices)
    return PipelineResult(record._replace(payload=replace(payload, data=None, content=text, cut_at=cut_at)))


async def cancel_call(pipeline: Pipeline, caller: Caller, call_id: str) -> PipelineResult:
    """Cancel the call unless it is already being sent. The result shows its current status."""
    record = await _get_owned_call(pipeline, caller, call_id)
    call_id = record.metadata.id
    if record.payload.approval:
        await run_orm_in_thread(
            decisions.cancel_request, actor=Actor(caller.agent.spec.name, "agent", NO_PERMISSIONS), call_id=call_id
        )
    open_call = await pipeline.runtime.stores.calls.load_open_call(call_id)
    is_in_flight = open_call and not await pipeline.runner.close_call(
        open_call, (get_terminal_rejection(open_call) or build_cancellation()).error
    )
    # A running workflow starts no further step.
    is_stopping = is_in_flight and await pipeline.runtime.stores.database.fetch_rows(STOP_RUN, [call_id])
    return await get_call(pipeline, caller, call_id, timeouts.WRITE_WAIT_S if is_stopping else 0)


async def confirm_call(
    pipeline: Pipeline, caller: Caller, call_id: str, *, approve: bool, comment: str, wait_s: float
) -> PipelineResult:
    record = await _get_owned_call(pipeline, caller, call_id)
    if not caller.may_confirm:
        raise Forbidden(_("This key may not confirm calls. Create one with --may-confirm, and keep it from the model."))
    comment = (await pipeline.runtime.stores.configuration.get_snapshot()).mask_text(caller.agent, comment)
    actor = Actor(f"end user {record.metadata.subject}".strip(), "agent", NO_PERMISSIONS)
    is_closed = await run_orm_in_thread(
        decisions.record_confirmation, actor=actor, call_id=record.metadata.id, approve=approve, comment=comment
    )
    return await get_call(pipeline, caller, call_id, wait_s if is_closed else 0)


async def submit_call_rating(pipeline: Pipeline, caller: Caller, call_id: str, *, is_good: bool, comment: str) -> None:
    record = await _get_owned_call(pipeline, caller, call_id)
    comment = (await pipeline.runtime.stores.configuration.get_snapshot()).mask_text(caller.agent, comment)
    await run_orm_in_thread(rate_call, record.metadata, is_good=is_good, comment=comment)


async def repeat_call(
    pipeline: Pipeline,
    caller: Caller,
    call_id: str,
    *,
    wait_s: float | None,
    idempotency_key: str,
    resumes: bool = False,
) -> PipelineResult:
    record = await _get_owned_call(pipeline, caller, call_id)
    if resumes:
        await _check_resumable(pipeline, record)
    original = restore_caller(record, caller.agent)
    roles = (
        original.roles
        if caller.roles is None
        else [r for r in caller.roles if original.roles is None or r in original.roles]
    )
    # The recorded credentials may have expired, so those of this request replace them.
    masked_attributes = record.payload.subject_attributes
    renewed_attributes = {
        name: value
        for name, value in caller.attributes.items()
        if masked_attributes.get(name) != original.attributes.get(name)
    }
    repeat_caller = replace(
        original,
        entry_point=caller.entry_point,
        key_id=caller.key_id,
        consent_id=caller.consent_id,
        roles=roles,
        tried_by=caller.tried_by,
        is_rerun=bool(caller.tried_by) and _was_requested_by_subject(original),
        request_id=caller.request_id,
        subject_token=caller.subject_token,
        attributes=caller.attributes
        if caller.subject_origin and not caller.tried_by
        else original.attributes | renewed_attributes,
    )
    request = replace(_rebuild_request(record), wait_s=wait_s, idempotency_key=idempotency_key, resumes=resumes)
    # If no write took effect, resuming equals resending, so the same duplicate checks apply.
    return await pipeline.run(
        repeat_caller, replace(request, repeat_of=None) if resumes and not record.payload.partly_done else request
    )


async def rerun_call(pipeline: Pipeline, *, actor: Actor, call_id: str, comment: str) -> PipelineResult:
    """Settle an unknown outcome by running the call again. All checks and approvals apply to the new call."""
    record = await pipeline.runtime.stores.calls.find_record(call_id)
    snapshot = await pipeline.runtime.stores.configuration.refresh_snapshot()
    agent = record and snapshot.agents_by_id.get(record.metadata.agent_id)
    if not record or not agent:
        raise NotFound(_("The call or its agent no longer exists."))
    # This raises if the arguments are gone, which must leave the outcome unsettled.
    request = _rebuild_request(record)
    await pipeline.runtime.coordination.require_broker()
    outcome = await run_orm_in_thread(
        settle_outcome, actor=actor, call_id=call_id, state=Settlement.RUN_AGAIN, comment=comment
    )
    original = restore_caller(record, agent)
    is_rerun = _was_requested_by_subject(original)
    caller = replace(
        original, entry_point=actor.via, key_id=None, consent_id="", tried_by=actor.name, is_rerun=is_rerun
    )
    return await pipeline.run(caller, replace(request, rerun_id=str(outcome.next_call_id)))


def _was_requested_by_subject(caller: Caller) -> bool:
    return caller.is_rerun or not caller.tried_by


async def _get_owned_call(pipeline: Pipeline, caller: Caller, call_id: str) -> AuditRecord:
    record = await pipeline.runtime.stores.calls.find_record(call_id)
    if record and record.metadata.replay_of:
        record = await pipeline.runtime.stores.calls.find_record(record.metadata.replay_of)
    if (
        record is None
        or record.metadata.agent_id != caller.agent.id
        or record.metadata.door in INTERNAL_ENTRY_POINTS
        # A key without a subject reaches only stated subjects, or it could repeat a call as a verified one.
        or record.metadata.subject_origin != caller.subject_origin
        or (caller.subject and record.metadata.subject != caller.subject)
    ):
        raise NotFound(_("You made no call with this id."))
    if record.metadata.conversation != caller.conversation:
        # The result enters another conversation, which inherits its labels.
        await pipeline.runtime.stores.labels.add_labels(caller, record)
    return record


async def _check_resumable(pipeline: Pipeline, record: AuditRecord) -> None:
    rows = await pipeline.runtime.stores.database.fetch_rows(_STOPPED_RUN, [record.metadata.id])
    states = set(msgspec.json.decode(rows[0][0]).values()) if rows else None
    if not states:
        raise Conflict(_("Only a workflow that failed or was cancelled can be resumed."))
    if "undone" in states and record.payload.partly_done:
        raise Conflict(_("This run was partly undone, and what still stands may rest on that. It cannot be resumed."))


def _rebuild_request(record: AuditRecord) -> CallRequest:
    arguments = get_recorded_arguments(record)
    if record.payload.lacks_arguments:
        raise Conflict(
            _("That tool's arguments are not stored, so the call cannot be repeated. Send it as a new call.")
        )
    if arguments is None:
        raise Conflict(_("That call had no valid arguments, so there is nothing to repeat."))
    if record.payload.encrypted_tokens:
        arguments |= decrypt_value(record.payload.encrypted_tokens)[1]
    passed_arguments = {name: arguments[name] for name in record.payload.passed}
    return CallRequest(
        tool=record.metadata.tool, arguments=passed_arguments, request=record.payload.request, repeat_of=record
    )
