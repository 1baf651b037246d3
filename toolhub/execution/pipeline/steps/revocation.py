"""Rejects a call that was cancelled, or whose workflow run or approval stopped covering it while it waited."""

from django.utils.translation import gettext as _

from approvals.requirements import ApprovalRequirement
from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.domain.requests import CallRequest
from toolhub.execution.pipeline.step_context import FindRunDenial


def reject_cancelled_call(call: CallContext, request: CallRequest) -> None:
    call.record_decision("refused", ReasonCode.CANCELLED, detail=request.cancellation_reason)
    raise CallRejected(ErrorCode.CANCELLED, request.cancellation_reason)


async def check_parent_run(step: CallContext, find_run_denial: FindRunDenial) -> None:
    if step.metadata.parent_id and (code := await find_run_denial(step.metadata.parent_id)):
        step.record_decision("refused", ReasonCode.WORKFLOW_DENIED)
        message = _("While this step waited, its workflow stopped being allowed. The step did not run.")
        raise CallRejected(ErrorCode(code), message)


def check_approved_stages(call: CallContext, requirement: ApprovalRequirement | None) -> None:
    if requirement and not requirement.is_met_by(call.policy.approved_stages):
        call.record_decision("refused", ReasonCode.NEW_APPROVAL_POLICY)
        message = _(
            "While this call waited, it came to need another approval. Nothing ran. Send it again to ask for that."
        )
        # A preview that failed with a retryable error may succeed soon.
        has_failed_lookup = any(
            lookup and lookup.payload.error and lookup.payload.error.retryable
            for lookup in call.policy.lookups.values()
        )
        raise CallRejected(
            ErrorCode.FORBIDDEN, message, retryable=True, retry_after_s=10 if has_failed_lookup else None
        )
