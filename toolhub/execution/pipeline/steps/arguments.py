"""Builds the final arguments from the model's input: repairs them, applies defaults and validates them."""

from typing import Any

from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from audit.records import FALLBACK
from toolhub.access.grants import RoleGrant, get_allowed_parameters
from toolhub.common import strict_json
from toolhub.common.encryption import encrypt_value
from toolhub.common.errors import Invalid, Problem, raise_if_any
from toolhub.common.rules.engine import RuleError
from toolhub.common.schemas import MAX_PROBLEMS, build_unknown_field_problem, format_list
from toolhub.common.scrubbing import normalize_field_name
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.domain.requests import CallRequest
from toolhub.execution.pipeline.steps.argument_redaction import redact_arguments, restore_tokens
from toolhub.execution.pipeline.steps.argument_repair import (
    apply_defaults,
    coerce_to_schema,
    drop_optional_nulls,
    parse_lenient_json,
)
from toolhub.execution.pipeline.steps.authorize import compute_fixed_values, reject_fixed_values
from toolhub.execution.pipeline.steps.masking import mask_arguments
from toolhub.redaction.rules import mask_value


def prepare_arguments(call: CallContext, request: CallRequest) -> None:
    try:
        arguments = _read_arguments(call, request)
        if request.nulls_mean_absent:
            arguments = drop_optional_nulls(arguments, call.tool.validator.shape, call.payload.repairs)
        if call.metadata.door == FALLBACK:
            # The fallback's own grant sets these again.
            arguments = {
                name: value
                for name, value in arguments.items()
                if all(name not in held.grant.fixed for held in call.grants)
            }
        arguments, is_invalid = redact_arguments(call, arguments), True
        try:
            _check_names(call, arguments)
            final_arguments = _validate_arguments(call, restore_tokens(call, arguments))
            is_invalid = False
        finally:
            masked_arguments = mask_arguments(call, arguments, is_invalid=is_invalid)
            # Raw input may be lenient JSON text, in which a field cannot be identified.
            is_raw_safe = not (call.secrets.secrets or call.redaction.is_configured)
            call.payload.arguments_sent = request.arguments if is_raw_safe else masked_arguments
            call.payload.request = call.secrets.scrub_text(call.payload.request)
    except Invalid as error:
        call.record_decision("refused", ReasonCode.SCHEMA)
        raise build_invalid_arguments_rejection(error.problems) from None
    call.payload.passed = list(arguments)
    set_arguments(call, final_arguments)
    if call.payload.arguments != final_arguments:
        call.payload.encrypted_arguments = encrypt_value(final_arguments)


def set_arguments(call: CallContext, arguments: dict[str, Any]) -> None:
    call.arguments, call.payload.arguments = arguments, mask_arguments(call, arguments | call.token_arguments)


def parse_arguments(raw_arguments: Any, repairs: list[str]) -> dict[str, Any]:
    """Parse `raw_arguments` into a JSON object, without a schema."""
    arguments = raw_arguments
    try:
        # Twice, because some hosts encode the model's JSON text once more.
        for _layer in range(2):
            if isinstance(arguments, str):
                arguments = parse_lenient_json(arguments, repairs) if arguments.strip() else None
    except ValueError as error:
        message = _("They are not whole, valid JSON ({why}). If they were cut off, send them again in full.")
        raise Invalid(Problem((), message.format(why=error))) from None
    if arguments is None:
        return {}
    if not isinstance(arguments, dict):
        raise Invalid(Problem((), _("They must be one JSON object, with a field for each parameter.")))
    if violation := strict_json.find_violation(arguments):
        raise Invalid(violation)
    if isinstance(raw_arguments, str):
        repairs.insert(0, "read the arguments from a string")
    return arguments


def store_unparsed_input(call: CallContext, request: CallRequest, *, is_displayable: bool = False) -> None:
    text = request.raw_body.decode(errors="backslashreplace") or ascii(request.arguments)
    text, rules = strict_json.escape_unstorable(text), call.redaction
    is_displayable = is_displayable and not rules.is_configured and mask_value(rules.record, text) is text
    call.payload.encrypted_input, call.payload.input_is_showable = (
        encrypt_value(text),
        is_displayable,
    )
    if not is_displayable:
        # The user's message may contain the same secret, which cannot be identified. The stored input includes the
        # message.
        call.payload.request = ""


