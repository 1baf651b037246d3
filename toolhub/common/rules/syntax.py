"""The syntax tree of a compiled rule, which the CEL runtime exposes only as a serialized `cel.expr.CheckedExpr`."""

from collections.abc import Iterator
from dataclasses import dataclass

from cel_expr_python import cel

from toolhub.common.rules.batched_loops import parse_fields


@dataclass(frozen=True)
class ConstantExpression:
    type: str
    text: str | None = None


@dataclass(frozen=True)
class VariableExpression:
    name: str


@dataclass(frozen=True)
class FieldExpression:
    operand: Node
    name: str
    presence_test: bool = False


@dataclass(frozen=True)
class CallExpression:
    """A function, an operator such as `_==_`, or a literal: `[]` for a list and `{}` for a map."""

    function: str
    operands: tuple[Node, ...]


@dataclass(frozen=True)
class LoopExpression:
    """The comprehension that the macros `all`, `exists`, `filter`, `map` and `sortBy` expand to."""

    variable: str
    iterable: Node
    accumulator: str
    initial_value: Node
    step: Node
    result: Node


Node = ConstantExpression | VariableExpression | FieldExpression | CallExpression | LoopExpression

# Here and below, numbers are the field numbers in CEL's syntax.proto and checked.proto.
_CONSTANT_TYPES = {1: "null", 2: "boolean", 3: "integer", 4: "integer", 5: "number", 6: "string"}


def build_syntax_tree(expression: cel.Expression) -> Node:
    checked_expression = parse_fields(expression.serialize())[2][0]
    return _parse_node(parse_fields(checked_expression)[4][0])


def list_children(node: Node) -> tuple[Node, ...]:
    match node:
        case FieldExpression():
            return (node.operand,)
        case CallExpression():
            return node.operands
        case LoopExpression():
            return node.iterable, node.initial_value, node.step, node.result
    return ()


def iter_nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in list_children(node):
        yield from iter_nodes(child)


def iter_referenced_fields(node: Node, variable: str) -> Iterator[str]:
    """Yield the fields of `variable` that `node` reads. An empty string denotes the entire variable."""
    match node:
        case FieldExpression(VariableExpression(name), field) if name == variable:
            yield field
        case CallExpression("_[_]", (VariableExpression(name), ConstantExpression(_, str(field)))) if name == variable:
            yield field
        case VariableExpression(name) if name == variable:
            yield ""
        case _:
            for child in list_children(node):
                yield from iter_referenced_fields(child, variable)


def _parse_node(message: bytes) -> Node:
    expression = parse_fields(message)
    kind = max(expression)
    body = parse_fields(expression[kind][0])
    match kind:
        case 3:
            constant = max(body)
            return ConstantExpression(_CONSTANT_TYPES.get(constant, ""), body[6][0].decode() if constant == 6 else None)
        case 4:
            return VariableExpression(body[1][0].decode())
        case 5:
            return FieldExpression(_parse_node(body[1][0]), body[2][0].decode(), presence_test=any(body[3]))
        case 6:
            return CallExpression(body[2][0].decode(), tuple(map(_parse_node, body[1] + body[3])))
        case 7:
            return CallExpression("[]", tuple(map(_parse_node, body[1])))
        case 8:
            return CallExpression(
                "{}", tuple(_parse_node(part) for entry in map(parse_fields, body[2]) for part in entry[3] + entry[4])
            )
        case _:
            iterable, initial_value, step, result = (_parse_node(body[number][0]) for number in (2, 4, 6, 7))
            return LoopExpression(body[1][0].decode(), iterable, body[3][0].decode(), initial_value, step, result)
