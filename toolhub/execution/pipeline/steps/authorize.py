"""Authorizes a call against grants and deny rules, and later its result against `require_result`."""

import re
from typing import Any

from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from audit.records import LOOKUP
from toolhub.access.grants import RoleDenial, RoleGrant
from toolhub.access.specs import Denial, Grant, list_total_variables
from toolhub.common.exact_json import to_builtins
from toolhub.common.rules.engine import RuleError, RuleVariables, compile_rule
from toolhub.common.schemas import format_list
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.pipeline.steps.argument_repair import coerce_to_schema
from toolhub.execution.pipeline.steps.rule_lookups import LookupRejected, escape_nul, get_lookup_result
from toolhub.policy.inputs import InputError

_READS_ATTRIBUTE = re.compile(r"\bsubject\.(?!(?:id|verified)\b)")
_CONTEXT_HEADERS = {"subject.id": "Toolhub-Subject", "conversation.id": "Toolhub-Conversation"}


class _GrantError(RuleError):
    """A grant cannot apply to the call, for a reason that has a code."""

    def __init__(self, reason: ReasonCode, **params: str) -> None:
        super().__init__(reason.detail_template.format_map(params))
        self.reason, self.params = reason, params


def authorize_call(call: CallContext) -> None:
    _require_context(call)
    if call.is_rule_lookup:
        call.record_decision(
            "allowed", ReasonCode.RULE_LOOKUP if call.metadata.door == LOOKUP else ReasonCode.RULE_PREVIEW
        )
        return
    for held_denial in call.denials:
        _check_denial(call, held_denial)
    rejections: list[CallRejected] = []
    result_conditions: list[tuple[RoleGrant, RuleVariables]] = []
    call.policy.result_conditions = result_conditions
    for held in sorted(call.grants, key=lambda held: len(held.grant.hide_fields)):
        try:
            variables = _evaluate_grant(call, held)
        except CallRejected as rejection:
            rejections.append(rejection)
            continue
        if not held.grant.require_result:
            call.policy.result_conditions, call.payload.hidden_fields = [], held.grant.hide_fields
            call.record_decision("allowed", ReasonCode.GRANT, held.grant.require, **held.params)
            return
        result_conditions.append((held, variables))
    if not call.policy.result_conditions:
        raise max(rejections, key=lambda rejection: rejection.error.retryable)


def authorize_result(call: CallContext, result: Any) -> None:
    for held, variables in call.policy.result_conditions:
        rule = held.grant.require_result or ""
        try:
            if _evaluate_grant_rule(call, held, rule, {**variables, "result": escape_nul(result)}, "result"):
                call.record_decision("allowed", ReasonCode.GRANT, rule, **held.params)
                call.payload.hidden_fields = held.grant.hide_fields
                return
            call.record_decision("withheld", ReasonCode.GRANT, rule, **held.params)
        except RuleError as error:
            call.record_decision("withheld", ReasonCode.GRANT, rule, str(error), **held.params)
    if call.policy.result_conditions:
        raise withhold_result(call)


def withhold_result(call: CallContext, detail: str = "") -> CallRejected:
    """Return the same rejection for a missing record and for a forbidden one. Only the audit record gets `detail`."""
    held = call.policy.result_conditions[0][0]
    if detail:
        call.record_decision("withheld", ReasonCode.GRANT, held.grant.require_result, detail, **held.params)
    effect = _("The result was withheld: either there is no such record, or you may not see it.")
    return _build_forbidden_rejection(call, held.grant, effect)


def build_missing_header_rejection(header: str) -> CallRejected:
    message = _("This call needs the {header} header, which the application that runs you must send. Nothing ran.")
    return CallRejected(ErrorCode.FORBIDDEN, message.format(header=header))


def _require_context(call: CallContext) -> None:
    required_names = call.tool.context_names | call.source.context_names
    if required_names and (missing := sorted(required_names - call.template_context.keys())):
        call.record_decision("refused", ReasonCode.MISSING_CONTEXT, name=missing[0])
        raise build_missing_header_rejection(_CONTEXT_HEADERS.get(missing[0], "Toolhub-Subject-Attributes"))


def _check_denial(call: CallContext, held: RoleDenial) -> None:
    denial, failure = held.denial, ""
    try:
        rule = call.tool.get_rule(denial.when or "true", denial, *list_total_variables(denial.totals))
        if not rule.evaluate_condition(call.get_variables_with_totals(f"role {held.role}")):
            return
    except RuleError as error:
        failure = str(error)
    call.record_decision("refused", ReasonCode.DENY_RULE, denial.when, failure, **held.params)
    raise _build_forbidden_rejection(call, denial, _("Nothing ran."))


