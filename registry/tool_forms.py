"""The form of a tool, and those of its rows."""

from functools import cached_property
from typing import Any, get_args, get_type_hints

import msgspec
from django import forms
from django.utils.translation import gettext_lazy as _

from registry.forms import list_categories, list_labels, list_source_choices, list_tags, list_tool_names
from registry.models import Source
from registry.recorded_shapes import infer_result_schema
from registry.selectors import OPEN_ARGUMENTS
from registry.views.parameter_rows import CUSTOM, SIMPLE_TYPES, ParameterRow, apply_rows, build_rows
from toolhub.common import strict_json
from toolhub.common.console.fields import (
    CheckboxField,
    CommaSeparatedField,
    JsonField,
    KeyValueField,
    LineListField,
    NumberField,
    RuleField,
    SelectField,
    TextField,
    build_name_field,
)
from toolhub.common.console.forms import DocumentForm
from toolhub.common.errors import Invalid, Problem
from toolhub.common.exact_json import encode_json
from toolhub.common.rules.editing import RuleScope
from toolhub.common.rules.lint import Scope
from toolhub.common.schemas import Validator
from toolhub.common.shapes import ANY, Schema, Shape
from toolhub.common.specs import MAX_SPEC_DEPTH
from toolhub.upstreams.http.binding import HttpBinding
from toolhub.upstreams.kinds import SOURCE_KINDS

_NO_PARAMETERS = {"type": "object", "properties": {}}


class CheckForm(DocumentForm):
    require = RuleField(_("Rule"), example="args.amount > 0")
    message = TextField(_("What to tell the model"), example=_("amount must be above zero"))

    def build_rule_scope(self, name: str, root: ToolForm) -> RuleScope:
        return RuleScope(root.argument_shapes, {})


class DependencyForm(DocumentForm):
    tool = TextField(_("Tool"), code=True, suggest=list_tool_names)
    output_field = TextField(_("Field of its result"), code=True)
    parameter = TextField(_("Goes into"), code=True, example=_("the same name"))
    required = CheckboxField(_("Required"), initial=True)


class ParameterForm(DocumentForm):
    original = forms.CharField(required=False, strip=False, widget=forms.HiddenInput)
    name = TextField(_("Name"), code=True)
    type = SelectField(_("Type"), [*zip(SIMPLE_TYPES, SIMPLE_TYPES, strict=True), (CUSTOM, _("see schema"))])
    required = CheckboxField(_("Required"))
    description = TextField(_("Description"))
    allowed = CommaSeparatedField(_("Allowed values"), example=_("any"), code=True)

    def has_changed(self) -> bool:
        return any(self[name].data for name in ("original", "name", "description", "allowed"))

    def clean_name(self) -> str:
        if not self.cleaned_data["name"]:
            raise forms.ValidationError(_("Give the parameter a name."))
        return str(self.cleaned_data["name"])


