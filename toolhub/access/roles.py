"""Validates and saves roles. Every rule is compiled and checked against the schemas of the tools that it covers."""

from collections.abc import Iterable, Iterator, Sequence

from django.utils.translation import gettext as _
from msgspec.structs import replace

from audit import changes
from registry.selectors import Catalogue, ValidationResult, find_rule_mismatches, get_catalogue, validate_rule
from registry.specs import ToolSpec
from toolhub.access.grants import GrantSet, RoleGrant
from toolhub.access.models import Agent, Role
from toolhub.access.rule_checks import validate_lookup, validate_totals
from toolhub.access.specs import AgentSpec, Denial, Grant, RoleSpec, Total, list_total_variables
from toolhub.common.actors import Actor
from toolhub.common.errors import Problem, raise_if_any
from toolhub.common.rules.lint import build_scope, lint_rule
from toolhub.common.schemas import format_list
from toolhub.common.shapes import ANY, Shape, validate_parameter_name
from toolhub.common.strict_json import escape_unstorable


def save_role(*, actor: Actor, spec: RoleSpec, revision: int | None) -> bool:
    with changes.begin_configuration_change():
        role = changes.load_for_edit(Role, spec.name, revision)
        raise_if_any(validate_role(spec, get_catalogue()).errors)
        return changes.save_spec(actor=actor, target=role, spec=spec)


def grant_tools(*, actor: Actor, role: str, tools: list[ToolSpec]) -> int:
    """Grant `role` the `tools` that it lacks, and return their count.

    Tools that it already has are skipped, because an exact-name grant would override their rules.
    """
    with changes.begin_configuration_change():
        stored = Role.objects.filter(name=escape_unstorable(role)).first()
        spec = stored.spec if stored else RoleSpec.parse({"name": role})
        grant_set = GrantSet([spec])
        names = [tool.name for tool in tools if not grant_set.get_effective_grants(tool)]
        save_role(
            actor=actor, spec=replace(spec, grants=[*spec.grants, *[Grant(tools=names)] * bool(names)]), revision=None
        )
        return len(names)


def describe_grant_mismatch(grant: Grant, tool: ToolSpec) -> str:
    if grant.require_result and tool.writes:
        return _("A rule over the result comes too late for a write.")
    rules = filter(None, [grant.require, grant.require_result])
    return next(
        (
            finding.message
            for rule in rules
            for finding in find_rule_mismatches(rule, grant, tool, "result", *grant.rule_variables)
        ),
        "",
    )


def validate_role(spec: RoleSpec, tools: Catalogue) -> ValidationResult:
    result = ValidationResult()
    for index, grant in enumerate(spec.grants):
        result.merge_result(_validate_grant(grant, tools), "grants", index)
    for index, denial in enumerate(spec.deny):
        result.merge_result(_validate_denial(denial, tools), "deny", index)
    result.errors += _find_conflicting_totals(spec)
    return result


def _find_conflicting_totals(spec: RoleSpec) -> Iterator[Problem]:
    """Within a role a name identifies one total, so that several grants can share a limit."""
    totals_by_name: dict[str, Total] = {}
    sections: dict[str, Sequence[Grant | Denial]] = {"grants": spec.grants, "deny": spec.deny}
    for section, entries in sections.items():
        for index, entry in enumerate(entries):
            for name, total in entry.totals.items():
                if totals_by_name.setdefault(name, total) != total:
                    message = _("is defined differently elsewhere in this role. Give it another name.")
                    yield Problem((section, index, "totals", name), message)


def _validate_denial(denial: Denial, catalogue: Catalogue) -> ValidationResult:
    result, tools = catalogue.validate_selector(denial), catalogue.select_tools(denial)
    result.merge_result(validate_totals(denial.totals, [denial.when], denial, tools))
    if denial.when:
        result.merge_result(validate_rule(denial.when, ("when",), denial, tools, *list_total_variables(denial.totals)))
    return result


def list_role_warnings(spec: RoleSpec) -> list[str]:
    warnings = list_role_definition_warnings(spec, get_catalogue())
    for agent in Agent.objects.filter(references__contains=[f"role:{spec.name}"]):
        warnings += list_agent_warnings(agent.spec, about_role=spec.name)
    return warnings


def list_role_definition_warnings(spec: RoleSpec, tools: Catalogue) -> list[str]:
    """Return the warnings for `spec`, including validation errors: a tool may have changed since it was saved."""
    result = validate_role(spec, tools)
    return [*map(str, result.errors + result.warnings), *_find_ineffective_rules([spec], tools)]


