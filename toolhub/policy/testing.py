"""Runs a policy's tests. It needs no instance, because a test states the results of its lookups."""

from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from django.utils.translation import gettext as _
from msgspec.structs import asdict

from registry.selectors import Catalogue, SelectorIndex
from registry.specs import ToolSpec
from toolhub.common.rules.engine import RuleError, coerce_numbers_for_rules
from toolhub.common.rules.functions import parse_time
from toolhub.common.scrubbing import Scrubber
from toolhub.common.shapes import Shape
from toolhub.common.strict_json import MAX_EXACT_INTEGER
from toolhub.common.templating import as_text
from toolhub.policy.evaluator import BoundPolicy, PolicyEvaluator, PolicyResult
from toolhub.policy.graph import LOOKUPS, Reference
from toolhub.policy.inputs import HistoryRequest, LookupRequest
from toolhub.policy.specs import BusinessPolicySpec, PolicyTest, TrialCall
from toolhub.policy.traces import build_trace


class LookupNotGiven(RuleError):
    pass


class TestReport(NamedTuple):
    test: PolicyTest
    result: PolicyResult
    # Empty if the test passed.
    differences: list[str]

    def format_failure(self) -> list[str]:
        return [*self.differences, *(f"  {line}" for line in build_trace(self.result, Scrubber()).format_lines())]


class _TrialInputs(NamedTuple):
    history: list[dict[str, Any]]

    def get_lookup_result(self, request: LookupRequest) -> Any:
        message = _("Give the result of {tool} for {arguments} under “lookups”.")
        raise LookupNotGiven(message.format(tool=request.tool, arguments=as_text(request.arguments)))

    def get_history(self, request: HistoryRequest) -> list[dict[str, Any]]:
        return [call for call in self.history if request.tools is None or call["tool"] in request.tools]


def run_tests(spec: BusinessPolicySpec, catalogue: Catalogue) -> list[TestReport]:
    results = (evaluate_trial_call(spec, test, catalogue) for test in spec.tests)
    return [
        TestReport(test, result, _list_differences(test, result))
        for test, result in zip(spec.tests, results, strict=True)
    ]


def find_untested_rules(spec: BusinessPolicySpec, reports: list[TestReport]) -> list[str]:
    violated = {
        result.rule.name for report in reports for result in report.result.rules if result.outcome == "violated"
    }
    return [rule.name for rule in spec.rules if rule.name not in violated]


def evaluate_trial_call(spec: BusinessPolicySpec, call: TrialCall, catalogue: Catalogue) -> PolicyResult:
    """Evaluate `call` as an enforced policy would, whatever its agent. `catalogue` may lack the tool."""
    tool = catalogue.tools.get(call.tool)
    policy = BoundPolicy(spec, call.tool, tool)
    if not _selects_tool(spec, call.tool, tool):
        return PolicyResult(policy, [], {})
    now = parse_time(call.now) if call.now else datetime.now(UTC)
    inputs = _TrialInputs([asdict(entry) | {"at": parse_time(entry.at) if entry.at else now} for entry in call.history])
    variables = {
        "subject": {"verified": False, **call.subject},
        "agent": {"name": "", "owner": "", "roles": [], **call.agent},
        "now": now,
    }
    lookups = {Reference(LOOKUPS, name): value for name, value in call.lookups.items()}

    def evaluate_arguments(arguments: Any) -> PolicyResult:
        return PolicyEvaluator(policy, variables | {"args": arguments}, inputs, lookups).evaluate_policy()

    if tool:
        shape = Shape(tool.parameters)
        return evaluate_arguments(
            coerce_numbers_for_rules((shape.defaults if tool.fill_defaults else {}) | call.arguments, shape)
        )
    # Without the schema, `amount: 5` may be an integer or a number. The reading with fewer errors is the intended one.
    readings = map(evaluate_arguments, (call.arguments, _convert_integers(call.arguments)))
    return min(readings, key=lambda result: sum(rule.outcome == "failed" for rule in result.rules))


def _selects_tool(spec: BusinessPolicySpec, name: str, tool: ToolSpec | None) -> bool:
    if tool:
        return bool(SelectorIndex([(spec.selector, spec)]).find_matches(tool))
    has_other_patterns = not spec.tools or spec.sources or spec.categories or spec.tags
    return bool(has_other_patterns) or any(fnmatchcase(name, pattern) for pattern in spec.tools)


def _convert_integers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _convert_integers(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_convert_integers, value))
    return float(value) if type(value) is int and abs(value) <= MAX_EXACT_INTEGER else value


def _list_differences(test: PolicyTest, result: PolicyResult) -> list[str]:
    expected, violations = test.expect, [violation.rule.name for violation in result.violations]
    # A rule that cannot be evaluated denies too, which would let a test of a denial pass by accident.
    differences = [
        _("The rule {name} could not be evaluated: {why}").format(name=rule.rule.name, why=rule.error)
        for rule in result.rules
        if isinstance(rule.error, LookupNotGiven) or (rule.error and rule.rule.name not in (expected.violations or ()))
    ]
    if result.decision != expected.decision:
        message = _("The decision is {actual}, but {expected} was expected.")
        differences.append(message.format(actual=result.decision, expected=expected.decision))
    if expected.violations is not None and set(violations) != set(expected.violations):
        message = _("The violations are [{actual}], but [{expected}] were expected.")
        differences.append(message.format(actual=", ".join(violations), expected=", ".join(expected.violations)))
    return differences
