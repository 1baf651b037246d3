"""Evaluates a call, and the tests, against the unsaved policy in the editor."""

from typing import Any

from registry.selectors import Catalogue, get_catalogue
from toolhub.common.console.forms import DocumentForm
from toolhub.common.documents import to_yaml
from toolhub.common.errors import Invalid, raise_if_any
from toolhub.common.scrubbing import Scrubber
from toolhub.common.shapes import Shape
from toolhub.policy.forms import BusinessPolicyForm, TrialForm
from toolhub.policy.services import validate_policy
from toolhub.policy.specs import BusinessPolicySpec, TrialCall
from toolhub.policy.testing import evaluate_trial_call, find_untested_rules, run_tests
from toolhub.policy.traces import build_trace
from toolhub.policy.validation import validate_trial_call


def build_test_summary(spec: BusinessPolicySpec, catalogue: Catalogue) -> dict[str, Any]:
    reports = run_tests(spec, catalogue)
    failures = [report for report in reports if report.differences]
    return {"reports": reports, "failures": failures, "untested_rules": find_untested_rules(spec, reports)}


def build_trial_examples(form: BusinessPolicyForm, trial: TrialForm) -> dict[str, str]:
    """Return the initial text of the trial's fields, by field name."""
    if not form.selected_tools:
        return {}
    first_tool = form.selected_tools[0]
    tool = get_catalogue().tools.get(trial.get_valid_value("tool"), first_tool)
    arguments = Shape(tool.parameters).example
    return {
        trial.add_prefix("tool"): first_tool.name,
        trial.add_prefix("arguments"): to_yaml(arguments).strip() if arguments else "",
    }


def build_trial_context(form: BusinessPolicyForm, trial: TrialForm) -> dict[str, Any]:
    catalogue = get_catalogue()
    if not form.is_valid():
        return {"policy_errors": _list_errors(form)}
    try:
        document = form.build_document()
        spec = BusinessPolicySpec.parse(document | {"name": document.get("name", "draft")})
        raise_if_any(validate_policy(spec, catalogue).errors)
    except Invalid as error:
        return {"policy_errors": error.problems}
    context = build_test_summary(spec, catalogue)
    if not trial.is_valid():
        return context | {"call_errors": _list_errors(trial)}
    try:
        call = TrialCall.parse(trial.build_document())
        raise_if_any(validate_trial_call(spec, call))
    except Invalid as error:
        return context | {"call_errors": error.problems}
    return context | {"trace": build_trace(evaluate_trial_call(spec, call, catalogue), Scrubber())}


def _list_errors(root: DocumentForm) -> list[str]:
    forms = (root, *(row for rows in root.rows.values() for row in rows if not row["DELETE"].data))
    return [str(message) for form in forms for messages in form.errors.values() for message in messages]
