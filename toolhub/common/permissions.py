"""The sources and tools that a user may view, edit and publish, and whose payloads the user may see."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from django.db.models import Q

Verb = Literal["view", "edit", "publish", "see_payloads", "reveal"]
VERBS: tuple[Verb, ...] = get_args(Verb)


@dataclass(frozen=True)
class Permissions:
    """A permission on a source also applies to its tools."""

    is_admin: bool = False
    global_verbs: frozenset[Verb] = frozenset()
    sources: Mapping[Verb, frozenset[str]] = field(default_factory=dict)
    tools: Mapping[Verb, frozenset[str]] = field(default_factory=dict)

    def has_permission(self, verb: Verb, *, source: str, tool: str = "") -> bool:
        return verb in self.global_verbs or source in self.sources.get(verb, ()) or tool in self.tools.get(verb, ())

    def has_any_permission(self, verb: Verb) -> bool:
        return verb in self.global_verbs or bool(self.sources.get(verb) or self.tools.get(verb))

    def build_filter(self, verb: Verb, *, source: str = "source", tool: str | None = "tool") -> Q:
        """Return a Q for the rows on which `verb` is permitted.

        `source` and `tool` are the names of the rows' fields.
        """
        if verb in self.global_verbs:
            return ~Q(pk__in=[])
        by_source = Q(**{f"{source}__in": self.sources.get(verb, ())})
        return by_source | Q(**{f"{tool}__in": self.tools.get(verb, ())}) if tool else by_source


ALL_PERMISSIONS = Permissions(is_admin=True, global_verbs=frozenset(VERBS))
NO_PERMISSIONS = Permissions()
