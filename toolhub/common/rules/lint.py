"""Type-checks a rule against the schemas of its variables, to find expressions that always fail or silently mislead."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from django.utils.translation import gettext as _

from toolhub.common.errors import format_suggestion
from toolhub.common.rules.engine import VARIABLES, RuleError, RuleSyntaxError, compile_rule
from toolhub.common.rules.syntax import (
    CallExpression,
    ConstantExpression,
    FieldExpression,
    LoopExpression,
    Node,
    VariableExpression,
)
from toolhub.common.schemas import describe_types, format_list
from toolhub.common.shapes import ALL_TYPES, ANY, Shape

Scope = Mapping[str, Shape]

_STRING, _BOOLEAN, _INTEGER, _NUMBER = (Shape({"type": name}) for name in ("string", "boolean", "integer", "number"))
_SUBJECT = Shape(
    {
        "type": "object",
        "properties": {"id": _STRING.schema, "verified": {"type": "boolean"}},
        "additionalProperties": True,
    }
)
_STRING_ARRAY_SCHEMA = {"type": "array", "items": _STRING.schema}
_AGENT = Shape(
    {"type": "object", "properties": {"name": _STRING.schema, "owner": _STRING.schema, "roles": _STRING_ARRAY_SCHEMA}}
)

FUNCTION_NAMES = """
    all contains double duration endsWith exists exists_one filter first flatten has int join last lowerAscii
    map matches math.abs math.ceil math.floor math.greatest math.least math.round max min
    parse_json parse_time path_within replace
    reverse size slice sort sortBy split startsWith string substring sum timestamp trim unique upperAscii
