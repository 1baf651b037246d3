"""Tool selectors for grants and policies, and validation of rules against the selected tools."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import chain
from typing import Literal

from django.db.models import Count, Max
from django.utils.translation import gettext as _

from registry.models import Source, Tool
from registry.specs import BUILT_IN_LABELS, ToolSpec
from toolhub.common.errors import Path, Problem, format_suggestion
from toolhub.common.permissions import ALL_PERMISSIONS
from toolhub.common.rules.lint import RuleDiagnostic, Scope, build_scope, lint_rule
from toolhub.common.schemas import format_list
from toolhub.common.shapes import Shape
from toolhub.common.specs import Label, Spec, SpecStruct

OPEN_ARGUMENTS = Shape({"type": "object", "additionalProperties": True})


class Selector(SpecStruct, kw_only=True, frozen=True):
    """A tool is selected if any of the four lists matches it. `side_effect` and `labels` then filter the selection."""

    tools: list[Label] = []
    sources: list[Label] = []
    categories: list[Label] = []
    tags: list[Label] = []
    side_effect: Literal["readonly", "write"] | None = None
    labels: list[Label] = []

    def list_patterns(self) -> list[tuple[str, str]]:
        patterns = [(name, pattern) for name in _VALUE_GETTERS for pattern in getattr(self, name)]
        return patterns or ([("tools", "*")] if self.side_effect or self.labels else [])

    def matches(self, tool: ToolSpec) -> bool:
        return bool(SelectorIndex([(self, self)]).find_matches(tool))

    def matches_filters(self, tool: ToolSpec) -> bool:
        return self.side_effect in (None, tool.side_effect) and (
            not self.labels or any(label in tool.labels for label in self.labels)
        )

    def is_exclusive_to(self, tool: ToolSpec) -> bool:
        return self.tools == [tool.name] and not (self.sources or self.categories or self.tags)

    def list_references(self) -> list[str]:
        references = [*(f"tool:{name}" for name in self.tools), *(f"source:{name}" for name in self.sources)]
        return [reference for reference in references if "*" not in reference]


class SelectorSpec(Spec, kw_only=True, frozen=True):
    """A configuration object with the fields of a Selector. A struct cannot inherit fields from two bases."""

    tools: list[Label] = []
    sources: list[Label] = []
    categories: list[Label] = []
    tags: list[Label] = []
    side_effect: Literal["readonly", "write"] | None = None
    labels: list[Label] = []

    @property
    def selector(self) -> Selector:
        return Selector(**{name: getattr(self, name) for name in Selector.__struct_fields__})


_VALUE_GETTERS: dict[str, Callable[[ToolSpec], Iterable[str]]] = {
    "tools": lambda tool: [tool.name],
    "sources": lambda tool: [tool.source],
    "categories": lambda tool: [tool.category] if tool.category else [],
    "tags": lambda tool: tool.tags,
}


class SelectorIndex[Item]:
    """Finds the items whose selector matches a tool, without a linear scan."""

    def __init__(self, entries: Iterable[tuple[Selector, Item]]) -> None:
        self._entries = list(entries)
        self._exact: dict[tuple[str, str], list[int]] = {}
        self._patterns: dict[tuple[str, str], list[int]] = {}
        for index, (selector, _item) in enumerate(self._entries):
            for name, pattern in selector.list_patterns():
                (self._patterns if "*" in pattern else self._exact).setdefault((name, pattern), []).append(index)

    def find_most_specific(self, tool: ToolSpec) -> list[Item]:
        """Return the items for `tool`. Exact name matches take precedence, even if their filters exclude the tool."""
        exact_indexes = self._exact.get(("tools", tool.name))
        return self._get_items(exact_indexes, tool) if exact_indexes else self.find_matches(tool)

    def find_matches(self, tool: ToolSpec) -> list[Item]:
        groups = [
            self._exact.get((name, value), ()) for name, values in _VALUE_GETTERS.items() for value in values(tool)
        ]
        for (name, pattern), indexes in self._patterns.items():
            if any(fnmatchcase(value, pattern) for value in _VALUE_GETTERS[name](tool)):
                groups.append(indexes)
        return self._get_items(chain.from_iterable(groups), tool)

    def _get_items(self, indexes: Iterable[int], tool: ToolSpec) -> list[Item]:
        entries = (self._entries[index] for index in sorted(set(indexes)))
        return [item for selector, item in entries if selector.matches_filters(tool)]


@dataclass
class ValidationResult:
    """`errors` prevent saving. `warnings` are only displayed."""

    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def merge_result(self, other: ValidationResult, *prefix: str | int) -> None:
        self.errors += [problem.add_path_prefix(*prefix) for problem in other.errors]
        self.warnings += [problem.add_path_prefix(*prefix) for problem in other.warnings]


class Catalogue:
    """The live spec of every tool, or its draft if no version is live. Its validation messages are for admins."""

    def __init__(self, tools: Mapping[str, ToolSpec]) -> None:
        self.tools = tools

    @cached_property
    def _index(self) -> dict[str, dict[str, list[ToolSpec]]]:
        index: dict[str, dict[str, list[ToolSpec]]] = {name: {} for name in _VALUE_GETTERS}
        for tool in self.tools.values():
            for name, get_values in _VALUE_GETTERS.items():
                for value in get_values(tool):
                    index[name].setdefault(value, []).append(tool)
        return index

    def select_tools(self, selector: Selector) -> list[ToolSpec]:
        candidates = (tool for name, pattern in selector.list_patterns() for tool in self._find_tools(name, pattern))
        return list({tool.name: tool for tool in candidates if selector.matches_filters(tool)}.values())

    def validate_selector(self, selector: Selector) -> ValidationResult:
        result = ValidationResult()
        if not selector.list_patterns():
            result.errors.append(Problem(("tools",), _("must name a tool, source, category or tag. For all, write *.")))
        for name in _VALUE_GETTERS:
            for index, pattern in enumerate(getattr(selector, name)):
                if self._find_tools(name, pattern):
                    continue
                message = _("“{name}” matches no tool.").format(name=pattern)
                if "*" in pattern:
                    result.warnings.append(Problem((name, index), message))
                elif name == "sources":
                    result.errors += Source.validate_reference(pattern, (name, index), ALL_PERMISSIONS)
                else:
                    result.errors.append(
                        Problem((name, index), message + format_suggestion(pattern, self._index[name]))
                    )
        labels = (
            {*BUILT_IN_LABELS, *(label for tool in self.tools.values() for label in tool.labels)}
            if selector.labels
            else set()
        )
        for index, label in enumerate(selector.labels):
            if label not in labels:
                message = _("No tool has the label “{name}”.").format(name=label)
                result.errors.append(Problem(("labels", index), message + format_suggestion(label, labels)))
        return result

    def _find_tools(self, name: str, pattern: str) -> list[ToolSpec]:
        if "*" not in pattern:
            return self._index[name].get(pattern, [])
        return [tool for value, tools in self._index[name].items() if fnmatchcase(value, pattern) for tool in tools]


def get_catalogue() -> Catalogue:
    return _load_catalogue(*Tool.objects.aggregate(Count("id"), Max("updated_at")).values())


@lru_cache(maxsize=1)
def _load_catalogue(*_cache_key: object) -> Catalogue:
    rows = Tool.objects.values_list("name", "live__definition", "definition")
    return Catalogue({name: ToolSpec.load(live or draft) for name, live, draft in rows})


def merge_parameter_shapes(tools: Iterable[ToolSpec]) -> Shape:
    """Return the shape of the arguments of any of `tools`. It has nested fields only if there is one tool."""
    shapes = [Shape(tool.parameters) for tool in tools]
    if len(shapes) <= 1:
        return shapes[0] if shapes else OPEN_ARGUMENTS
    alternatives = [
        {name: {"type": sorted(field.types)} | ({"enum": field.choices} if field.choices else {})}
        for shape in shapes
        for name, field in shape.properties.items()
    ]
    return Shape({"type": "object", "anyOf": [{"properties": properties} for properties in alternatives]})


def find_rule_mismatches(
    rule: str, selector: Selector, tool: ToolSpec, *variables: str, condition: bool = True
) -> list[RuleDiagnostic]:
    """Return the reasons why `rule` is incompatible with `tool`. If any exist, the call path rejects the rule."""
    findings = lint_rule(rule, build_scope(Shape(tool.parameters), *variables), condition=condition)
    return [finding for finding in findings if not finding.guarded or selector.is_exclusive_to(tool)]


def validate_rule(
    rule: str,
    path: Path,
    selector: Selector,
    tools: list[ToolSpec],
    *variables: str,
    condition: bool = True,
    typed_variables: Scope | None = None,
) -> ValidationResult:
    """Return an error if `rule` fails for all `tools` or for one that `selector` names exactly, else warnings."""
    shapes = {tool.name: Shape(tool.parameters) for tool in tools} or {"": OPEN_ARGUMENTS}
    findings = {
        name: lint_rule(rule, {**build_scope(shape, *variables), **(typed_variables or {})}, condition=condition)
        for name, shape in shapes.items()
    }
    if all(findings.values()):
        return ValidationResult(errors=[Problem(path, finding.message) for finding in min(findings.values(), key=len)])
    failing = {
        name: finding.message
        for name, tool_findings in findings.items()
        for finding in tool_findings
        if not finding.guarded
    }
    if not failing:
        return ValidationResult()
    exact_names = [name for name in failing if name in selector.tools]
    reason = failing[exact_names[0]] if exact_names else next(iter(failing.values()))
    problem = Problem(
        path,
        _("It cannot be evaluated for {tools}: {why}").format(tools=format_list(exact_names or failing), why=reason),
    )
    return ValidationResult(errors=[problem]) if exact_names else ValidationResult(warnings=[problem])
