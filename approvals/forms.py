from collections.abc import Iterable

from django.contrib.auth.models import Group
from django.utils.translation import gettext_lazy as _

from approvals.specs import END_USER
from registry.forms import list_tool_names
from toolhub.access.forms import TotalsForm
from toolhub.access.models import REVIEWERS
from toolhub.common.console.fields import NumberField, RuleField, RuleMappingField, TextField, build_name_field
from toolhub.common.console.forms import DocumentForm
from toolhub.common.permissions import Permissions
from toolhub.common.rules.editing import RuleScope


def _list_approver_groups(_permissions: Permissions) -> Iterable[str]:
    return dict.fromkeys([REVIEWERS, *Group.objects.order_by("name").values_list("name", flat=True), END_USER])


class StageForm(DocumentForm):
    by = TextField(_("Group"), code=True, suggest=_list_approver_groups)
    quorum = NumberField(_("Approvals needed"), example="1")
    when = RuleField(_("Only when"), example="impact > 1000")
    escalate_to = TextField(_("Escalate to the group"), code=True, suggest=_list_approver_groups)
    escalate_after_s = NumberField(_("After (s)"), example="3600")

    def build_rule_scope(self, name: str, root: PolicyForm) -> RuleScope:
        return root.build_rule_scope("when", root)


class PolicyForm(TotalsForm):
    row_forms = {"stages": StageForm}

    name = build_name_field("large-refunds")
    when = RuleField(
        _("Only when"),
        _("Every call, if left empty. If it cannot be evaluated, the call is held."),
        example="args.amount > 500",
        has_builder=True,
    )
    summary = TextField(
        _("Summary for the reviewer"), _("Parameters go in braces."), example=_("Refund {amount} on order {order_id}")
    )
    impact__value = RuleField(
        _("Impact"),
        _("A rule that gives a number. Other rules read it as “impact”."),
        example="preview.count",
        is_condition=False,
    )
    impact__text = TextField(
        _("In words"), _("The agent never sees this."), example=_("Send a message to {impact} customers")
    )
    impact__preview__tool = TextField(
        _("Preview tool"), _("A read whose result the rules get as “preview”."), code=True, suggest=list_tool_names
    )
    impact__preview__arguments = RuleMappingField(_("With the arguments"), example="segment: args.segment")
    remind_every_s = NumberField(_("Remind every (s)"), _("4 hours, if left empty."), example="14400")
    expires_in_s = NumberField(_("Expires after (s)"), _("24 hours, if left empty."), example="86400")

    def build_rule_scope(self, name: str, root: PolicyForm) -> RuleScope:
        if name == "impact__preview__arguments":
            return self.build_selection_scope()
        impact = ["impact"] if name == "when" and self.get_valid_value("impact__value") else []
        result_tools = {"preview": self.get_valid_value("impact__preview__tool") or None}
        return self.build_selection_scope(*self.list_total_variables(), *impact, result_tools=result_tools)
