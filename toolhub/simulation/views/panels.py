"""Panels that the pages of an agent and of a call load lazily."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from toolhub.common.console.pages import DetailPage, Page
from toolhub.execution.models import CallEntry
from toolhub.simulation.least_privilege import parse_days, suggest_role
from toolhub.simulation.recorded_tests import add_recorded_test, list_covering_policies


class RoleSuggestionPanel(Page):
    required_permission = "may_configure"
    template_name = "agents/role_suggestion.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        suggestion = suggest_role(self.kwargs["name"], parse_days(self.request.GET.get("days")), self.permissions)
        return super().get_context_data(suggestion=suggestion, day_choices=(7, 30, 90), **kwargs)


class PolicyTestPanel(DetailPage[CallEntry]):
    required_permission = "may_configure"
    template_name = "calls/policy_tests.html"
    model = CallEntry

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(policies=list_covering_policies(self.object, self.permissions), **kwargs)

    def post(self, request: HttpRequest, **kwargs: Any) -> HttpResponse:
        name = request.POST.get("policy", "")
        test = add_recorded_test(actor=self.actor, entry=self.object, policy_name=name)
        message = _("Added the test “{test}” to the policy {policy}. It expects the decision {decision}.")
        return self.redirect_to_referrer(message.format(test=test.name, policy=name, decision=test.expect.decision))
