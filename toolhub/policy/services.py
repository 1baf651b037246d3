"""Saves business policies."""

from collections.abc import Iterator

from django.utils.translation import gettext as _
from msgspec.structs import replace

from audit import changes
from registry.selectors import Catalogue, ValidationResult, get_catalogue
from toolhub.access.rule_checks import validate_lookup_tool, validate_scope
from toolhub.common.actors import Actor
from toolhub.common.errors import Problem, raise_if_any
from toolhub.common.kinds import Kind
from toolhub.policy.graph import HISTORY, LOOKUPS, build_history_request, find_dependencies, list_rule_expressions
from toolhub.policy.models import BusinessPolicy
from toolhub.policy.specs import BusinessPolicySpec, PolicyTest
from toolhub.policy.testing import run_tests
from toolhub.policy.validation import validate_definition, validate_tool_names


def save_policy(*, actor: Actor, spec: BusinessPolicySpec, revision: int | None) -> bool:
    with changes.begin_configuration_change():
        policy, catalogue = changes.load_for_edit(BusinessPolicy, spec.name, revision), get_catalogue()
        raise_if_any(validate_policy(spec, catalogue).errors)
        raise_if_any(_find_test_failures(spec, catalogue))
        return changes.save_spec(actor=actor, target=policy, spec=spec)


def enforce_policy(*, actor: Actor, name: str, revision: int) -> None:
    spec = BusinessPolicy.get_by_name(name, actor.permissions).spec
    save_policy(actor=actor, spec=replace(spec, mode="enforce"), revision=revision)


def add_test(*, actor: Actor, policy: BusinessPolicy, test: PolicyTest) -> None:
    """Add `test`, in place of one with the same name."""
    tests = [*(other for other in policy.spec.tests if other.name != test.name), test]
    spec = BusinessPolicySpec.parse(replace(policy.spec, tests=tests).to_document())
    save_policy(actor=actor, spec=spec, revision=policy.revision)


def validate_policy(spec: BusinessPolicySpec, catalogue: Catalogue) -> ValidationResult:
    result = validate_scope(spec, catalogue)
    result.merge_result(validate_definition(spec, catalogue))
    result.errors += validate_tool_names(spec, catalogue)
    for name, lookup in spec.lookups.items():
        result.errors += [problem.add_path_prefix(LOOKUPS, name) for problem in validate_lookup_tool(lookup, catalogue)]
    return result


def list_policy_warnings(spec: BusinessPolicySpec) -> list[str]:
    """Include errors, because a tool may have changed since the policy was saved."""
    catalogue = get_catalogue()
    result = validate_policy(spec, catalogue)
    return [*map(str, result.errors + result.warnings), *_list_history_warnings(spec, catalogue)]


def _list_history_warnings(spec: BusinessPolicySpec, catalogue: Catalogue) -> list[str]:
    if HISTORY not in (dependencies := find_dependencies(spec, spec.rules)):
        return []
    groups = (*dependencies.values(), *map(list_rule_expressions, spec.rules))
    request = build_history_request([expression.text for group in groups for expression in group])
    levels = ("arguments", "none") if request.with_results else ("none",)
    message = _("{tool} has “store_payloads: {level}”, so a rule that reads its calls in history fails.")
    return [
        message.format(tool=tool.name, level=tool.store_payloads)
        for tool in catalogue.tools.values()
        if tool.store_payloads in levels and (request.tools is None or tool.name in request.tools)
    ]


def _find_test_failures(spec: BusinessPolicySpec, catalogue: Catalogue) -> Iterator[Problem]:
    for index, report in enumerate(run_tests(spec, catalogue)):
        if report.differences:
            message = _("The test “{name}” fails.").format(name=report.test.name)
            yield Problem(("tests", index), " ".join([message, *report.differences]))


POLICIES = Kind(
    "policies", BusinessPolicy, BusinessPolicySpec, save_policy, changes.delete_object, list_policy_warnings
)