def run_business_checks(call: CallContext) -> None:
    problems = []
    for rule, message in call.tool.checks:
        try:
            failure = None if rule.evaluate_condition(call.rule_variables) else ""
        except RuleError as error:
            failure = str(error)
        if failure is not None:
            call.record_decision("refused", ReasonCode.BUSINESS_CHECK, rule.text, failure)
            problems.append(Problem((), message or _("They must satisfy: {rule}").format(rule=rule.text)))
    if problems:
        raise build_invalid_arguments_rejection(problems)


def build_invalid_arguments_rejection(problems: tuple[Problem, ...] | list[Problem]) -> CallRejected:
    sentences = " ".join(f"{problem.location} {problem.message}".strip().rstrip(".") + "." for problem in problems)
    advice = _("Nothing ran. Correct the arguments and call again, or ask the user for what you do not know.")
    message = _("Invalid arguments: {problems} {advice}").format(problems=sentences, advice=advice)
    return CallRejected(
        ErrorCode.INVALID_ARGUMENTS, message, problems=[problem for problem in problems if problem.path]
    )


def describe_truncation() -> Problem:
    return Problem((), _("The message ended early, so the arguments may be cut off. Send them in full."))


def _read_arguments(call: CallContext, request: CallRequest) -> dict[str, Any]:
    try:
        if request.is_truncated:
            raise Invalid(describe_truncation())
        return parse_arguments(request.arguments, call.payload.repairs)
    except Invalid:
        text = normalize_field_name(ascii(request.arguments))
        may_hold_secrets = call.snapshot.get_secret_names(call.tool) or any(
            name in text for name in call.snapshot.secret_names
        )
        store_unparsed_input(call, request, is_displayable=not (may_hold_secrets or call.secrets.secrets))
        raise


def _check_names(call: CallContext, arguments: dict[str, Any]) -> None:
    """Runs before validation, so that no error message describes a parameter that is hidden from the agent."""
    shape = call.tool.validator.shape
    allowed_names = None if call.is_rule_lookup else get_allowed_parameters(call.grants)
    unknown_names = [
        name for name in arguments if name not in shape.properties and not shape.is_extra_field_allowed(name)
    ]
    if unknown_names:
        visible_names = [name for name in shape.properties if allowed_names is None or name in allowed_names]
        raise Invalid(*(build_unknown_field_problem((name,), visible_names) for name in unknown_names[:MAX_PROBLEMS]))
    if allowed_names is not None and (forbidden_names := [name for name in arguments if name not in allowed_names]):
        for held in call.grants:
            call.record_decision(
                "refused", ReasonCode.FORBIDDEN_PARAMETERS, names=format_list(forbidden_names), **held.params
            )
        message = _("You may not pass {names}. Nothing ran. Call again without it.").format(
            names=format_list(forbidden_names)
        )
        problems = [Problem((name,), _("may not be passed.")) for name in forbidden_names[:MAX_PROBLEMS]]
        raise CallRejected(ErrorCode.FORBIDDEN, message, problems=problems)


def _validate_arguments(call: CallContext, arguments: dict[str, Any]) -> dict[str, Any]:
    validator = call.tool.validator
    call.explicit_arguments = coerce_to_schema(
        arguments, validator.shape, call.payload.repairs, convert=not validator.is_valid(arguments)
    )
    fixing_grant = apply_fixed_arguments(call)
    final_arguments: dict[str, Any] = (
        apply_defaults(call.explicit_arguments, validator.shape)
        if call.tool.spec.fill_defaults
        else call.explicit_arguments
    )
    problems = validator.find_problems(final_arguments)
    if fixing_grant and (
        fixed_value_problems := [
            problem for problem in problems if problem.path and problem.path[0] in call.fixed_names
        ]
    ):
        raise reject_fixed_values(call, fixing_grant, RuleError(str(fixed_value_problems[0])))
    raise_if_any(problems)
    return final_arguments


def apply_fixed_arguments(call: CallContext) -> RoleGrant | None:
    """Add the `fixed` values of the first applicable grant to the arguments, and return that grant."""
    first_failure = None
    for held in call.grants:
        if (
            held.grant.fixed
            and not call.is_rule_lookup
            and all(map(held.grant.is_parameter_allowed, call.explicit_arguments))
        ):
            try:
                call.explicit_arguments, call.fixed_names = (
                    call.explicit_arguments | compute_fixed_values(call, held.grant),
                    held.grant.fixed,
                )
                return held
            except RuleError as error:
                first_failure = first_failure or (held, error)
    if first_failure and all(held.grant.fixed for held in call.grants):
        raise reject_fixed_values(call, *first_failure)
    return None