class ToolForm(DocumentForm):
    row_forms = {"parameter_rows": ParameterForm, "checks": CheckForm, "depends_on": DependencyForm}

    name = build_name_field("get_order")
    source = SelectField(_("Source"), list_source_choices)
    description = TextField(
        _("Description"), _("The model reads this. Say what it does, when to use it, and when not to."), lines=3
    )
    category = TextField(_("Category"), suggest=list_categories)
    tags = CommaSeparatedField(_("Tags"), _("Separated by commas."), suggest=list_tags)
    labels = CommaSeparatedField(
        _("Labels"),
        _("After an “untrusted” and a “sensitive” tool, a conversation needs approval for one that “sends_data_out”."),
        code=True,
        suggest=list_labels,
    )
    required_set = TextField(
        _("Must pass the set"), _("A new version is published only after a passing run."), code=True
    )
    examples = LineListField(_("Example requests"), _("What a user might say, one on each line."), lines=2)

    http__method = SelectField(_("Method"), [(name, name) for name in get_args(get_type_hints(HttpBinding)["method"])])
    http__path = TextField(
        _("Path"),
        _("Other parameters go in the query for GET and DELETE, or else in a JSON body."),
        example="/orders/{order_id}",
        code=True,
    )
    http__parameters = JsonField(
        _("Where parameters go"),
        _("For those that do not go where they would by themselves."),
        example='{"tags": {"in": "query", "style": "form", "explode": false}}',
        lines=3,
        code=True,
    )
    http__body_type = TextField(_("Body type"), _("A media type, or “none”."), example="application/json", code=True)
    http__body_parameter = TextField(_("Parameter that is the whole body"), code=True)
    mcp__name = TextField(_("Name at the server"), code=True)
    mcp__declared = JsonField("")
    http__headers = KeyValueField(
        _("Headers"),
        _("Not for credentials: those belong to the source."),
        example="X-Locale: {locale}",
        lines=2,
        code=True,
    )
    http__encoded_slashes = CheckboxField(
        _("Allow slashes in path values"), _("Only if the service does not route on an encoded slash.")
    )

    view = forms.CharField(required=False, widget=forms.HiddenInput, initial="rows")
    parameters = TextField(_("JSON Schema"), lines=18, code=True)
    fill_defaults = CheckboxField(_("Fill in the schema's defaults"), initial=True)
    secret_parameters = CommaSeparatedField(
        _("Secret parameters"), _("Their values are encrypted, and never shown."), code=True
    )
    grounded_parameters = CommaSeparatedField(
        _("Grounded parameters"), _("Their values must come from the user or an earlier result."), code=True
    )

    side_effect = SelectField(
        _("Side effect"), [("write", _("Write: it changes something")), ("readonly", _("Read: it changes nothing"))]
    )
    risk = SelectField(
        _("Risk"), [("medium", _("Medium")), ("low", _("Low")), ("high", _("High: always needs a reviewer"))]
    )
    idempotent = CheckboxField(
        _("Safe to send twice"), _("Lets Toolhub retry this write when it cannot tell whether it arrived.")
    )
    cost = NumberField(_("Cost of a call"), example="0")

    result__fields = CommaSeparatedField(_("Fields for the model"), _("All, if left empty."), code=True)
    result__max_items = NumberField(_("Most items in a list"))
    result__headers = CommaSeparatedField(
        _("Reply headers for the model"),
        _("In addition to Link, Location, Retry-After and X-Total-Count. Never cookies or credentials."),
        code=True,
    )
    store_payloads = SelectField(
        _("Store in the audit log"),
        [("all", _("Arguments and result")), ("arguments", _("Only arguments")), ("none", _("Only metadata"))],
    )
    returns_credentials = CheckboxField(
        _("Returns credentials on purpose"), _("The model reads them unmasked. The record still masks them.")
    )
    error_when = RuleField(
        _("It is an error when"),
        _("For services that report errors with status 200."),
        example="result.success == false",
    )
    empty_when = RuleField(_("It is empty when"), example="result.total == 0")
    error_advice = KeyValueField(
        _("Advice on errors"),
        _("By status, by words in the reply, or “default”. One on each line."),
        example=_("404: Ask the user to check the order number."),
        lines=2,
    )

    timeout_ms = NumberField(
        _("Timeout of a try (ms)"), _("If empty: the source's, or 10 s for a read and 60 s for a write.")
    )
    deadline_ms = NumberField(_("Deadline for all tries (ms)"))
    retries = NumberField(_("Retries"), _("0 to 3, made only where that is safe."), example="3")
    rate_limit = NumberField(_("Calls a minute"), example=_("no limit"))
    cache_ttl_s = NumberField(_("Cache for (s)"), _("Reads only."), example=_("no cache"))
    run_on = SelectField(_("Run reads"), [("auto", _("In the web process")), ("worker", _("On a worker"))])
    breaker__failures = NumberField(_("Open the breaker after"), _("Failures in a row."), example="10")
    breaker__cooldown_s = NumberField(_("Probe again after (s)"), example="30")
    fallback__tool = TextField(
        _("Fall back to the tool"), _("It gets the same arguments."), code=True, suggest=list_tool_names
    )
    fallback__stale_s = NumberField(_("Or to a result up to (s) old"), _("Reads only."))

    def flatten_document(self, document: dict[str, Any]) -> dict[str, Any]:
        schema = msgspec.json.format(encode_json(document.get("parameters", _NO_PARAMETERS))).decode()
        return super().flatten_document(document) | {"parameters": schema}

    def get_initial_rows(self, name: str) -> list[dict[str, Any]]:
        if name == "parameter_rows":
            return [row._asdict() for row in build_rows(self.initial_document.get("parameters", {}))]
        return super().get_initial_rows(name)

    def parse_schema(self) -> Schema | None:
        """Return the parameter schema from the active view. If it is invalid, add a form error and return None."""
        try:
            schema = strict_json.loads(self.cleaned_data.get("parameters") or '{"type": "object"}')
            if violation := strict_json.find_violation(schema, max_depth=MAX_SPEC_DEPTH):
                raise Invalid(violation)
            if not isinstance(schema, dict):
                raise ValueError(_("It must be one JSON object."))
            Validator(schema)
            if self.cleaned_data.get("view") == "json":
                return schema
            rows = [
                ParameterRow(**{name: row.cleaned_data[name] for name in ParameterRow._fields})
                for row in self.get_submitted_rows("parameter_rows")
            ]
            if len({row.name for row in rows}) < len(rows):
                raise ValueError(_("Two parameters have the same name."))
            return apply_rows(schema, rows) if self.rows["parameter_rows"].is_valid() else None
        except (ValueError, Invalid) as error:
            self.add_problem(Problem(("parameters",), str(error)))
            return None

    @cached_property
    def argument_shapes(self) -> dict[str, Shape]:
        self.is_valid()
        return {"": Shape(self._schema) if self._schema else OPEN_ARGUMENTS}

    def build_rule_scope(self, name: str, root: ToolForm) -> RuleScope:
        def load_recorded_shapes() -> Scope:
            return {"result": Shape(infer_result_schema(self.get_valid_value("name") or "", self.permissions))}

        return RuleScope(self.argument_shapes, {"result": ANY}, load_recorded_shapes=load_recorded_shapes)

    def is_valid(self) -> bool:
        fields_are_valid = super().is_valid()
        self._schema = self.parse_schema()
        return fields_are_valid and self._schema is not None

    def build_document(self) -> dict[str, Any]:
        document = super().build_document() | {"parameters": self._schema}
        source = Source.objects.filter(name=document.get("source")).first()
        # The fields of the other kinds' bindings are hidden but still submitted.
        for name in SOURCE_KINDS.keys() - {source.spec.kind if source else "http"}:
            document.pop(name, None)
        return {name: value for name, value in document.items() if name not in ("view", "parameter_rows")}
