"""Static analysis of a policy: which lookups, variables and history each expression depends on."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from toolhub.common.errors import Path
from toolhub.common.rules.engine import RuleError, compile_rule
from toolhub.common.rules.syntax import (
    CallExpression,
    ConstantExpression,
    FieldExpression,
    LoopExpression,
    Node,
    VariableExpression,
    iter_nodes,
    iter_referenced_fields,
)
from toolhub.policy.inputs import HistoryRequest
from toolhub.policy.messages import parse_message
from toolhub.policy.specs import BusinessPolicySpec, PolicyRule

LOOKUPS, VARIABLES = "lookups", "variables"


class Reference(NamedTuple):
    root: str
    # Empty if the expression reads `root` as a whole.
    name: str = ""

    def __str__(self) -> str:
        return f"{self.root}.{self.name}" if self.name else self.root


HISTORY = Reference("history")


class Expression(NamedTuple):
    # The location in the policy, or in the rule for a rule's own expression.
    path: Path
    text: str
    is_condition: bool = False


@lru_cache(maxsize=20_000)
def find_references(text: str) -> tuple[Reference, ...]:
    """Return no reference if `text` does not compile. Validation and evaluation report that error."""
    try:
        tree = compile_rule(text).tree
    except RuleError:
        return ()
    references = [Reference(root, name) for root in (LOOKUPS, VARIABLES) for name in iter_referenced_fields(tree, root)]
    return tuple(dict.fromkeys(references + [HISTORY] * (VariableExpression(HISTORY.root) in iter_nodes(tree))))


def list_rule_expressions(rule: PolicyRule) -> list[Expression]:
    expressions = [Expression(("when",), rule.when, True)] if rule.when else []
    expressions.append(Expression(("require",), rule.require, True))
    with suppress(RuleError):
        expressions += [
            Expression(("message",), part.text) for part in parse_message(rule.message) if part.is_expression
        ]
    return expressions


def list_definitions(spec: BusinessPolicySpec) -> dict[Reference, list[Expression]]:
    definitions = {
        Reference(VARIABLES, name): [Expression((VARIABLES, name), value)] if isinstance(value, str) else []
        for name, value in spec.variables.items()
    }
    for name, lookup in spec.lookups.items():
        definitions[Reference(LOOKUPS, name)] = [
            *([Expression((LOOKUPS, name, "for_each"), lookup.for_each)] if lookup.for_each else []),
            *(Expression((LOOKUPS, name, "arguments", key), text) for key, text in lookup.arguments.items()),
        ]
    return definitions


def find_dependencies(spec: BusinessPolicySpec, rules: Iterable[PolicyRule]) -> dict[Reference, list[Expression]]:
    """Return the definitions that `rules` use, directly or through others. `history` has no expressions."""
    definitions = list_definitions(spec)
    dependencies: dict[Reference, list[Expression]] = {}
    queue = [expression for rule in rules for expression in list_rule_expressions(rule)]
    for expression in queue:
        for reference in find_references(expression.text):
            if reference not in dependencies:
                dependencies[reference] = definitions.get(reference, [])
                queue += dependencies[reference]
    return dependencies


def build_history_request(texts: list[str]) -> HistoryRequest:
    """Request only the calls and fields that can affect the value of an expression in `texts`."""
    nodes = [node for text in texts if HISTORY in find_references(text) for node in iter_nodes(compile_rule(text).tree)]
    history = VariableExpression(HISTORY.root)
    tool_sets = [
        find_loop_tools(node) for node in nodes if isinstance(node, LoopExpression) and node.iterable == history
    ]
    is_narrowed = all(tool_sets) and len(tool_sets) == nodes.count(history)
    return HistoryRequest(
        frozenset().union(*tool_sets) if is_narrowed else None, any("result" in text for text in texts)
    )


def find_history_tools(node: Node) -> frozenset[str] | None:
    """If `node` is `history` or a `filter` of it, return the tools to which it is limited, if any. Else return None."""
    match node:
        case VariableExpression(HISTORY.root):
            return frozenset()
        case LoopExpression(
            step=CallExpression("_?_:_", (_, CallExpression("_+_", (_, CallExpression("[]", (item,)))), _))
        ) if item == VariableExpression(node.variable) and (tools := find_history_tools(node.iterable)) is not None:
            return find_loop_tools(node) or tools
    return None


def find_loop_tools(loop: LoopExpression) -> frozenset[str]:
    """Return the tools to which the predicate of an `exists`, `exists_one`, `filter` or `map` is limited, if any."""
    match loop.step:
        case CallExpression("_||_", (_, predicate)) | CallExpression("_?_:_", (predicate, _, _)):
            tool = FieldExpression(VariableExpression(loop.variable), "tool")
            return next(iter_tool_conditions(predicate, tool), frozenset())
    return frozenset()


def iter_tool_conditions(predicate: Node, tool: Node) -> Iterator[frozenset[str]]:
    match predicate:
        case CallExpression("_&&_", operands):
            for operand in operands:
                yield from iter_tool_conditions(operand, tool)
        case CallExpression("_==_", (left, ConstantExpression(text=str(name)))) if left == tool:
            yield frozenset([name])
        case CallExpression("@in", (left, CallExpression("[]", items))) if left == tool:
            names = [item.text for item in items if isinstance(item, ConstantExpression) and item.text]
            if len(names) == len(items):
                yield frozenset(names)
