"""Generates common CEL rules from form input."""

import re

import msgspec
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from toolhub.common.errors import ToolhubError
from toolhub.common.rules.lint import build_scope, lint_rule
from toolhub.common.shapes import Shape
from toolhub.common.strict_json import escape_unstorable

CONDITION_LABELS = {
    "own": gettext_lazy("is the subject's own"),
    "equals": gettext_lazy("equals"),
    "one_of": gettext_lazy("is one of"),
    "range": gettext_lazy("is in the range"),
    "pattern": gettext_lazy("matches the pattern"),
}
_IDENTIFIER = re.compile(r"(?!(?:in|true|false|null)$)[A-Za-z_][A-Za-z0-9_]*")


def build_rule(arguments: Shape, parameter: str, test: str, values: list[str]) -> str:
    """`values` is the form input: the allowed values, the bounds of a range, a pattern or the subject's field name."""
    shape = arguments.properties.get(parameter)
    if shape is None or test not in CONDITION_LABELS:
        raise ToolhubError(_("Choose a parameter and a test."))
    operand = _format_field_access("args", parameter)
    if test == "own":
        subject_field = _format_field_access("subject", next(filter(None, values), "id"))
        rule = (
            f"{operand} == {subject_field}"
            if "string" in shape.types
            else f"string({operand}) == string({subject_field})"
        )
    elif not any(values):
        raise ToolhubError(_("Enter a value."))
    elif test == "range":
        bounds = zip((">=", "<="), values, strict=False)
        rule = " && ".join(f"{operand} {operator} {_validate_number(bound)}" for operator, bound in bounds if bound)
    elif test == "pattern":
        rule = f"{operand}.matches({_format_string(f'^(?:{values[0]})$')})"
    elif test == "one_of":
        rule = f"{operand} in [{', '.join(_format_literal(value, shape) for value in values)}]"
    else:
        rule = f"{operand} == {_format_literal(values[0], shape)}"
    if diagnostics := lint_rule(rule, build_scope(arguments)):
        raise ToolhubError(diagnostics[0].message)
    return rule


def _format_field_access(variable: str, name: str) -> str:
    return f"{variable}.{name}" if _IDENTIFIER.fullmatch(name) else f"{variable}[{_format_string(name)}]"


def _format_literal(value: str, shape: Shape) -> str:
    if "string" in shape.types:
        return _format_string(value)
    return value.lower() if "boolean" in shape.types and value.lower() in ("true", "false") else _validate_number(value)


def _format_string(value: str) -> str:
    return msgspec.json.encode(escape_unstorable(value)).decode()


def _validate_number(value: str) -> str:
    if not re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]{1,18})?", value):
        raise ToolhubError(_("Write a plain number, such as 1500 or 0.25."))
    return value
