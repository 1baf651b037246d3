"""Requires approval before data leaves a conversation that has read both untrusted and sensitive data."""

from audit.reason_codes import ReasonCode
from audit.records import build_decision
from registry.specs import SENSITIVE, UNTRUSTED
from toolhub.execution.domain.call import CallContext
from toolhub.execution.pipeline.steps.authorize import build_missing_header_rejection
from toolhub.execution.runtime.stores import Stores

_RISK_LABELS = (UNTRUSTED, SENSITIVE)


async def check_exfiltration_risk(stores: Stores, call: CallContext) -> None:
    if call.is_rule_lookup:
        return
    caller = call.caller
    if not (caller.conversation or caller.subject):
        accessible_labels = {
            label
            for tool, _grants in call.snapshot.iter_visible_tools(caller.agent, None)
            for label in tool.spec.labels
        }
        if accessible_labels.issuperset(_RISK_LABELS):
            call.record_decision("refused", ReasonCode.EXFILTRATION_UNSCOPED)
            raise build_missing_header_rejection("Toolhub-Conversation")
        return
    if (await stores.labels.fetch_labels(caller)).issuperset(_RISK_LABELS):
        call.policy.review_reasons.append(build_decision("held", ReasonCode.EXFILTRATION_RISK))


async def record_conversation_labels(stores: Stores, call: CallContext) -> None:
    """Runs before the upstream request, so that the labels are stored before any result is returned."""
    if not call.is_rule_lookup:
        call.payload.labels = [label for label in _RISK_LABELS if label in call.tool.spec.labels]
        await stores.labels.add_labels(call.caller, call.record)
