from typing import Any

from django.utils.translation import gettext_lazy as _

from registry.forms import SelectorForm, list_source_names, list_tool_names
from toolhub.access.models import ADMINS, ANALYSTS, BUILT_IN_GROUPS, REVIEWERS, IdentityProvider, Role, Team, User
from toolhub.common.console.fields import (
    CheckboxField,
    CommaSeparatedField,
    JsonField,
    KeyValueField,
    MultiSelectField,
    NumberField,
    RuleField,
    RuleMappingField,
    SelectField,
    TextField,
    build_name_field,
)
from toolhub.common.console.forms import DocumentForm
from toolhub.common.filters import build_choices_loader
from toolhub.common.rules.editing import RuleScope
from toolhub.notifications.models import Channel


class TotalsForm(SelectorForm):
    totals = JsonField(
        _("Totals over time"),
        _("A rule reads each as totals.NAME, with this call in it. Without “sum” it counts calls."),
        example='{"refunded": {"sum": "args.amount", "per": "subject.id", "within_s": 86400}}',
        lines=2,
        code=True,
    )

    def list_total_variables(self) -> list[str]:
        totals = self.get_valid_value("totals")
        return [f"totals.{name}" for name in totals] if isinstance(totals, dict) else []

    def build_rule_scope(self, name: str, root: Any) -> RuleScope:
        return self.build_selection_scope(*self.list_total_variables())


class DenialForm(TotalsForm):
    when = RuleField(
        _("Only when"),
        _("If empty, the agent does not even see these tools."),
        example="args.amount > 5000",
        has_builder=True,
    )
    message = TextField(_("What to tell the model when it is refused"))


class GrantForm(TotalsForm):
    fixed = RuleMappingField(
        _("Fixed arguments"),
        _("Toolhub fills these in, and the model never sees them."),
        example="tenant_id: subject.tenant",
    )
    passes = SelectField(_("May pass"), [("", _("Any parameter")), ("listed", _("Only these parameters"))])
    parameters = CommaSeparatedField(_("Parameters"), _("The agent is not shown the others."), code=True)
    require = RuleField(
        _("Only if"),
        _("A rule over args, subject, agent, now and lookup."),
        example="args.user_id == subject.id",
        has_builder=True,
    )
    message = TextField(
        _("What to tell the model when it is refused"), example=_("You may only act for the current customer.")
    )
    require_result = RuleField(
        _("Show the result only if"), _("For reads. It is withheld otherwise."), example="result.user_id == subject.id"
    )
    hide_fields = CommaSeparatedField(_("Hide these fields of the result"), _("At any depth."), code=True)
    lookup__tool = TextField(
        _("First look up"), _("A read whose result the rules get as “lookup”."), code=True, suggest=list_tool_names
    )
    lookup__arguments = RuleMappingField(_("With the arguments"), example="order_id: args.order_id")

    def build_rule_scope(self, name: str, root: Any) -> RuleScope:
        if name == "fixed":
            return RuleScope({}, {})
        if name == "lookup__arguments":
            return self.build_selection_scope()
        result_tools = {
            "lookup": self.get_valid_value("lookup__tool") or None,
            "result": next(iter(self.argument_shapes)) if name == "require_result" else None,
        }
        return self.build_selection_scope(*self.list_total_variables(), result_tools=result_tools)

    def flatten_document(self, document: dict[str, Any]) -> dict[str, Any]:
        return super().flatten_document(document) | {
            "passes": "listed" if document.get("parameters") is not None else ""
        }

    def build_document(self) -> dict[str, Any]:
        document = super().build_document()
        parameters = document.pop("parameters", [])
        return document | {"parameters": parameters} if document.pop("passes", "") else document


class RoleForm(DocumentForm):
    row_forms = {"grants": GrantForm, "deny": DenialForm}

    name = build_name_field("support")
    description = TextField(_("Description"))


class IdentityProviderForm(DocumentForm):
    name = build_name_field("company")
    description = TextField(_("Description"))
    issuer = TextField(
        _("Issuer"), _("The exact value of the iss claim."), example="https://login.example.com", code=True
    )
    audience = TextField(_("Audience"), _("A value that the aud claim must have."), example="toolhub", code=True)
    jwks_url = TextField(
        _("Address of the signing keys"), _("Leave it empty to use the issuer's discovery document."), code=True
    )
    allow_private_network = CheckboxField(_("Allow private addresses and plain HTTP"))
    subject_claim = TextField(
        _("Claim with the subject's id"), _("Choose one that users cannot change."), example="sub", code=True
    )
    attributes = KeyValueField(
        _("Subject attributes"),
        _("One on each line, followed by its claim."),
        example="tenant: tid",
        lines=3,
        code=True,
    )


