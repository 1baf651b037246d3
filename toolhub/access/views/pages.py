"""Console pages for roles, agents, users and their keys."""

from typing import Any

from allauth.mfa.utils import is_mfa_enabled
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.translation import gettext as _

from registry.kinds import TOOLS
from registry.models import Tool
from registry.selectors import get_catalogue
from toolhub.access.forms import AgentForm
from toolhub.access.grants import GrantSet
from toolhub.access.models import Role, User
from toolhub.access.roles import describe_grant_mismatch
from toolhub.access.users import issue_sign_in_link, list_group_members, remove_second_factor
from toolhub.access.views.keys import KeysPage
from toolhub.access.views.sample_call import SUBJECT, build_sample_call
from toolhub.common.actors import Actor
from toolhub.common.console.configuration import KindDetail, KindEdit, KindPage
from toolhub.common.console.fields import NumberField
from toolhub.common.kinds import NEW


class RoleDetail(KindDetail):
    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        tools = get_catalogue()
        grants = [(grant, [tool.name for tool in tools.select_tools(grant)]) for grant in self.target.spec.grants]
        denials = [(denial, [tool.name for tool in tools.select_tools(denial)]) for denial in self.target.spec.deny]
        return {**super().get_context_data(**kwargs), "grants": grants, "denials": denials}


class RoleEdit(KindEdit):
    def get_initial_document(self) -> dict[str, Any]:
        return {"grants": [{"tools": self.request.GET.getlist("tool")}]}


class TeamDetail(KindDetail):
    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return {**super().get_context_data(**kwargs), "members": list_group_members(self.target.name)}


class TeamEdit(KindEdit):
    def get_initial_document(self) -> dict[str, Any]:
        return {"grants": [{"rights": ["view", "edit"]}]}


class AgentDetail(KeysPage, KindDetail):
    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        grants = GrantSet(role.spec for role in Role.objects.filter(name__in=self.target.spec.roles))
        live_names = set(Tool.objects.filter(live__isnull=False).values_list("name", flat=True))
        tools = [
            tool
            for name, tool in get_catalogue().tools.items()
            if name in live_names and grants.get_effective_grants(tool)
        ]
        fields, definition = AgentForm.base_fields, self.target.definition
        limits = [
            (field.label, definition[name])
            for name, field in fields.items()
            if isinstance(field, NumberField) and name in definition
        ]
        sample = {"body": build_sample_call(tools[:50], grants), "subject": SUBJECT}
        return {
            **super().get_context_data(**kwargs),
            "tools": [tool.name for tool in tools],
            "sample": sample,
            "limits": limits,
        }


class AgentEdit(KindEdit):
    def get_initial_document(self) -> dict[str, Any]:
        return {"roles": self.request.GET.getlist("role")}


class UserDetail(KeysPage, KindDetail):
    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs) | {"has_second_factor": is_mfa_enabled(self.target)}

    def post(self, request: HttpRequest, **kwargs: Any) -> HttpResponse:
        if "remove_second_factor" in request.POST:
            remove_second_factor(actor=self.actor, user=self.target)
            return self.redirect_to_referrer(_("The second factor is removed."))
        if "sign_in_link" in request.POST:
            return self.render_page(sign_in_link=_issue_sign_in_url(request, self.actor, self.target))
        return super().post(request)


class UserEdit(KindEdit):
    def save(self, spec: Any, revision: int) -> HttpResponse:
        response = super().save(spec, revision)
        if revision != NEW:
            return response
        user = User.get_by_name(spec.name, self.permissions)
        sign_in_link = _issue_sign_in_url(self.request, self.actor, user)
        context = self.get_context_data(form=None, created=user, sign_in_link=sign_in_link)
        return TemplateResponse(self.request, "users/created.html", context)


class ToolAccessPanel(KindPage):
    """The panel on a tool's page that lists the grants for the tool."""

    kind = TOOLS
    page_name = "access"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        tool = get_catalogue().tools[self.target.name]
        grants = [entry for role in Role.objects.all() for entry in GrantSet([role.spec]).get_effective_grants(tool)]
        return super().get_context_data(**kwargs) | {
            "grants": [(entry, describe_grant_mismatch(entry.grant, tool)) for entry in grants]
        }


def _issue_sign_in_url(request: HttpRequest, actor: Actor, user: User) -> str:
    link_path = issue_sign_in_link(actor=actor, user=user)
    return settings.TOOLHUB_URL + link_path if settings.SESSION_COOKIE_SECURE else request.build_absolute_uri(link_path)
