"""Console page that shows the access matrix of roles and tools."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import django_filters
from django.db.models import QuerySet
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from registry.models import Source, Tool
from registry.selectors import get_catalogue
from registry.specs import ToolSpec
from toolhub.access.grants import GrantSet
from toolhub.access.models import Agent, Role
from toolhub.access.specs import Grant
from toolhub.common.console.pages import ListPage
from toolhub.common.filters import Filters, SearchFilter, build_choices_loader
from toolhub.common.strict_json import escape_unstorable

MAX_ROLES = 30


class MatrixFilters(Filters):
    q = SearchFilter("name", "category", label=gettext_lazy("Tools"))
    source = django_filters.ChoiceFilter(choices=build_choices_loader(Source), empty_label=gettext_lazy("Any source"))
    agent = django_filters.ChoiceFilter(
        label=gettext_lazy("Agent"),
        choices=build_choices_loader(Agent),
        empty_label=gettext_lazy("Every role"),
        method=lambda tools, *_arguments: tools,
    )
    role = django_filters.CharFilter(label=gettext_lazy("Roles"), method=lambda tools, *_arguments: tools)


class MatrixCell(NamedTuple):
    state: Literal["", "allowed", "conditions", "denied"]
    rules: str = ""


class AccessMatrixPage(ListPage):
    required_permission = "may_configure"
    title = gettext_lazy("Who can call what")
    template_name = "roles/matrix.html"
    filterset_class = MatrixFilters

    def get_queryset(self) -> QuerySet[Tool]:
        return Tool.objects.select_related("live").defer("definition", "imported", "live__definition")

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        context, query = super().get_context_data(**kwargs), self.request.GET
        matching_roles = Role.objects.filter(name__icontains=escape_unstorable(query.get("role", "")))
        agent = Agent.objects.filter(name=escape_unstorable(query.get("agent", ""))).first()
        roles = list(matching_roles.filter(name__in=agent.spec.roles) if agent else matching_roles)
        columns = [GrantSet([role.spec]) for role in roles[:MAX_ROLES]]
        if agent:
            columns.insert(0, GrantSet(role.spec for role in Role.objects.filter(name__in=agent.spec.roles)))
        specs = get_catalogue().tools
        return context | {
            "agent": agent,
            "roles": roles[:MAX_ROLES],
            "more_roles": len(roles[MAX_ROLES:]),
            "grid": [(tool, [_build_cell(grants, specs[tool.name]) for grants in columns]) for tool in context["rows"]],
        }


def _build_cell(grants: GrantSet, tool: ToolSpec) -> MatrixCell:
    if grants.is_denied_unconditionally(tool):
        return MatrixCell("denied")
    effective_grants = [entry.grant for entry in grants.get_effective_grants(tool)]
    denials = [_("not when {rule}").format(rule=entry.denial.when) for entry in grants.get_denials(tool)]
    if not effective_grants:
        return MatrixCell("")
    if not denials and not all(grant.has_conditions for grant in effective_grants):
        return MatrixCell("allowed")
    return MatrixCell(
        "conditions",
        "\n".join([*(rule for grant in effective_grants for rule in _describe_conditions(grant)), *denials]),
    )


def _describe_conditions(grant: Grant) -> Iterator[str]:
    yield from filter(None, [grant.require, grant.require_result])
    yield from (f"{name} = {rule}" for name, rule in grant.fixed.items())
    if grant.parameters is not None:
        yield _("may pass only: {names}").format(names=", ".join(grant.parameters))
    if grant.hide_fields:
        yield _("does not get: {names}").format(names=", ".join(grant.hide_fields))