""".split()  # noqa: SIM905

_COMPARISONS = {"_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_"}
_ARITHMETIC = {"_+_", "_-_", "_*_", "_/_", "_%_"}
_STRING_PREDICATES = {"startsWith", "endsWith", "contains", "matches"}
_ITEM_FUNCTIONS = {"_[_]", "first", "last", "min", "max"}
_REORDERING_FUNCTIONS = {"sort", "@sortByAssociatedKeys", "unique", "reverse", "slice"}
_RETURN_SHAPES = {"size": _INTEGER, "int": _INTEGER, "double": _NUMBER, "string": _STRING}


class RuleDiagnostic(NamedTuple):
    message: str
    # The rule tests this unknown field with `has()` first, which is valid in a rule that applies to several tools.
    guarded: bool = False
    # The offsets of the first character at fault and of the one after the last, if they are known.
    span: tuple[int, int] | None = None


def build_scope(arguments: Shape, *extra: str) -> Scope:
    """Each item of `extra` is a variable name or `totals.NAME`."""
    scope = {"args": arguments, "subject": _SUBJECT, "agent": _AGENT, "now": ANY, **dict.fromkeys(extra, ANY)}
    if totals := {name.removeprefix("totals."): _NUMBER.schema for name in extra if name.startswith("totals.")}:
        scope["totals"] = Shape({"type": "object", "properties": totals})
    return scope


def lint_rule(text: str, scope: Scope, *, condition: bool = True) -> list[RuleDiagnostic]:
    try:
        tree = compile_rule(text).tree
    except RuleSyntaxError as error:
        start = min(error.offset, len(text.rstrip()) - 1)
        token = re.compile(r"\w+|.", re.DOTALL).match(text, start)
        return [RuleDiagnostic(_explain_compile_error(str(error), text), span=token.span() if token else None)]
    checker = _TypeChecker(text)
    if condition:
        checker.require_boolean(tree, scope)
    else:
        checker.infer_shape(tree, scope)
    return list(dict.fromkeys(checker.diagnostics))


def infer_rule_shape(text: str, scope: Scope) -> Shape:
    try:
        return _TypeChecker(text).infer_shape(compile_rule(text).tree, scope)
    except RuleError:
        return ANY


def _explain_compile_error(error: str, text: str) -> str:
    message = _("The rule cannot be read: {why}.").format(why=error)
    if re.search(r"\((double, int|int, double)\)", error):
        return f"{message} {_get_mixed_numbers_hint()}"
    if unknown := re.search(r"undeclared reference to '(\w+)", error):
        if re.search(rf"\b{unknown[1]}\s*\(", text):
            return message + format_suggestion(unknown[1], FUNCTION_NAMES)
        hint = _("A rule reads parameters as args.NAME, and puts text in quotes.")
        return message + (format_suggestion(unknown[1], VARIABLES) or f" {hint}")
    if re.search(r"(?<![=!<>])=(?!=)|\b(and|or|not)\b", text, re.IGNORECASE):
        return message + " " + _("Write == to compare, && for “and”, || for “or” and ! for “not”.")
    return message


def _get_mixed_numbers_hint() -> str:
    return _("Write whole numbers with a point, as in 2.0, or convert with double().")


class _TypeChecker:
    def __init__(self, text: str) -> None:
        self._text = text
        self.diagnostics: list[RuleDiagnostic] = []
        self._presence_tested_fields: set[str] = set()

    def infer_shape(self, node: Node, scope: Scope) -> Shape:
        match node:
            case ConstantExpression(type=name):
                return Shape({"type": name}) if name else ANY
            case VariableExpression(name=name):
                if name in VARIABLES and name not in scope:
                    self._add_diagnostic(_("“{name}” is not available in this rule.").format(name=name), node)
                return scope.get(name, ANY)
            case FieldExpression():
                return self._check_field(node, scope)
            case CallExpression("_[_]", (operand, ConstantExpression(text=str(name)))):
                return self._check_field(FieldExpression(operand, name), scope)
            case CallExpression("@in", (ConstantExpression(text=str(name)), operand)) if _get_non_null_types(
                self.infer_shape(operand, scope)
            ) == {"object"}:
                return self._check_field(FieldExpression(operand, name, presence_test=True), scope)
            case CallExpression():
                return self._check_call(node, scope)
            case LoopExpression():
                return self._check_loop(node, scope)

    def require_boolean(self, node: Node, scope: Scope) -> None:
        shape = self.infer_shape(node, scope)
        if "boolean" not in shape.types:
            message = _("{value} is {type}, where true or false is needed. Compare it with something.")
            self._add_diagnostic(message.format(value=_format_node(node), type=describe_types(shape.types)), node)

    def _check_loop(self, node: LoopExpression, scope: Scope) -> Shape:
        iterable, initial_value = self.infer_shape(node.iterable, scope), self.infer_shape(node.initial_value, scope)
        self.infer_shape(node.step, {**scope, node.variable: iterable.items, node.accumulator: ANY})
        result = self.infer_shape(node.result, {**scope, node.accumulator: initial_value})
        match node.step:
            case CallExpression("_?_:_", (_, CallExpression("_+_", (_, CallExpression("[]", (item,)))), _)):
                # `filter` keeps the shape of a list. Over a map it returns the keys.
                is_filter = item == VariableExpression(node.variable) and iterable.items is not ANY
                return iterable if is_filter else result
        return result

    def _check_field(self, node: FieldExpression, scope: Scope) -> Shape:
        parent_shape = self.infer_shape(node.operand, scope)
        if node.presence_test:
            self._presence_tested_fields.add(_format_node(node))
        if "object" not in parent_shape.types:
            message = _("{value} is {type}, so it has no field “{name}”.")
            self._add_diagnostic(
                message.format(
                    value=_format_node(node.operand), type=describe_types(parent_shape.types), name=node.name
                ),
                node,
            )
        elif node.name not in parent_shape.properties and _is_closed(parent_shape, node):
            field_list_hint = (
                _(" It has: {names}.").format(names=format_list(parent_shape.properties))
                if parent_shape.properties
                else ""
            )
            message = _("{value} has no field “{name}”.").format(value=_format_node(node.operand), name=node.name)
            hint = format_suggestion(node.name, parent_shape.properties) or field_list_hint
            self._add_diagnostic(message + hint, node, guarded=_format_node(node) in self._presence_tested_fields)
        return _BOOLEAN if node.presence_test else parent_shape.properties.get(node.name, ANY)

    def _check_call(self, node: CallExpression, scope: Scope) -> Shape:
        function, operands = node.function, node.operands
        if function in ("_&&_", "_||_", "!_"):
            for operand in operands:
                self.require_boolean(operand, scope)
            return _BOOLEAN
        shapes = [self.infer_shape(operand, scope) for operand in operands]
        if function in _COMPARISONS:
            self._check_comparison(
                operands[0], shapes[0], operands[1], shapes[1], equality=function in ("_==_", "_!=_")
            )
            return _BOOLEAN
        if function == "@in":
            self._check_membership(node, shapes, scope)
            return _BOOLEAN
        if function in _STRING_PREDICATES:
            self._check_string_predicate(node, shapes[0])
            return _BOOLEAN
        if function in _ARITHMETIC:
            return self._check_arithmetic(node, *shapes)
        if function in _ITEM_FUNCTIONS:
            return shapes[0].items
        return shapes[0] if function in _REORDERING_FUNCTIONS else _RETURN_SHAPES.get(function, ANY)

    def _check_membership(self, node: CallExpression, shapes: list[Shape], scope: Scope) -> None:
        item, container = node.operands
        if isinstance(container, CallExpression) and container.function == "[]":
            for element in container.operands:
                self._check_comparison(item, shapes[0], element, self.infer_shape(element, scope), equality=True)
        elif _get_non_null_types(shapes[1]) == {"string"}:
            self._add_diagnostic(
                _("“in” needs a list. To search text, write {value}.contains(…).").format(value=_format_node(container))
            )
        else:
            self._check_comparison(
                item, shapes[0], CallExpression("_[_]", (container,)), shapes[1].items, equality=True
            )

    def _check_comparison(
        self, left: Node, left_shape: Shape, right: Node, right_shape: Shape, *, equality: bool
    ) -> None:
        if not left_shape.types & right_shape.types:
            message = _("{left} is {left_type} and {right} is {right_type}, so they cannot be compared.").format(
                left=_format_node(left),
                left_type=describe_types(left_shape.types),
                right=_format_node(right),
                right_type=describe_types(right_shape.types),
            )
            self._add_diagnostic(
                f"{message} {_get_comparison_hint(left, left_shape, right, right_shape)}".strip(), left
            )
            return
        for node, shape, other in ((left, left_shape, right), (right, right_shape, left)):
            text = other.text if isinstance(other, ConstantExpression) else None
            if equality and text is not None and shape.choices is not None and text not in shape.choices:
                message = _("{value} is never “{text}”.").format(value=_format_node(node), text=text)
                self._add_diagnostic(message + format_suggestion(text, map(str, shape.choices)), other)

    def _check_arithmetic(self, node: CallExpression, left: Shape, right: Shape) -> Shape:
        numeric_types = {_get_numeric_type(left), _get_numeric_type(right)}
        if numeric_types == {"number", "integer"}:
            message = _("Arithmetic cannot mix decimals and integers, as {left} and {right} do.")
            left_text, right_text = map(_format_node, node.operands)
            self._add_diagnostic(f"{message.format(left=left_text, right=right_text)} {_get_mixed_numbers_hint()}")
        elif not left.types & right.types:
            self._add_diagnostic(
                _("Arithmetic needs two values of one type. Convert with string(), int() or double().")
            )
        elif node.function == "_%_" and "number" in numeric_types:
            self._add_diagnostic(_("“%” needs integers. Convert with int()."))
        elif _get_non_null_types(left) == _get_non_null_types(right) and len(_get_non_null_types(left)) <= 2:
            return Shape({"type": sorted(_get_non_null_types(left))})
        return ANY

    def _check_string_predicate(self, node: CallExpression, target: Shape) -> None:
        if "string" not in target.types:
            message = _("{function}() needs a string, and {value} is {type}. For a list, write “item in list”.")
            value = _format_node(node.operands[0])
            self._add_diagnostic(message.format(function=node.function, value=value, type=describe_types(target.types)))
        pattern = node.operands[-1]
        if node.function == "matches" and isinstance(pattern, ConstantExpression):
            try:
                compile_rule("''.matches(args)").evaluate_value({"args": pattern.text})
            except RuleError as error:
                self._add_diagnostic(_("The pattern cannot be used: {why}.").format(why=error))

    def _add_diagnostic(self, message: str, node: Node | None = None, *, guarded: bool = False) -> None:
        # The syntax tree has no offsets, so the span is that of the first occurrence of the node's text.
        match = node and re.search(rf"(?<!\w){re.escape(_format_node(node).strip('“”'))}(?!\w)", self._text)
        self.diagnostics.append(RuleDiagnostic(message, guarded, match.span() if match else None))


def _is_closed(parent_shape: Shape, field: FieldExpression) -> bool:
    if parent_shape is _SUBJECT:
        # Applications add their own subject attributes, so only a misspelling of `id` or `verified` can be detected.
        return field.name.casefold().strip("_") in ("id", "verified")
    return (
        bool(parent_shape.properties) or field.operand == VariableExpression("args")
    ) and not parent_shape.is_extra_field_allowed(field.name)


def _get_comparison_hint(left: Node, left_shape: Shape, right: Node, right_shape: Shape) -> str:
    for node, shape, other, other_shape in (
        (left, left_shape, right, right_shape),
        (right, right_shape, left, left_shape),
    ):
        if shape.types == {"null"}:
            return _("To ask whether it was given, write has({value}).").format(value=_format_node(other))
        if _get_numeric_type(shape) and "string" in other_shape.types:
            if isinstance(other, ConstantExpression):
                return _("Write the number without quotes.")
            if isinstance(node, ConstantExpression):
                return _("Put the number in quotes, or write double({value}).").format(value=_format_node(other))
            return _("Write string({value}) in place of {value}.").format(value=_format_node(node))
    return ""


def _get_non_null_types(shape: Shape) -> frozenset[str]:
    return ALL_TYPES if shape.types == ALL_TYPES else shape.types - {"null"}


def _get_numeric_type(shape: Shape) -> str | None:
    return {frozenset({"integer"}): "integer", frozenset({"integer", "number"}): "number"}.get(
        _get_non_null_types(shape)
    )


def _format_node(node: Node) -> str:
    match node:
        case VariableExpression(name=name):
            return name
        case FieldExpression(operand=operand, name=name):
            return f"{_format_node(operand)}.{name}"
        case ConstantExpression(text=str(text)):
            return f"“{text}”"
        case CallExpression("_[_]", (operand, *_rest)):
            return f"{_format_node(operand)}[…]"
        case _:
            return _("the value")
