"""The form of the redaction policy editor."""

from typing import Any

from django.utils.translation import gettext_lazy as _

from registry.forms import list_tool_names
from toolhub.access.scope_forms import AgentScopedForm
from toolhub.common.console.fields import (
    CommaSeparatedField,
    KeyValueField,
    MultiSelectField,
    SelectField,
    TextField,
    build_name_field,
)
from toolhub.redaction.specs import RedactionPolicySpec


class RedactionPolicyForm(AgentScopedForm):
    name = build_name_field("customer-data")
    description = TextField(_("Description"))
    detectors = MultiSelectField(
        _("Detectors"),
        [
            ("email", _("E-mail addresses")),
            ("phone", _("Phone numbers")),
            ("credit_card", _("Card numbers")),
            ("iban", _("IBANs")),
            ("us_ssn", _("US Social Security numbers")),
            ("cn_resident_id", _("Chinese resident ids")),
            ("ip_address", _("IP addresses")),
            ("credential", _("Credentials")),
        ],
        _("With no detector, field or pattern, every detector runs."),
    )
    # A form has its own attribute `fields`, so `build_document` renames this key.
    field_names = CommaSeparatedField(
        _("JSON fields"), _("Their whole value is removed, at any depth."), example="dob, address", code=True
    )
    patterns = KeyValueField(
        _("Patterns"),
        _("A name and an RE2 expression on each line."),
        example="employee_id: E[0-9]{6}",
        lines=2,
        code=True,
    )
    action = SelectField(
        _("Action"),
        [("mask", _("Mask the value")), ("tokenize", _("Replace it with a token")), ("block", _("Block the call"))],
    )
    applies_to = MultiSelectField(
        _("Applies to"),
        [
            ("results", _("Results, before the model reads them")),
            ("audit", _("The audit log")),
            ("arguments", _("Arguments, before they are sent")),
        ],
    )
    detokenize_for = CommaSeparatedField(
        _("Tools that receive the real value of a token"), example="send_email", code=True, suggest=list_tool_names
    )

    def flatten_document(self, document: dict[str, Any]) -> dict[str, Any]:
        defaults = {"applies_to": RedactionPolicySpec(name="").applies_to, "field_names": document.get("fields")}
        return super().flatten_document(defaults | document)

    def build_document(self) -> dict[str, Any]:
        document = super().build_document()
        document["fields"] = document.pop("field_names", [])
        # An empty selection must be rejected, not replaced with the default.
        return {"applies_to": []} | document
