from typing import Literal, NamedTuple

from toolhub.common.permissions import ALL_PERMISSIONS, Permissions

Via = Literal["console", "api", "apply", "command", "import", "agent", "system", "sso"]


class Actor(NamedTuple):
    """The author of a change, the entry point that was used, and the author's permissions."""

    name: str
    via: Via
    permissions: Permissions

    def is_user(self, name: str) -> bool:
        """Return whether this is the user `name` in the console or API. A shell user is not limited to one user's
        permissions.
        """
        return self.via in ("console", "api") and self.name == name


SYSTEM = Actor("Toolhub", "system", ALL_PERMISSIONS)
