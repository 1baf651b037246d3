"""Evaluates a business policy for one call, without I/O."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

from django.utils.translation import gettext as _

from audit.reason_codes import ReasonCode
from audit.records import LOOKUP, build_decision
from registry.selectors import Selector, find_rule_mismatches
from registry.specs import ToolSpec
from toolhub.common.rules.engine import RuleError, RuleVariables, compile_rule
from toolhub.common.rules.lint import RuleDiagnostic
from toolhub.common.rules.size_bounds import measure_size
from toolhub.policy.graph import (
    HISTORY,
    LOOKUPS,
    VARIABLES,
    Reference,
    build_history_request,
    find_dependencies,
    find_references,
    list_rule_expressions,
)
from toolhub.policy.inputs import InputError, InputsRequired, RuleInputs, build_lookup_request, evaluate_all
from toolhub.policy.messages import MessagePart, format_value, parse_message
from toolhub.policy.specs import BusinessPolicySpec, PolicyDecision, PolicyLookup, PolicyRule

MAX_FOR_EACH_ITEMS = 100
MAX_VARIABLE_BYTES = 16 * 1024 * 1024


class BoundPolicy:
    """The rules of a policy that apply to one tool."""

    def __init__(self, spec: BusinessPolicySpec, tool_name: str, tool: ToolSpec | None) -> None:
        """`tool` is None in a test that has no definition of the tool."""
        self.spec, self.is_enforced = spec, spec.mode == "enforce"
        self.rules = [rule for rule in spec.rules if covers_tool(rule, tool_name)]
        self.passing_decision = build_decision("allowed", ReasonCode.POLICY, policy=spec.name)
        dependencies = find_dependencies(spec, self.rules)
        expressions = [
            *(expression for rule in self.rules for expression in list_rule_expressions(rule)),
            *(expression for definition in dependencies.values() for expression in definition),
        ]
        self.history_request = build_history_request([expression.text for expression in expressions])
        # Whether another call can change this policy's decision.
        self.reads_state = any(reference.root != VARIABLES for reference in dependencies)
        # By expression: why it does not fit the tool's schema, which may have changed since the policy was saved.
        self.mismatches = {
            expression.text: findings[0].message
            for expression in expressions
            if tool and (findings := _find_mismatches(expression.text, spec.selector, tool))
        }


class RuleResult(NamedTuple):
    rule: PolicyRule
    # `skipped`: its `when` is false. `failed`: it could not be evaluated.
    outcome: Literal["passed", "skipped", "violated", "failed"]
    # For the model.
    message: str = ""
    error: RuleError | None = None

    @property
    def decision(self) -> PolicyDecision:
        return self.rule.on_violation if self.outcome == "violated" else "deny" if self.error else "allow"


class PolicyResult(NamedTuple):
    policy: BoundPolicy
    rules: list[RuleResult]
    # The value, or the RuleError, of each lookup and variable that was evaluated.
    values: Mapping[Reference, Any]

    @property
    def violations(self) -> list[RuleResult]:
        return [result for result in self.rules if result.message]

    @property
    def decision(self) -> PolicyDecision:
        decisions = {result.decision for result in self.rules}
        return "deny" if "deny" in decisions else "require_approval" if "require_approval" in decisions else "allow"


class PolicyEvaluator:
    def __init__(
        self, policy: BoundPolicy, variables: RuleVariables, inputs: RuleInputs, values: Mapping[Reference, Any] = {}
    ) -> None:
        """`values` replace the definitions of those lookups."""
        self._policy, self._variables, self._inputs = policy, variables, inputs
        # A value, a RuleError or an InputsRequired.
        self._values = dict(values)

    def evaluate_policy(self) -> PolicyResult:
        """Raise InputsRequired with every missing input that can be requested at this point."""
        return PolicyResult(self._policy, evaluate_all(self._evaluate_rule, self._policy.rules), self._values)

    def _evaluate_rule(self, rule: PolicyRule) -> RuleResult:
        try:
            if rule.when and not self._evaluate_expression(rule.when, is_condition=True):
                return RuleResult(rule, "skipped")
            if self._evaluate_expression(rule.require, is_condition=True):
                return RuleResult(rule, "passed")
        except RuleError as error:
            # Another error's message may quote a lookup's result, which the model must not see.
            cause = f" {error}" if isinstance(error, InputError) else ""
            return RuleResult(
                rule, "failed", _("The rule “{name}” could not be checked.").format(name=rule.name) + cause, error
            )
        message = "".join(evaluate_all(self._render_part, parse_message(rule.message))).strip()
        return RuleResult(rule, "violated", message or _("The call breaks the rule “{name}”.").format(name=rule.name))

    def _render_part(self, part: MessagePart) -> str:
        try:
            return format_value(self._evaluate_expression(part.text)) if part.is_expression else part.text
        except RuleError:
            return "?"

    def _evaluate_expression(self, text: str, *, is_condition: bool = False, **extra: Any) -> Any:
        """Try `text` without its missing inputs first, so that `a || b` makes no lookup for `b` if `a` is true."""
        if mismatch := self._policy.mismatches.get(text):
            raise RuleError(mismatch)
        rule, references = compile_rule(text), find_references(text)
        evaluate = rule.evaluate_condition if is_condition else rule.evaluate_value
        if not (references or extra):
            return evaluate(self._variables)
        scope, errors = {**self._variables, LOOKUPS: {}, VARIABLES: {}, **extra}, {}
        for reference in references:
            if isinstance(value := self._resolve_reference(reference), RuleError | InputsRequired):
                errors[reference] = value
            elif reference == HISTORY:
                scope[HISTORY.root] = value
            else:
                scope[reference.root][reference.name] = value
        try:
            return evaluate(scope)
        except RuleError as error:
            if missing_inputs := [cause for cause in errors.values() if isinstance(cause, InputsRequired)]:
                raise InputsRequired.merge_requests(missing_inputs) from None
            causes = (cause for reference, cause in errors.items() if (reference.name or reference.root) in str(error))
            raise next(causes, error) from None

    def _resolve_reference(self, reference: Reference) -> Any:
        if reference not in self._values:
            try:
                self._values[reference] = self._compute_value(reference)
            except (RuleError, InputsRequired) as error:
                self._values[reference] = error
        return self._values[reference]

    def _compute_value(self, reference: Reference) -> Any:
        spec = self._policy.spec
        if reference == HISTORY:
            return self._inputs.get_history(self._policy.history_request)
        if reference.root == LOOKUPS:
            return self._get_lookup_results(spec.lookups[reference.name])
        definition = spec.variables[reference.name]
        value = self._evaluate_expression(definition) if isinstance(definition, str) else definition
        if isinstance(value, str | bytes | list | dict) and measure_size(value) > MAX_VARIABLE_BYTES:
            message = _("{name} is larger than {limit} MiB.")
            raise RuleError(message.format(name=reference, limit=MAX_VARIABLE_BYTES >> 20))
        return value

    def _get_lookup_results(self, lookup: PolicyLookup) -> Any:
        def get_result(extra: RuleVariables) -> Any:
            request = build_lookup_request(LOOKUP, lookup, lambda text: self._evaluate_expression(text, **extra))
            return self._inputs.get_lookup_result(request)

        if lookup.for_each is None:
            return get_result({})
        items = self._evaluate_expression(lookup.for_each)
        if not isinstance(items, list):
            raise RuleError(_("for_each must give a list."))
        if len(items) > MAX_FOR_EACH_ITEMS:
            message = _("It needs {count:,} lookups with {tool}, and the limit is {limit}.")
            raise InputError(message.format(count=len(items), tool=lookup.tool, limit=MAX_FOR_EACH_ITEMS))
        return evaluate_all(get_result, ({"item": item} for item in items))


def covers_tool(rule: PolicyRule, tool_name: str) -> bool:
    return not rule.tools or any(fnmatchcase(tool_name, pattern) for pattern in rule.tools)


def _find_mismatches(text: str, selector: Selector, tool: ToolSpec) -> list[RuleDiagnostic]:
    return find_rule_mismatches(text, selector, tool, LOOKUPS, VARIABLES, HISTORY.root, "item", condition=False)
