"""Runs every check over tools and roles."""

from collections.abc import Iterator
from functools import lru_cache

from django.utils.translation import gettext as _

from registry.models import Tool
from registry.selectors import get_catalogue
from registry.specs import ToolSpec
from toolhub.access.grants import GrantSet
from toolhub.access.models import Agent, Role
from toolhub.common.permissions import Permissions
from toolhub.discovery.lint.descriptions import lint_description
from toolhub.discovery.lint.findings import Finding, LintTarget
from toolhub.discovery.lint.parameters import lint_parameters
from toolhub.discovery.lint.similarity import SimilarityIndex

MAX_OFFERED = 30


def lint_tool(tool: LintTarget, similarity_index: SimilarityIndex) -> list[Finding]:
    return [*lint_description(tool, similarity_index), *lint_parameters(tool)]


def lint_tools(tools: list[LintTarget]) -> list[Finding]:
    similarity_index = SimilarityIndex(tools)
    return [finding for tool in tools for finding in lint_tool(tool, similarity_index)]


def lint_instance(permissions: Permissions) -> list[Finding]:
    """For a tool that has a draft, lint the draft."""
    similarity_index = get_similarity_index(permissions)
    findings = [finding for tool in similarity_index.tools.values() for finding in lint_tool(tool, similarity_index)]
    return findings + list(_lint_roles()) if permissions.is_admin else findings


def get_similarity_index(permissions: Permissions) -> SimilarityIndex:
    tools = Tool.filter_permitted(permissions)
    return _build_similarity_index(tuple(tools.order_by().values_list("pk", "revision")))


@lru_cache(maxsize=2)
def _build_similarity_index(tools: tuple[tuple[int, int], ...]) -> SimilarityIndex:
    definitions = Tool.objects.filter(pk__in=[pk for pk, _revision in tools]).values_list("definition", flat=True)
    return SimilarityIndex(LintTarget.from_spec(ToolSpec.load(definition)) for definition in definitions)


def _lint_roles() -> Iterator[Finding]:
    tools, agents = get_catalogue(), [agent.spec for agent in Agent.objects.all()]
    for role in Role.objects.all():
        role_agents, grants = [agent for agent in agents if role.name in agent.roles], GrantSet([role.spec])
        count = len(
            {
                tool.name
                for role_grant in grants.all
                for tool in tools.select_tools(role_grant.grant)
                if grants.get_effective_grants(tool)
            }
        )
        if count > MAX_OFFERED and not (role_agents and all(agent.tool_list == "search" for agent in role_agents)):
            message = _("It offers {count:,} tools at once. Models choose badly beyond {limit}.").format(
                count=count, limit=MAX_OFFERED
            )
            yield Finding(
                role.name,
                "too_many_tools",
                message,
                _("Split the role, or set tool_list: search on its agents."),
                "role",
            )
