"""Reauthorizes a call that has waited, immediately before it is sent."""

from typing import Any

from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from audit.records import LOOKUP
from registry.compiled import CompiledTool
from toolhub.common.canonical_json import encode_canonical_json
from toolhub.execution.domain.call import CallContext, RunInner
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.domain.requests import AuditRecord, get_recorded_arguments, restore_caller
from toolhub.execution.domain.snapshot import Snapshot
from toolhub.execution.pipeline.sequence import RECHECK_STEPS, RUN_RECHECK_STEPS, run_steps
from toolhub.execution.pipeline.step_context import StepContext
from toolhub.execution.pipeline.steps.arguments import set_arguments
from toolhub.execution.pipeline.steps.policy_evaluation import drop_repeated_decisions
from toolhub.execution.pipeline.steps.resolve import bind_tool
from toolhub.execution.runtime.stores import Stores

_LOOKUPS = f"""
    SELECT id::text FROM audit_call
    WHERE parent_id = %s AND door = '{LOOKUP}' AND tool = %s AND error_code = '' ORDER BY id DESC
"""


async def reauthorize_if_changed(stores: Stores, call: CallContext, run_inner: RunInner) -> None:
    """Reauthorize `call` if the configuration changed while it waited for a slot or between attempts."""
    snapshot = await stores.configuration.get_snapshot()
    if snapshot.generation > call.snapshot.generation:
        call.use_snapshot(snapshot)
        await resolve_recorded_version(stores, call)
        await reauthorize_call(stores, call, run_inner)


async def resolve_recorded_version(stores: Stores, call: CallContext) -> None:
    metadata, payload, snapshot = call.metadata, call.payload, call.snapshot
    if metadata.agent_id not in snapshot.agents_by_id or payload.key_id in snapshot.revoked_keys:
        raise _reject_revoked_call(call, ReasonCode.AGENT_REVOKED)
    if payload.consent_id and _is_user_access_reduced(call):
        raise _reject_revoked_call(call, ReasonCode.GRANT_REVOKED)
    canary = snapshot.canaries.get(metadata.tool)
    tool = snapshot.get_tool(metadata.tool)
    if canary and isinstance(canary.candidate, CompiledTool) and canary.candidate.version_id == payload.version_id:
        tool = canary.candidate
    if tool is None or payload.version_id is None or payload.version_id not in tool.runnable_versions:
        raise _reject_revoked_call(call, ReasonCode.VERSION_WITHDRAWN)
    if tool.version_id != payload.version_id:
        tool = await stores.configuration.fetch_tool_version(payload.version_id)
    if not bind_tool(call, tool):
        raise _reject_revoked_call(call, ReasonCode.GRANT_REVOKED)


async def reauthorize_call(stores: Stores, call: CallContext, run_inner: RunInner) -> None:
    decision_count = len(call.payload.decisions)
    await run_steps(RECHECK_STEPS, _create_context(stores, call, run_inner))
    drop_repeated_decisions(call, decision_count)


async def find_run_denial(stores: Stores, run_id: str, snapshot: Snapshot, run_inner: RunInner) -> str:
    """Return the error code with which `snapshot` rejects the workflow run, or "" if the run may continue."""
    record = await stores.calls.find_record(run_id)
    agent = record and snapshot.agents_by_id.get(record.metadata.agent_id)
    if not (record and agent and record.metadata.status == "pending"):
        return ErrorCode.FORBIDDEN.value
    run = CallContext(restore_caller(record, agent), snapshot, record)
    # Only a configuration change may stop a run. Its rules get the time and the lookups of its start, because its
    # own steps may have changed what a lookup returns.
    run.policy.evaluated_at = record.metadata.at

    async def reuse_lookup(
        parent: CallContext, entry_point: str, tool: str, arguments: dict[str, Any], /
    ) -> AuditRecord:
        for (lookup_id,) in await stores.database.fetch_rows(_LOOKUPS, [run_id, tool]):
            lookup = await stores.calls.find_record(lookup_id)
            sent_arguments = lookup and get_recorded_arguments(lookup)
            if (
                lookup
                and sent_arguments is not None
                and encode_canonical_json(sent_arguments | arguments) == encode_canonical_json(sent_arguments)
            ):
                return lookup
        return await run_inner(parent, entry_point, tool, arguments)

    try:
        await resolve_recorded_version(stores, run)
        set_arguments(run, get_recorded_arguments(record) or {})
        await run_steps(RUN_RECHECK_STEPS, _create_context(stores, run, reuse_lookup))
    except CallRejected as rejection:
        return rejection.error.code if rejection.error.code == ErrorCode.SUSPENDED else ErrorCode.FORBIDDEN.value
    return ""


def _is_user_access_reduced(call: CallContext) -> bool:
    """Rules read the recorded `subject.groups`, so the loss of any of those groups invalidates `call`."""
    user = call.snapshot.get_authorized_user(call.metadata.subject, call.metadata.agent_id, call.payload.consent_id)
    return user is None or not set(call.caller.attributes.get("groups", ())) <= set(user.spec.groups)


def _create_context(stores: Stores, call: CallContext, run_inner: RunInner) -> StepContext:
    context = StepContext(call)
    context.stores, context.run_inner = stores, run_inner
    context.find_run_denial = lambda run_id: find_run_denial(stores, run_id, call.snapshot, run_inner)
    return context


def _reject_revoked_call(call: CallContext, reason: ReasonCode) -> CallRejected:
    call.record_decision("refused", reason)
    message = _("While this call waited, it stopped being allowed. Nothing ran. Tell the user that it was not done.")
    return CallRejected(ErrorCode.FORBIDDEN, message)
