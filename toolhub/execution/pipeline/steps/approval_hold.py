"""Holds a call for approval if a policy or the tool's risk level requires it."""

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import msgspec
from django.utils.translation import gettext as _

from approvals.eligibility import get_approver_groups, list_eligible
from approvals.proof import ERASED_CONTENT
from approvals.requirements import ApprovalRequirement, compute_requirement
from approvals.specs import END_USER, PolicySpec
from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from audit.records import PREVIEW, Hold
from audit.subjects import format_subject_alias
from toolhub.access.specs import Lookup
from toolhub.common.encryption import encrypt_value
from toolhub.common.rules.engine import RuleVariables
from toolhub.common.templating import as_text
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.domain.requests import CallRequest
from toolhub.execution.domain.stored_payloads import mask_review
from toolhub.execution.pipeline.settlements import apply_settlement
from toolhub.execution.pipeline.steps.destinations import record_destinations
from toolhub.execution.pipeline.steps.idempotency import assign_shared_key, compute_derived_key, find_earlier_call
from toolhub.execution.pipeline.steps.rule_lookups import get_lookup_result
from toolhub.execution.runtime.stores import Stores
from toolhub.execution.storage.reviewers import fetch_candidates


class _CallPolicyInputs(NamedTuple):
    call: CallContext

    def get_variables(self, policy: PolicySpec) -> RuleVariables:
        return (
            self.call.get_variables_with_totals(f"policy {policy.name}") if policy.totals else self.call.rule_variables
        )

    def get_preview(self, read: Lookup) -> Any:
        return get_lookup_result(self.call, PREVIEW, read)


def get_approval_requirement(call: CallContext) -> ApprovalRequirement | None:
    # A preview is requested by a policy, so policies do not apply to it.
    policies = [] if call.metadata.door == PREVIEW else call.snapshot.get_approval_policies(call.tool)
    if not policies and call.tool.spec.risk != "high" and not call.policy.review_reasons:
        return None
    return compute_requirement(call.tool, policies, _CallPolicyInputs(call), call.policy.review_reasons)


async def hold_for_approval(
    stores: Stores, call: CallContext, request: CallRequest, requirement: ApprovalRequirement
) -> None:
    for reason in requirement.reasons:
        reason.scrub_detail(call.secrets.scrub_text)
        call.payload.decisions.append(reason)
    if call.is_inner:
        raise CallRejected(ErrorCode.FORBIDDEN, _("A lookup or a fallback cannot wait for approval."))
    assign_shared_key(call)
    visible_arguments = call.payload.arguments or {}
    # The model reads the summary, so it must not contain the values that a grant sets.
    parts = requirement.build_summary(
        call.metadata.tool, visible_arguments, call.template_context | dict.fromkeys(call.fixed_names, "…")
    )
    summary, now = "".join(text for text, _by_model in parts), datetime.now(UTC)
    call.payload.approval = Hold(summary, now + timedelta(seconds=requirement.expires_in_s))
    metadata, payload = call.record
    alias = format_subject_alias(metadata.subject, metadata.subject_origin)
    subject_names = dict.fromkeys([metadata.subject, metadata.subject.casefold(), alias])
    stakeholders = (call.caller.agent.spec.owner, *subject_names, payload.tried_by)
    excluded_users, groups = [name for name in stakeholders if name], get_approver_groups(requirement.stages)
    candidates = await fetch_candidates(stores.database, groups, alias)
    earlier_write = await _find_earlier_write(stores, call, request)
    review = {
        "summary": summary,
        "summary_parts": parts,
        "impacts": call.secrets.scrub_value(msgspec.to_builtins(requirement.impacts)),
        "arguments": payload.arguments,
        "request": payload.request or call.secrets.scrub_text(await stores.history.fetch_latest_request(call.caller)),
        "reasons": requirement.reasons,
    }
    call.policy.approval_request = {
        **{
            name: getattr(metadata, name)
            for name in ("id", "agent", "subject", "subject_origin", "conversation", "tool", "source", "version")
        },
        **dict.fromkeys(("at", "stage_since", "notify_at"), now),
        **dict.fromkeys(("comment", "users_comment", "stamp", "escalated_to"), ""),
        "expires_at": call.payload.approval.expires_at,
        "remind_every_s": requirement.remind_every_s,
        **_encode_review(call, review),
        "filled_in": [name for name in call.arguments if name not in payload.passed],
        "totals": as_text(
            {
                name: value
                for reason in requirement.reasons
                if reason.reason is ReasonCode.APPROVAL_POLICY
                for name, value in call.policy.totals.get(f"policy {reason.params['name']}", {}).items()
            }
        ),
        "stage_list": as_text(requirement.stages),
        "groups": sorted({stage.by for stage in requirement.stages}),
        "barred": excluded_users,
        "eligible": list_eligible(candidates, groups, metadata.subject, excluded_users, metadata.subject_origin),
        "destinations": as_text(record_destinations(call)),
        "earlier_write": earlier_write and as_text(earlier_write),
        "state": "pending",
        "stage_index": 0,
        "waiting_for": requirement.stages[0].by,
        "voters": [],
    }
    is_end_user_stage = [stage.by == END_USER for stage in requirement.stages]
    if all(is_end_user_stage):
        template = _("This call waits for the user's own confirmation: {summary}.")
    elif any(is_end_user_stage):
        template = _("This call runs once the user has confirmed it and a reviewer has approved it: {summary}.")
    else:
        template = _("This call waits for a person's approval: {summary}.")
    advice = _("Nothing has run yet. Do not send it again. Tell the user that it is waiting. Its id is {id}.")
    call.payload.content = f"{template.format(summary=summary.rstrip('.'))} {advice.format(id=call.metadata.id)}"


def _encode_review(call: CallContext, review: dict[str, Any]) -> dict[str, str]:
    """Return the columns that reviewers read. If no arguments may be stored, only the open call has their content."""
    review = mask_review(call, review)
    if call.redaction.store_payloads == "none":
        call.payload.encrypted_review = encrypt_value(review)
        review = {name: ERASED_CONTENT.get(name, call.metadata.tool) for name in review} | {
            "reasons": [reason.redact_detail() for reason in review["reasons"]]
        }
    return {name: as_text(value) for name, value in review.items()}


async def _find_earlier_write(stores: Stores, call: CallContext, request: CallRequest) -> dict[str, str] | None:
    """Return the write that a rerun or a deliberate repeat would duplicate, if it took effect or may have."""
    if not (request.repeat_of and call.metadata.write) or request.resumes:
        return None
    # `repeat_of` may be a call that was rejected as a duplicate. The call that ran holds the derived key.
    for record in filter(None, (request.repeat_of, await find_earlier_call(stores, compute_derived_key(call)))):
        metadata, payload = await apply_settlement(stores.database, record)
        if metadata.status in ("success", "empty"):
            return {"id": metadata.id, "effect": "happened"}
        # A call that was rerun manually is reported as a duplicate, but its own outcome is still unknown.
        is_unresolved = metadata.error_code in (ErrorCode.OUTCOME_UNKNOWN, ErrorCode.DUPLICATE)
        if record.metadata.error_code == ErrorCode.OUTCOME_UNKNOWN and is_unresolved:
            return {"id": metadata.id, "effect": "unknown"}
        if payload.partly_done:
            return {"id": metadata.id, "effect": "partial"}
    return None