class AgentForm(DocumentForm):
    name = build_name_field("support-bot")
    description = TextField(_("Description"))
    roles = MultiSelectField(_("Roles"), build_choices_loader(Role), _("Without a role it can call nothing."))
    owner = SelectField(
        _("Owner"),
        lambda permissions: [("", _("Nobody")), *build_choices_loader(User)(permissions)],
        _("The owner cannot approve its calls."),
    )
    identity_provider = SelectField(
        _("Subjects are verified by"),
        lambda permissions: [
            ("", _("Nobody: the host states them")),
            *build_choices_loader(IdentityProvider)(permissions),
        ],
        _("With an identity provider, every request needs the end user's token."),
    )
    webhook = SelectField(
        _("Webhook for finished calls"),
        lambda permissions: [
            ("", _("None")),
            *((c.name, c.name) for c in Channel.filter_permitted(permissions) if c.spec.events == ["calls"]),
        ],
        _("Add one under Channels first."),
    )
    connect_return_url = TextField(
        _("Return URL for connections"),
        _("The host's page that completes a connection to a user's own account."),
        example="https://app.example.com/connected",
        code=True,
    )
    oauth__groups = CommaSeparatedField(
        _("Groups that may sign in from an MCP client"), _("Their members call its tools as themselves."), code=True
    )
    rate_limit = NumberField(_("Calls a minute"), example=_("no limit"))
    subject_rate_limit = NumberField(_("Calls a minute for one subject"), example=_("no limit"))
    max_repeated_failures = NumberField(_("Stop a failing call after"), _("Identical failures in a row."), example="5")
    max_calls_per_conversation = NumberField(_("Calls in a conversation"), example=_("no limit"))
    max_cost_per_conversation = NumberField(_("Cost of a conversation"), example=_("no limit"))
    language = SelectField(_("Language of messages to the model"), [("", "English"), ("zh-hans", "简体中文")])
    tool_list = SelectField(
        _("Over MCP it sees"),
        [("", _("All its tools")), ("search", _("Only tools to search and call by name"))],
        _("Searching suits an agent with more than about 30 tools."),
    )
    on_anomaly = SelectField(
        _("When it causes a spike of calls or refusals"),
        [("", _("Only alert")), ("throttle", _("Alert and throttle it")), ("suspend", _("Alert and suspend it"))],
        _("An admin lifts either under Kill switches."),
    )
    throttled_rate_limit = NumberField(_("Calls a minute when throttled"), example="10")
    token_prices = JsonField(
        _("Prices of a million tokens"),
        _("By the model's name, which may use *."),
        example='{"*": {"input": 3, "output": 15}}',
        lines=2,
        code=True,
    )
    max_cost_per_day = NumberField(_("Cost of a day (UTC)"), example=_("no limit"))


class UserForm(DocumentForm):
    name = build_name_field("ada")
    email = TextField(_("Email"))
    groups = MultiSelectField(
        _("Groups"),
        [
            (ADMINS, _("Admins: edit everything, and see every call")),
            (REVIEWERS, _("Reviewers: approve calls, and settle unknown outcomes")),
            (ANALYSTS, _("Analysts: see every call and change")),
        ],
    )
    other_groups = CommaSeparatedField(
        _("Other groups"),
        _("Teams, and groups for approval stages, such as “finance”."),
        code=True,
        suggest=lambda permissions: Team.filter_permitted(permissions).values_list("name", flat=True),
    )
    subjects = CommaSeparatedField(
        _("Also known as the subjects"), _("They confirm calls made for these, and never approve them."), code=True
    )
    active = CheckboxField(_("Active"), _("An inactive user cannot sign in, and their keys do not work."), initial=True)

    def flatten_document(self, document: dict[str, Any]) -> dict[str, Any]:
        other_groups = [name for name in document.get("groups", ()) if name not in BUILT_IN_GROUPS]
        return super().flatten_document(document) | {"other_groups": other_groups}

    def build_document(self) -> dict[str, Any]:
        document = super().build_document()
        groups = [*document.get("groups", ()), *document.pop("other_groups", ())]
        return document | {"groups": list(dict.fromkeys(groups))}


class TeamGrantForm(DocumentForm):
    sources = CommaSeparatedField(
        _("Sources"),
        _("With all their tools. * is every source."),
        code=True,
        suggest=list_source_names,
    )
    tools = CommaSeparatedField(_("Or single tools"), code=True, suggest=list_tool_names)
    rights = MultiSelectField(
        _("Rights"),
        [
            ("view", _("View: definitions, calls and statistics")),
            ("edit", _("Edit: save drafts and source settings")),
            ("publish", _("Publish, roll back and withdraw")),
            ("see_payloads", _("See payloads: arguments and results")),
            ("reveal", _("Reveal: the values behind tokens and masked arguments")),
        ],
    )


class TeamForm(DocumentForm):
    row_forms = {"grants": TeamGrantForm}

    name = build_name_field("payments")
    description = TextField(_("Description"))


class KeyForm(DocumentForm):
    label = TextField(_("Label"), example=_("production"))
    expires_in_days = NumberField(_("Expires in (days)"), example=_("never"))
    subject = TextField(_("Fixed subject"), example=_("any"))
    may_confirm = CheckboxField(_("May pass on the end user's confirmation"))
