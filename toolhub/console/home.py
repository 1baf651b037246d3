"""The home page: the overview, or a redirect to the approval queue or the account page for other users."""

from itertools import islice
from typing import Any, cast

from django.core.cache import cache
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import get_language
from django.utils.translation import gettext as _

from audit.models import Instance
from registry.models import Source, Tool
from toolhub.access.models import Agent, Key, Role, User
from toolhub.configuration.warnings import iter_configuration_warnings
from toolhub.console.account import has_console_role
from toolhub.execution.models import CallEntry
from toolhub.insights.views.pages import OverviewDashboard, QueueSummary
from toolhub.quality.cases import get_open_cases


class Home(OverviewDashboard):
    required_permission = "is_active"

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        user = cast(User, request.user)
        if user.may_view:
            return self.render_page()
        return redirect("approval_queue" if has_console_role(user) else "account")

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        context = super().get_context_data(**kwargs)
        if cast(User, self.request.user).may_audit:
            context["queues"].append(QueueSummary(_("Bad cases"), "case_list", get_open_cases().count()))
        if not self.permissions.is_admin:
            return context
        key = f"warnings:{Instance.objects.get().generation}:{get_language()}"
        return context | {
            "warnings": cache.get_or_set(key, lambda: list(islice(iter_configuration_warnings(), 8)), 10),
            "steps": None if CallEntry.objects.exists() else _get_onboarding_steps(),
        }


def _get_onboarding_steps() -> list[tuple[str, str, str, bool]]:
    has_agent = Agent.objects.exists()
    return [
        (_("Import tools"), _("From an OpenAPI document or an MCP server."), "import_new", Source.objects.exists()),
        (
            _("Publish them"),
            _("Or describe one by hand."),
            "tool_list",
            Tool.objects.filter(live__isnull=False).exists(),
        ),
        (_("Grant them in a role"), _("Nothing can be called without a grant."), "role_new", Role.objects.exists()),
        (
            _("Add an agent and its key"),
            _("Its page then shows a call to try."),
            "agent_list" if has_agent else "agent_new",
            Key.objects.filter(agent__isnull=False).exists(),
        ),
    ]
