"""Validates a business policy: its names, its dependency graph, the types in its expressions, and its tests."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter

from django.utils.translation import gettext as _

from registry.selectors import Catalogue, ValidationResult, merge_parameter_shapes, validate_rule
from registry.specs import ToolSpec
from toolhub.access.rule_checks import validate_lookup_tool
from toolhub.common.errors import Path, Problem, format_suggestion
from toolhub.common.rules.engine import RuleError, compile_rule
from toolhub.common.rules.functions import parse_time
from toolhub.common.rules.lint import Scope, build_scope, infer_rule_shape
from toolhub.common.rules.syntax import FieldExpression, LoopExpression, VariableExpression, iter_nodes
from toolhub.common.shapes import ANY, Schema, Shape
from toolhub.policy.evaluator import covers_tool
from toolhub.policy.graph import (
    HISTORY,
    LOOKUPS,
    VARIABLES,
    Expression,
    Reference,
    find_dependencies,
    find_history_tools,
    find_loop_tools,
    find_references,
    iter_tool_conditions,
    list_definitions,
    list_rule_expressions,
)
from toolhub.policy.messages import parse_message
from toolhub.policy.specs import BusinessPolicySpec, PolicyTest, TrialCall

_STATUS = {"type": "string", "enum": ["success", "empty", "error", "pending"]}
_HISTORY_FIELDS = {"tool": {"type": "string"}, "arguments": {}, "status": _STATUS, "result": {}, "at": {}}
_HISTORY = Shape({"type": "array", "items": {"type": "object", "properties": _HISTORY_FIELDS}})


def validate_definition(spec: BusinessPolicySpec, catalogue: Catalogue) -> ValidationResult:
    """Check what does not depend on an instance. `catalogue` may lack any of the tools."""
    result = ValidationResult(errors=list(_find_name_problems(spec)))
    try:
        _sort_definitions(spec)
    except CycleError as error:
        cycle = error.args[1][::-1]
        message = _("depends on itself: {cycle}.").format(cycle=" → ".join(map(str, cycle)))
        result.errors.append(Problem(tuple(cycle[0]), message))
    tools = catalogue.select_tools(spec.selector)
    scope = build_policy_scope(spec, merge_parameter_shapes(tools if len(tools) == 1 else []))
    # Each definition must fit the tools of the rules that use it.
    tools_by_definition: dict[Reference, dict[str, ToolSpec]] = {}
    for index, rule in enumerate(spec.rules):
        rule_tools = {tool.name: tool for tool in tools if covers_tool(rule, tool.name)}
        for expression in list_rule_expressions(rule):
            result.merge_result(_validate_expression(spec, expression, rule_tools.values(), scope), "rules", index)
        for reference in find_dependencies(spec, [rule]):
            tools_by_definition.setdefault(reference, {}).update(rule_tools)
    for reference, expressions in list_definitions(spec).items():
        if reference not in tools_by_definition:
            result.warnings.append(Problem(tuple(reference), _("is used by no rule.")))
        for expression in expressions:
            has_item = "arguments" in expression.path[2:3] and spec.lookups[reference.name].for_each
            definition_tools = tools_by_definition.get(reference, {}).values()
            result.merge_result(
                _validate_expression(spec, expression, definition_tools, {**scope, "item": ANY} if has_item else scope)
            )
    for index, test in enumerate(spec.tests):
        result.errors += [problem.add_path_prefix("tests", index) for problem in validate_trial_call(spec, test)]
    return result


def validate_offline(spec: BusinessPolicySpec, catalogue: Catalogue) -> list[Problem]:
    """Check a policy without an instance. Its lookups are checked only against the tools that `catalogue` has."""
    return validate_definition(spec, catalogue).errors + [
        problem.add_path_prefix(LOOKUPS, name)
        for name, lookup in spec.lookups.items()
        if lookup.tool in catalogue.tools
        for problem in validate_lookup_tool(lookup, catalogue)
    ]


def build_policy_scope(spec: BusinessPolicySpec, arguments: Shape, lookup_schemas: Mapping[str, Schema] = {}) -> Scope:
    """Return the shapes of the variables that only a policy has."""
    lookups = {
        name: {"type": "array", "items": lookup_schemas.get(name, {})}
        if lookup.for_each
        else lookup_schemas.get(name, {})
        for name, lookup in spec.lookups.items()
    }
    variables: dict[str, Schema] = {name: {} for name in spec.variables}

    def build_shapes() -> Scope:
        roots = {LOOKUPS: lookups, VARIABLES: variables}
        shapes = {
            root: Shape({"type": "object", "properties": dict(fields)}) for root, fields in roots.items() if fields
        }
        return {**shapes, HISTORY.root: _HISTORY}

    with suppress(CycleError):
        for root, name in _sort_definitions(spec):
            if root == VARIABLES and isinstance(text := spec.variables.get(name), str):
                variables[name] = infer_rule_shape(text, {**build_scope(arguments), **build_shapes()}).schema
    return build_shapes()


def validate_trial_call(spec: BusinessPolicySpec, call: TrialCall) -> Iterator[Problem]:
    for name in call.lookups.keys() - spec.lookups.keys():
        yield Problem((LOOKUPS, name), _("is not a lookup of this policy.") + format_suggestion(name, spec.lookups))
    timestamps: list[tuple[Path, str | None]] = [(("now",), call.now)]
    timestamps += [(("history", index, "at"), entry.at) for index, entry in enumerate(call.history)]
    for path, text in timestamps:
        try:
            text and parse_time(text)
        except ValueError, OverflowError:
            yield Problem(path, _("must be a time such as 2027-01-01T12:00:00Z."))
    rule_names = [rule.name for rule in spec.rules]
    for index, name in enumerate(call.expect.violations or () if isinstance(call, PolicyTest) else ()):
        if name not in rule_names:
            message = _("“{name}” is not a rule of this policy.").format(name=name)
            yield Problem(("expect", "violations", index), message + format_suggestion(name, rule_names))


def validate_tool_names(spec: BusinessPolicySpec, catalogue: Catalogue) -> Iterator[Problem]:
    """Check the tools that rules and tests name, against a `catalogue` that has every tool."""
    selected_names = [tool.name for tool in catalogue.select_tools(spec.selector)]
    for rule_index, rule in enumerate(spec.rules):
        for index, pattern in enumerate(rule.tools):
            if not any(fnmatchcase(name, pattern) for name in selected_names):
                message = _("“{name}” matches none of the policy's tools.").format(name=pattern)
                yield Problem(
                    ("rules", rule_index, "tools", index), message + format_suggestion(pattern, selected_names)
                )
        for expression in list_rule_expressions(rule):
            for problem in _find_history_problems(expression, catalogue):
                yield problem.add_path_prefix("rules", rule_index)
    for expressions in list_definitions(spec).values():
        for expression in expressions:
            yield from _find_history_problems(expression, catalogue)
    for index, test in enumerate(spec.tests):
        if test.tool not in catalogue.tools:
            message = _("There is no tool named “{name}”.").format(name=test.tool)
            yield Problem(("tests", index, "tool"), message + format_suggestion(test.tool, catalogue.tools))


def _find_history_problems(expression: Expression, catalogue: Catalogue) -> Iterator[Problem]:
    """A misspelt tool matches no call, so `!history.exists(…)` would allow everything."""
    if HISTORY not in find_references(expression.text):
        return
    for loop in iter_nodes(compile_rule(expression.text).tree):
        if not isinstance(loop, LoopExpression) or (range_tools := find_history_tools(loop.iterable)) is None:
            continue
        call, nodes = VariableExpression(loop.variable), list(iter_nodes(loop.step))
        conditions = (names for node in nodes for names in iter_tool_conditions(node, FieldExpression(call, "tool")))
        for name in sorted(set[str]().union(*conditions) - catalogue.tools.keys()):
            message = _("There is no tool named “{name}”.").format(name=name)
            yield Problem(expression.path, message + format_suggestion(name, catalogue.tools))
        tools = [catalogue.tools.get(name) for name in find_loop_tools(loop) or range_tools]
        if not (tools and all(tool and not tool.parameters.get("additionalProperties") for tool in tools)):
            continue
        parameters = {name for tool in tools if tool for name in Shape(tool.parameters).properties}
        arguments = FieldExpression(call, "arguments")
        fields = {node.name for node in nodes if isinstance(node, FieldExpression) and node.operand == arguments}
        for name in sorted(fields - parameters) if parameters else ():
            message = _("“{name}” is not one of the tool's parameters.").format(name=name)
            yield Problem(expression.path, message + format_suggestion(name, parameters))


def _find_name_problems(spec: BusinessPolicySpec) -> Iterator[Problem]:
    for section, names in (("rules", [r.name for r in spec.rules]), ("tests", [test.name for test in spec.tests])):
        for index, name in enumerate(names):
            if name in names[:index]:
                yield Problem((section, index, "name"), _("is used twice in this policy."))
    for index, rule in enumerate(spec.rules):
        try:
            parse_message(rule.message)
        except RuleError as error:
            yield Problem(("rules", index, "message"), str(error))


def _sort_definitions(spec: BusinessPolicySpec) -> list[Reference]:
    graph = {
        reference: [other for expression in expressions for other in find_references(expression.text)]
        for reference, expressions in list_definitions(spec).items()
    }
    return list(TopologicalSorter(graph).static_order())


def _validate_expression(
    spec: BusinessPolicySpec, expression: Expression, tools: Collection[ToolSpec], scope: Scope
) -> ValidationResult:
    path, text, is_condition = expression
    result = validate_rule(text, path, spec.selector, list(tools), condition=is_condition, typed_variables=scope)
    # The evaluator omits what it has not fetched yet, which these two forms could observe.
    for root in () if result.errors else (LOOKUPS, VARIABLES):
        has_presence_test = any(
            isinstance(node, FieldExpression) and node.presence_test and node.operand == VariableExpression(root)
            for node in iter_nodes(compile_rule(text).tree)
        )
        if has_presence_test or Reference(root) in find_references(text):
            result.errors.append(Problem(path, _("may use “{root}” only in the form {root}.NAME.").format(root=root)))
    return result
