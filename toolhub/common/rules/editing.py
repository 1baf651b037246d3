"""Completions and diagnostics for a rule that is being typed."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from toolhub.common.rules.lint import FUNCTION_NAMES, RuleDiagnostic, Scope, build_scope, lint_rule
from toolhub.common.shapes import ALL_TYPES, ANY, Shape

_MAX_COMPLETED_TOOLS = 200
_GLOBAL_FUNCTIONS = {"double", "duration", "has", "int", "parse_time", "path_within", "size", "string", "timestamp"}
_STRING_METHODS = set(
    "contains endsWith lowerAscii matches replace split startsWith substring trim upperAscii".split()  # noqa: SIM905
)
_LIST_METHODS = {name for name in FUNCTION_NAMES if "." not in name} - _GLOBAL_FUNCTIONS - _STRING_METHODS
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
# A field, an index, or a method call whose arguments have at most one level of parentheses.
_ACCESSOR = r"\s*\.(\w+)(\((?:[^()]|\([^()]*\))*\))?|\[[^\[\]]*\]"
_CHAIN = rf"(?<![\w.])(?P<root>\w+)(?P<accessors>(?:{_ACCESSOR})*)"
_CHAIN_AT_CURSOR = re.compile(rf"{_CHAIN}\s*\.\w*\Z")
_LOOP_START = re.compile(r"\.(?:all|exists|exists_one|filter|map|sortBy)\(\s*(\w+)\s*,")


@dataclass(frozen=True)
class RuleScope:
    # By tool name, the shape of `args`. It is empty for a rule that cannot read `args`.
    arguments: Mapping[str, Shape]
    variables: Scope
    # The tools that the rule must fit. Of the others, it must fit at least one.
    required_tools: Collection[str] = ()
    # Shapes from recorded results. They may lack optional fields, so they never cause a diagnostic.
    load_recorded_shapes: Callable[[], Scope] = dict

    def list_tools(self) -> list[str | None]:
        """Return a single None if the rule cannot read `args`."""
        return [*self.arguments] or [None]

    def build_tool_scope(self, tool: str | None) -> Scope:
        scope = {**build_scope(ANY if tool is None else self.arguments[tool]), **self.variables}
        return {name: shape for name, shape in scope.items() if name != "args" or tool is not None}


class Completion(NamedTuple):
    name: str
    # The type of a field, or "function".
    detail: str = ""
    description: str = ""


def find_diagnostics(text: str, scope: RuleScope, *, is_condition: bool) -> list[RuleDiagnostic]:
    def lint_for_tool(tool: str | None) -> list[RuleDiagnostic]:
        return lint_rule(text, scope.build_tool_scope(tool), condition=is_condition)

    failures = []
    for tool in scope.list_tools():
        if not (diagnostics := lint_for_tool(tool)):
            break
        failures.append(diagnostics)
    else:
        return min(failures, key=len)
    return [
        diagnostic._replace(message=f"{tool}: {diagnostic.message}")
        for tool in scope.arguments
        if tool in scope.required_tools
        for diagnostic in lint_for_tool(tool)
        if not diagnostic.guarded
    ]


def list_completions(prefix: str, scope: RuleScope) -> list[Completion]:
    """Return the names that can follow `prefix`, which is the rule's text before the cursor."""
    prefix = _STRING.sub("0", prefix)
    if re.search("[\"']", prefix):
        return []
    recorded_shapes = scope.load_recorded_shapes()
    completions: dict[str, Completion] = {}
    for tool in scope.list_tools()[:_MAX_COMPLETED_TOOLS]:
        shapes = {**scope.build_tool_scope(tool), **recorded_shapes}
        for loop in _LOOP_START.finditer(prefix):
            shapes[loop[1]] = _resolve_chain(prefix[: loop.start() + 1], shapes).items
        completions |= {completion.name: completion for completion in _iter_completions(prefix, shapes)}
    return list(completions.values())


def _iter_completions(prefix: str, shapes: Scope) -> Iterator[Completion]:
    if re.search(r"(?<![\w.])math\.\w*\Z", prefix):
        functions = {name.removeprefix("math.") for name in FUNCTION_NAMES if name.startswith("math.")}
    elif re.search(r"\.\w*\Z", prefix):
        shape = _resolve_chain(prefix, shapes)
        yield from _iter_fields(shape.properties)
        is_number = re.search(r"(?<!\w)\d+\.\w*\Z", prefix)
        types = frozenset() if shape.properties or is_number else shape.types
        functions = (_LIST_METHODS if "array" in types else set()) | (_STRING_METHODS if "string" in types else set())
    else:
        yield from _iter_fields(shapes)
        functions = _GLOBAL_FUNCTIONS | {name for name in FUNCTION_NAMES if "." in name}
    yield from (Completion(name, "function") for name in sorted(functions))


def _iter_fields(fields: Scope) -> Iterator[Completion]:
    for name, shape in fields.items():
        if _IDENTIFIER.fullmatch(name):
            types = shape.types - {"integer"} if "number" in shape.types else shape.types
            detail = "" if shape.types == ALL_TYPES else " | ".join(sorted(types))
            yield Completion(name, detail, str(shape.schema.get("description", "")))


def _resolve_chain(prefix: str, shapes: Scope) -> Shape:
    """Return the shape of the value before the last dot of `prefix`."""
    if not (chain := _CHAIN_AT_CURSOR.search(prefix)):
        return ANY
    shape = shapes.get(chain["root"], ANY)
    for name, call in re.findall(_ACCESSOR, chain["accessors"]):
        if name and not call:
            shape = shape.properties.get(name, ANY)
        elif name in ("", "first", "last"):
            shape = shape.items
        elif name not in ("filter", "sort", "sortBy", "distinct", "reverse", "slice"):
            shape = ANY
    return shape
