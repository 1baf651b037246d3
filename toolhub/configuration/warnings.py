"""Warnings about configuration that is valid but will not behave as intended."""

from collections.abc import Iterator
from typing import NamedTuple

from approvals.kinds import APPROVAL_POLICIES
from approvals.policies import list_high_risk_warnings
from registry.kinds import SOURCES
from registry.selectors import get_catalogue
from registry.tool_checks import list_tool_warnings
from toolhub.access.kinds import AGENTS, TEAMS
from toolhub.access.models import Role
from toolhub.access.roles import list_role_definition_warnings
from toolhub.common.models import ConfigurationModel
from toolhub.notifications.channels import CHANNELS
from toolhub.policy.services import POLICIES
from toolhub.redaction.services import REDACTION_POLICIES


class ConfigurationWarning(NamedTuple):
    text: str
    target: ConfigurationModel | None = None

    def __str__(self) -> str:
        return f"{self.target._meta.verbose_name} {self.target.name}: {self.text}" if self.target else self.text


def iter_configuration_warnings() -> Iterator[ConfigurationWarning]:
    tools = get_catalogue()
    # A conflict between two roles is reported once, for the agent that has both.
    for role in Role.objects.all():
        yield from (ConfigurationWarning(text, role) for text in list_role_definition_warnings(role.spec, tools))
    for kind in (SOURCES, TEAMS, CHANNELS, AGENTS, APPROVAL_POLICIES, POLICIES, REDACTION_POLICIES):
        for target in kind.model._default_manager.all():
            yield from (ConfigurationWarning(text, target) for text in kind.get_warnings(target))
    for tool in tools.tools.values():
        yield from (ConfigurationWarning(f"tool {tool.name}: {text}") for text in list_tool_warnings(tool))
    yield from map(ConfigurationWarning, list_high_risk_warnings(tools.tools.values()))