def list_agent_warnings(spec: AgentSpec, *, about_role: str | None = None) -> list[str]:
    if len(spec.roles) < 2:
        return []
    roles = [role.spec for role in Role.objects.filter(name__in=spec.roles)]
    prefix = _("For the agent {name}:").format(name=spec.name)
    return [
        f"{prefix} {warning}"
        for warning in _find_ineffective_rules(roles, get_catalogue(), across_roles=True, role=about_role)
    ]


def _find_ineffective_rules(
    roles: Iterable[RoleSpec], tools: Catalogue, *, across_roles: bool = False, role: str | None = None
) -> Iterator[str]:
    grants = GrantSet(roles)
    for entry in grants.all:
        overridden_tools: dict[str, list[str]] = {}
        for tool in tools.select_tools(entry.grant) if entry.grant.has_conditions else ():
            other = _find_overriding_grant(entry, grants.get_effective_grants(tool))
            if other and across_roles == (other.role != entry.role) and role in (None, entry.role, other.role):
                overridden_tools.setdefault(str(other), []).append(tool.name)
        for other_name, names in overridden_tools.items():
            message = _("The conditions of {grant} have no effect on {tools}, because of {other}.")
            yield message.format(grant=entry, tools=format_list(names), other=other_name)


def _find_overriding_grant(entry: RoleGrant, effective_grants: list[RoleGrant]) -> RoleGrant | None:
    if entry not in effective_grants:
        return next(iter(effective_grants), None)
    return next(
        (other for other in effective_grants if other is not entry and _is_more_permissive(other.grant, entry.grant)),
        None,
    )


def _is_more_permissive(other: Grant, grant: Grant) -> bool:
    """Return whether `other` unconditionally allows calls that `grant` restricts."""
    if other.require or other.require_result:
        return False
    if set(other.hide_fields) < set(grant.hide_fields) or any(map(other.is_parameter_allowed, grant.fixed)):
        return True
    return (other.parameters is None and grant.parameters is not None) or bool(grant.require or grant.require_result)


def _validate_grant(grant: Grant, catalogue: Catalogue) -> ValidationResult:
    result = catalogue.validate_selector(grant)
    tools = catalogue.select_tools(grant)
    if grant.limits_parameters and tools:
        result.merge_result(_validate_parameters(grant, tools))
    for name, rule in grant.fixed.items():
        scope = {variable: shape for variable, shape in build_scope(ANY).items() if variable != "args"}
        result.errors += [
            Problem(("fixed", name), finding.message) for finding in lint_rule(rule, scope, condition=False)
        ]
    if grant.lookup:
        result.merge_result(validate_lookup(grant.lookup, grant, tools, catalogue), "lookup")
        if "lookup" not in f"{grant.require} {grant.require_result}":
            message = _("is read by no rule. Use its result in require, as lookup.FIELD.")
            result.errors.append(Problem(("lookup", "tool"), message))
    result.merge_result(validate_totals(grant.totals, [grant.require], grant, tools))
    if grant.require:
        result.merge_result(validate_rule(grant.require, ("require",), grant, tools, *grant.rule_variables))
    if grant.require_result:
        rule, path = grant.require_result, ("require_result",)
        result.merge_result(validate_rule(rule, path, grant, tools, "result", *grant.rule_variables))
        if write_tools := [tool.name for tool in tools if tool.writes]:
            message = _("comes too late for a write ({tools}). Use lookup with require.").format(
                tools=format_list(write_tools)
            )
            result.errors.append(Problem(path, message))
    return result


def _validate_parameters(grant: Grant, tools: list[ToolSpec]) -> ValidationResult:
    result = ValidationResult()
    shapes = {tool.name: Shape(tool.parameters) for tool in tools}
    combined_shape = Shape({"properties": {name: {} for shape in shapes.values() for name in shape.properties}})
    for index, name in enumerate(grant.parameters or ()):
        result.errors += validate_parameter_name(name, combined_shape, ("parameters", index))
    for name in grant.fixed:
        result.errors += validate_parameter_name(name, combined_shape, ("fixed", name))
    for tool, shape in shapes.items() if not result.errors else ():
        problems = result.errors if tool in grant.tools else result.warnings
        supplied = {*shape.defaults, *grant.fixed}
        if missing := sorted(name for name in shape.required - supplied if not grant.is_parameter_allowed(name)):
            message = _("leaves out {names}, which {tool} requires, so no call could succeed.")
            problems.append(Problem(("parameters",), message.format(names=format_list(missing), tool=tool)))
        if absent := [name for name in grant.fixed if name not in shape.properties]:
            message = _("names {names}, which {tool} does not take, so this grant refuses its calls.")
            problems.append(Problem(("fixed",), message.format(names=format_list(absent), tool=tool)))
    return result
