"""Selects the grants and deny rules that apply to a tool."""

from collections.abc import Iterable
from typing import NamedTuple

from audit.reason_codes import ReasonCode
from registry.selectors import SelectorIndex
from registry.specs import ToolSpec
from toolhub.access.specs import Denial, Grant, RoleSpec


class RoleGrant(NamedTuple):
    role: str
    number: int
    grant: Grant

    @property
    def params(self) -> dict[str, str]:
        return {"role": self.role, "number": str(self.number)}

    def __str__(self) -> str:
        return ReasonCode.GRANT.by_template.format_map(self.params)


class RoleDenial(NamedTuple):
    role: str
    number: int
    denial: Denial

    @property
    def params(self) -> dict[str, str]:
        return {"role": self.role, "number": str(self.number)}


class GrantSet:
    """The combined grants and deny rules of several roles."""

    def __init__(self, roles: Iterable[RoleSpec]) -> None:
        roles = list(roles)
        self.all = [
            RoleGrant(role.name, number, grant) for role in roles for number, grant in enumerate(role.grants, 1)
        ]
        self._index = SelectorIndex((entry.grant, entry) for entry in self.all)
        denials = [
            (denial, RoleDenial(role.name, number, denial))
            for role in roles
            for number, denial in enumerate(role.deny, 1)
        ]
        self._denials = SelectorIndex(denials) if denials else None

    def get_effective_grants(self, tool: ToolSpec) -> list[RoleGrant]:
        """Return the grants for `tool`. Exact name matches take precedence, so a broad grant never overrides them."""
        matches = [] if self.is_denied_unconditionally(tool) else self._index.find_most_specific(tool)
        # A tool that runs model-written scripts requires a grant that names it exactly.
        return [entry for entry in matches if tool.name in entry.grant.tools] if tool.runs_scripts else matches

    def get_denials(self, tool: ToolSpec) -> list[RoleDenial]:
        return self._denials.find_matches(tool) if self._denials else []

    def is_denied_unconditionally(self, tool: ToolSpec) -> bool:
        return any(entry.denial.when is None for entry in self.get_denials(tool))


class AllowedParameters:
    """The parameters that at least one of `grants` allows the model to pass."""

    def __init__(self, grants: list[RoleGrant]) -> None:
        self._grants = grants

    def __contains__(self, name: object) -> bool:
        return any(entry.grant.is_parameter_allowed(str(name)) for entry in self._grants)


def get_allowed_parameters(grants: list[RoleGrant]) -> AllowedParameters | None:
    """Return the parameters that `grants` allow, or None if they are unrestricted."""
    return AllowedParameters(grants) if all(entry.grant.limits_parameters for entry in grants) else None
