"""The forms of the policy editor."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from registry.forms import list_tool_names
from registry.recorded_shapes import infer_result_schema
from registry.selectors import merge_parameter_shapes
from toolhub.access.scope_forms import AgentScopedForm
from toolhub.common.console.fields import (
    CommaSeparatedField,
    RuleField,
    RuleMappingField,
    SelectField,
    TextField,
    YamlField,
    build_name_field,
)
from toolhub.common.console.forms import DocumentForm
from toolhub.common.errors import Problem
from toolhub.common.exact_json import encode_json
from toolhub.common.rules.editing import RuleScope
from toolhub.common.rules.lint import Scope
from toolhub.common.shapes import ANY, Schema
from toolhub.policy.evaluator import covers_tool
from toolhub.policy.graph import LOOKUPS, VARIABLES
from toolhub.policy.messages import UnclosedPlaceholder, parse_message
from toolhub.policy.specs import BusinessPolicySpec, PolicyLookup, PolicyRule
from toolhub.policy.validation import build_policy_scope


class MessageField(RuleField):
    syntax = "message"

    def iter_expressions(self, text: str) -> Iterator[tuple[int, str]]:
        try:
            yield from ((part.offset, part.text) for part in parse_message(text) if part.is_expression)
        except UnclosedPlaceholder as error:
            yield from self.iter_expressions(text[: error.offset])
            yield error.offset + 1, text[error.offset + 1 :]


class DefinitionForm(DocumentForm):
    """One entry of a mapping, whose key is `name`."""

    name = TextField(_("Name"), code=True)

    def clean_name(self) -> str:
        if not self.cleaned_data["name"]:
            raise forms.ValidationError(_("Enter a name."))
        return str(self.cleaned_data["name"])

    def build_rule_scope(self, name: str, root: BusinessPolicyForm) -> RuleScope:
        scope = root.definition_scope
        has_item = name == "arguments" and self.get_valid_value("for_each")
        return replace(scope, variables={**scope.variables, "item": ANY}) if has_item else scope

    def build_definition(self) -> Any:
        return {key: value for key, value in self.build_document().items() if key != "name"}


class LookupForm(DefinitionForm):
    tool = TextField(_("Read-only tool"), code=True, suggest=list_tool_names)
    arguments = RuleMappingField(_("With the arguments"), example="order_id: args.order_id")
    for_each = RuleField(
        _("For each item of"), _("Optional. The arguments read it as “item”."), example="args.items", is_condition=False
    )


class VariableForm(DefinitionForm):
    kind = SelectField(_("Kind"), [("expression", _("Expression")), ("constant", _("Constant"))])
    expression = RuleField(_("Expression"), example="lookups.order.total - args.amount", is_condition=False)
    constant = YamlField(_("Value (YAML)"), example="{gold: 3, silver: 2}", lines=2, code=True)

    def has_changed(self) -> bool:
        return any(self[name].data for name in ("name", "expression", "constant"))

    def build_definition(self) -> Any:
        if self.cleaned_data.get("kind") != "constant":
            return self.cleaned_data.get("expression", "")
        # The spec reads a string as an expression, so a constant string is stored as a string literal.
        value = self.cleaned_data.get("constant")
        return encode_json(value).decode() if isinstance(value, str) else value

    def add_problem(self, problem: Problem) -> None:
        super().add_problem(problem if problem.path else problem.add_path_prefix(self["kind"].data or "expression"))


class RuleForm(DocumentForm):
    name = TextField(_("Name"), example="within-total", code=True)
    tools = CommaSeparatedField(_("Only for the tools"), example=_("any"), code=True, suggest=list_tool_names)
    on_violation = SelectField(_("If violated"), [("", _("Deny")), ("require_approval", _("Require approval"))])
    when = RuleField(_("Only when"), example=_("always"))
    require = RuleField(_("Require"), example="args.amount <= lookups.order.total")
    message = MessageField(
        _("What to tell the model"), example=_("Refund at most {lookups.order.total}."), is_condition=False
    )

    def build_rule_scope(self, name: str, root: BusinessPolicyForm) -> RuleScope:
        rule, scope = PolicyRule(name="", require="", tools=self.get_valid_value("tools") or []), root.definition_scope
        arguments = {tool: shape for tool, shape in scope.arguments.items() if covers_tool(rule, tool)}
        return replace(scope, arguments=arguments or scope.arguments, required_tools=root.selector.tools)


class TrialForm(DocumentForm):
    tool = TextField(_("Tool"), code=True)
    arguments = YamlField(_("Arguments"), lines=2, code=True)
    lookups = YamlField(_("Results of the lookups"), example="order: {total: 50}", lines=2, code=True)
    subject = YamlField(_("Subject"), example="id: u1", lines=2, code=True)
    history = YamlField(_("Earlier calls"), example="- {tool: get_order, arguments: {order_id: A}}", lines=2, code=True)
    now = TextField(_("Current time"), example="2027-01-01T12:00:00Z", code=True)


class BusinessPolicyForm(AgentScopedForm):
    row_forms = {LOOKUPS: LookupForm, VARIABLES: VariableForm, "rules": RuleForm}

    name = build_name_field("refunds")
    description = TextField(_("Description"), lines=2)
    mode = SelectField(_("Mode"), [("", _("Enforce")), ("monitor", _("Monitor: only record violations"))])
    tests = YamlField(
        _("Tests (YAML)"),
        _("The policy is saved only if all of them pass."),
        example="- name: more than the total\n  tool: refund\n  arguments: {amount: 80}\n"
        "  lookups: {order: {total: 50}}\n  expect: {decision: deny, violations: [within-total]}",
        lines=6,
        code=True,
    )

    @cached_property
    def definition_scope(self) -> RuleScope:
        """The scope of lookups and variables. It includes the rows that are still incomplete."""
        lookups = {
            name: PolicyLookup(tool=row.get_valid_value("tool") or "", for_each=row.get_valid_value("for_each") or None)
            for name, row in self._iter_named_rows(LOOKUPS)
        }
        variables = {name: row.build_definition() for name, row in self._iter_named_rows(VARIABLES)}
        spec = BusinessPolicySpec(name="", lookups=lookups, variables=variables, rules=[])
        arguments = merge_parameter_shapes(self.selected_tools if len(self.selected_tools) == 1 else [])

        def load_recorded_shapes() -> Scope:
            schemas: dict[str, Schema] = {
                name: infer_result_schema(lookup.tool, self.permissions) for name, lookup in lookups.items()
            }
            return build_policy_scope(spec, arguments, schemas)

        return RuleScope(self.argument_shapes, build_policy_scope(spec, arguments), (), load_recorded_shapes)

    def _iter_named_rows(self, section: str) -> Iterator[tuple[str, Any]]:
        for row in self.rows[section]:
            if (name := row.get_valid_value("name")) and not row.get_valid_value("DELETE"):
                yield name, row

    def flatten_document(self, document: dict[str, Any]) -> dict[str, Any]:
        # The stored tests have `name` near their end, where it is hard to find in YAML.
        tests = [{"name": test["name"], **test} for test in document.get("tests", ())]
        return super().flatten_document(document | {"tests": tests or None})

    def get_initial_rows(self, name: str) -> list[dict[str, Any]]:
        if name == LOOKUPS:
            return [{"name": key, **lookup} for key, lookup in self.initial_document.get(name, {}).items()]
        if name == VARIABLES:
            return [
                {"name": key, "expression": value}
                if isinstance(value, str)
                else {"name": key, "kind": "constant", "constant": "null" if value is None else value}
                for key, value in self.initial_document.get(name, {}).items()
            ]
        return super().get_initial_rows(name)

    def is_valid(self) -> bool:
        is_valid = super().is_valid()
        for section in (LOOKUPS, VARIABLES):
            rows = self.get_submitted_rows(section)
            names = [row.cleaned_data["name"] for row in rows]
            for index, row in enumerate(rows):
                if names[index] in names[:index]:
                    row.add_problem(Problem(("name",), str(_("is used twice in this policy."))))
                    is_valid = False
        return is_valid

    def build_document(self) -> dict[str, Any]:
        return super().build_document() | {
            section: {row.cleaned_data["name"]: row.build_definition() for row in self.get_submitted_rows(section)}
            for section in (LOOKUPS, VARIABLES)
        }

    def add_problem(self, problem: Problem) -> None:
        match problem.path:
            case (("lookups" | "variables") as section, str(name), *path):
                rows = {row.cleaned_data["name"]: row for row in self.get_submitted_rows(section)}
                if name in rows:
                    rows[name].add_problem(Problem(tuple(path), problem.message))
                else:
                    super().add_problem(problem)
            case ("tests", *_path):
                self._append_error("tests", str(problem))
            case _:
                super().add_problem(problem)
