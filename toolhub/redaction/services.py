"""Saves redaction policies."""

from fnmatch import fnmatchcase

from django.utils.translation import gettext as _

from audit import changes
from registry.selectors import Catalogue, ValidationResult, get_catalogue
from toolhub.access.rule_checks import validate_scope
from toolhub.common.actors import Actor
from toolhub.common.errors import Problem, format_suggestion, raise_if_any
from toolhub.common.kinds import Kind
from toolhub.redaction.detection.redactor import validate_pattern
from toolhub.redaction.models import RedactionPolicy
from toolhub.redaction.specs import RedactionPolicySpec


def save_policy(*, actor: Actor, spec: RedactionPolicySpec, revision: int | None) -> bool:
    with changes.begin_configuration_change():
        policy = changes.load_for_edit(RedactionPolicy, spec.name, revision)
        raise_if_any(validate_policy(spec, get_catalogue()).errors)
        return changes.save_spec(actor=actor, target=policy, spec=spec)


def validate_policy(spec: RedactionPolicySpec, catalogue: Catalogue) -> ValidationResult:
    result = validate_scope(spec, catalogue)
    for name, pattern in spec.patterns.items():
        if reason := validate_pattern(pattern):
            result.errors.append(Problem(("patterns", name), reason))
    if spec.action == "tokenize" and "results" not in spec.applies_to:
        result.errors.append(Problem(("applies_to",), _("must include results, because only a result has tokens.")))
    if spec.detokenize_for and spec.action != "tokenize":
        result.errors.append(Problem(("detokenize_for",), _("needs the action tokenize.")))
    for index, pattern in enumerate(spec.detokenize_for):
        if not any(fnmatchcase(name, pattern) for name in catalogue.tools):
            message = _("There is no tool named “{name}”.").format(name=pattern)
            problem = Problem(("detokenize_for", index), message + format_suggestion(pattern, catalogue.tools))
            (result.warnings if "*" in pattern else result.errors).append(problem)
    return result


def list_policy_warnings(spec: RedactionPolicySpec) -> list[str]:
    result = validate_policy(spec, get_catalogue())
    return list(map(str, result.errors + result.warnings))


REDACTION_POLICIES = Kind(
    "redaction_policies", RedactionPolicy, RedactionPolicySpec, save_policy, changes.delete_object, list_policy_warnings
)