def _evaluate_grant(call: CallContext, held: RoleGrant) -> RuleVariables:
    grant = held.grant
    if grant.limits_parameters:
        _check_parameters(call, held)
    if not (grant.require or grant.require_result):
        return {}
    variables = call.get_variables_with_totals(f"role {held.role}") if grant.totals else call.rule_variables
    try:
        if grant.require_result and call.metadata.write:
            raise _GrantError(ReasonCode.WRITE_RESULT_RULE)
        if grant.lookup:
            variables = {**variables, "lookup": get_lookup_result(call, LOOKUP, grant.lookup)}
        if not grant.require or _evaluate_grant_rule(call, held, grant.require, variables):
            return variables
    except LookupRejected as error:
        call.record_decision(
            "refused", ReasonCode.LOOKUP_FAILED, tool=grant.lookup.tool if grant.lookup else "", detail=error.code.value
        )
        raise CallRejected(error.code, str(error)) from None
    except RuleError as error:
        _record_grant_refusal(call, held, grant.require, error)
        if isinstance(error, InputError) and error.retryable:
            message = _(
                "Your permission to make this call could not be checked just now. Nothing ran. Try again shortly."
            )
            raise CallRejected(ErrorCode.FORBIDDEN, message, retry_after_s=10) from None
    else:
        call.record_decision("refused", ReasonCode.GRANT, grant.require, **held.params)
    raise _build_forbidden_rejection(call, grant, _("Nothing ran."))


def _check_parameters(call: CallContext, held: RoleGrant) -> None:
    if forbidden_names := [name for name in call.payload.passed if not held.grant.is_parameter_allowed(name)]:
        call.record_decision(
            "refused", ReasonCode.FORBIDDEN_PARAMETERS, names=", ".join(forbidden_names), **held.params
        )
        message = _("You may not pass {names} together with the other arguments. Nothing ran.")
        raise CallRejected(ErrorCode.FORBIDDEN, message.format(names=", ".join(forbidden_names)))
    try:
        if any(call.arguments.get(name) != value for name, value in compute_fixed_values(call, held.grant).items()):
            raise _GrantError(ReasonCode.FIXED_VALUE_MISMATCH)
    except RuleError as error:
        raise reject_fixed_values(call, held, error) from None


def compute_fixed_values(call: CallContext, grant: Grant) -> dict[str, Any]:
    shape, variables = call.tool.validator.shape, call.caller_variables
    if unknown_names := grant.fixed.keys() - shape.properties.keys():
        raise _GrantError(ReasonCode.FIXED_PARAMETER_UNKNOWN, names=format_list(sorted(unknown_names)))
    values = {name: to_builtins(compile_rule(rule).evaluate_value(variables)) for name, rule in grant.fixed.items()}
    if any(value is None or not str(value).strip() for value in values.values()):
        # A service might read a blank filter as no filter.
        raise _GrantError(ReasonCode.FIXED_VALUE_EMPTY)
    converted: dict[str, Any] = coerce_to_schema(values, shape, [], convert=True)
    return converted


def _record_grant_refusal(call: CallContext, held: RoleGrant, rule: str | None, error: RuleError) -> None:
    if isinstance(error, _GrantError):
        call.record_decision("refused", error.reason, rule, **held.params, **error.params)
    else:
        call.record_decision("refused", ReasonCode.GRANT, rule, str(error), **held.params)


def reject_fixed_values(call: CallContext, held: RoleGrant, error: RuleError) -> CallRejected:
    _record_grant_refusal(call, held, "; ".join(f"{name}: {rule}" for name, rule in held.grant.fixed.items()), error)
    return _build_forbidden_rejection(call, held.grant, _("Nothing ran."))


def _evaluate_grant_rule(
    call: CallContext, held: RoleGrant, rule: str, variables: RuleVariables, *extra_names: str
) -> bool:
    return call.tool.get_rule(rule, held.grant, *held.grant.rule_variables, *extra_names).evaluate_condition(variables)


def _build_forbidden_rejection(call: CallContext, entry: Grant | Denial, effect: str) -> CallRejected:
    if header := _find_missing_header(call, entry):
        rejection = build_missing_header_rejection(header)
        rejection.error.message = f"{entry.message} {rejection.error.message}".strip()
        return rejection
    reason = entry.message or _("Your role does not allow this call.")
    advice = _("Sending it again will not help. Tell the user that you cannot do this.")
    return CallRejected(ErrorCode.FORBIDDEN, f"{reason} {effect} {advice}")


def _find_missing_header(call: CallContext, entry: Grant | Denial) -> str:
    entry_rules = (
        [entry.require, entry.require_result, *entry.fixed.values()] if isinstance(entry, Grant) else [entry.when]
    )
    rules = " ".join(filter(None, [*entry_rules, *(total.per for total in entry.totals.values())]))
    if not call.caller.subject and "subject.id" in rules:
        return "Toolhub-Subject"
    return "Toolhub-Subject-Attributes" if not call.caller.attributes and _READS_ATTRIBUTE.search(rules) else ""
