"""Applies the business policies to a call that a grant has allowed."""

from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.reason_codes import POLICY_RULE_REASONS, ReasonCode
from audit.records import LOOKUP, Decision, Violation, build_decision
from toolhub.common.rules.engine import RuleError
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.pipeline.steps.authorize import authorize_result, withhold_result
from toolhub.execution.pipeline.steps.rule_lookups import CallInputs
from toolhub.policy.evaluator import BoundPolicy, PolicyEvaluator, RuleResult
from toolhub.policy.graph import HISTORY, LOOKUPS, find_dependencies
from toolhub.policy.inputs import InputError, build_request_from_arguments, evaluate_all

_RETRY_AFTER_S = 10

type EnforcedViolation = tuple[BoundPolicy, RuleResult]


def apply_policies(call: CallContext) -> None:
    """Raise CallRejected for a denial, and add a review reason for each rule that requires approval."""
    state, inputs, variables = call.policy, CallInputs(call), call.rule_variables
    state.policy_results = evaluate_all(
        lambda policy: PolicyEvaluator(policy, variables, inputs).evaluate_policy(), call.policies
    )
    if state.review_reasons:
        state.review_reasons = [reason for reason in state.review_reasons if reason.reason not in POLICY_RULE_REASONS]
    violations: list[EnforcedViolation] = []
    for result in state.policy_results:
        policy, violated_rules = result.policy, result.violations
        if not violated_rules:
            call.payload.decisions.append(policy.passing_decision)
        elif policy.is_enforced:
            violations += [(policy, rule) for rule in violated_rules]
        else:
            call.payload.decisions += [
                _build_decision(call, policy, rule, rule.decision == "deny") for rule in violated_rules
            ]
    if not violations:
        return
    if state.result_conditions:
        _authorize_result_first(call, inputs)
    if any(rule.decision == "deny" for _policy, rule in violations) or _has_unreviewed_violation(call, violations):
        raise _reject_call(call, violations)
    state.review_reasons += [_build_decision(call, policy, rule, is_denial=False) for policy, rule in violations]


def _authorize_result_first(call: CallContext, inputs: CallInputs) -> None:
    """A grant with `require_result` has not allowed this read yet, so a violation must not reveal a lookup's data."""
    if not any(reference.root == LOOKUPS for result in call.policy.policy_results for reference in result.values):
        return
    tool, arguments = call.metadata.tool, call.arguments
    try:
        result = inputs.get_lookup_result(build_request_from_arguments(LOOKUP, tool, arguments))
    except RuleError as error:
        raise withhold_result(call, str(error)) from None
    authorize_result(call, result)


def _has_unreviewed_violation(call: CallContext, violations: list[EnforcedViolation]) -> bool:
    """Return whether an approved call now violates a rule that its reviewers were not shown."""
    reviewed = [
        decision.params for decision in call.payload.decisions if decision.outcome == "held" and decision.enforced
    ]
    return call.payload.approval is not None and any(
        {"policy": policy.spec.name, "name": result.rule.name} not in reviewed for policy, result in violations
    )


def _build_decision(call: CallContext, policy: BoundPolicy, result: RuleResult, is_denial: bool) -> Decision:
    outcome, rule, names = (
        "refused" if is_denial else "held",
        result.rule,
        {"policy": policy.spec.name, "name": result.rule.name},
    )
    if result.error:
        decision = build_decision(
            outcome, ReasonCode.POLICY_RULE_FAILED, rule.require, error=str(result.error), **names
        )
    else:
        decision = build_decision(outcome, ReasonCode.POLICY_RULE, rule.require, result.message, **names)
    decision.enforced = policy.is_enforced
    decision.scrub_detail(call.secrets.scrub_text)
    return decision


def _reject_call(call: CallContext, violations: list[EnforcedViolation]) -> CallRejected:
    call.payload.decisions += [_build_decision(call, policy, result, is_denial=True) for policy, result in violations]
    reported = [
        Violation(policy.spec.name, result.rule.name, call.secrets.scrub_text(result.message))
        for policy, result in violations
    ]
    denials = [result for _policy, result in violations if result.decision == "deny"]
    is_temporary = bool(denials) and all(isinstance(r.error, InputError) and r.error.retryable for r in denials)
    if is_temporary:
        advice = _("Nothing ran. Try again shortly.")
    elif any(
        result.decision == "deny" and not result.error and HISTORY in find_dependencies(policy.spec, [result.rule])
        for policy, result in violations
    ):
        advice = _("Nothing ran. If an earlier step is missing, do it first. Otherwise tell the user why you cannot.")
    elif denials:
        advice = _(
            "Nothing ran. Sending the same call again will not help. Correct it, or tell the user why you cannot."
        )
    else:
        advice = _(
            "While this call waited, it came to need another approval. Nothing ran. Send it again to ask for that."
        )
    messages = dict.fromkeys(violation.message for violation in reported)
    rejection = CallRejected(
        ErrorCode.FORBIDDEN,
        "\n".join([*messages, advice]),
        retryable=not denials,
        retry_after_s=_RETRY_AFTER_S if is_temporary else None,
    )
    rejection.error.violations = reported
    return rejection
