"""The input and output types of the linter."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec
from django.utils.translation import gettext_lazy as _

from registry.specs import ToolSpec

RULE_NAMES = {
    "vague_name": _("Vague name"),
    "no_use_when": _("No “use when”"),
    "no_boundary": _("No boundary"),
    "too_long": _("Too long"),
    "missing_id": _("No word on a missing id"),
    "dead_reference": _("Refers to no tool"),
    "hidden_characters": _("Hidden characters"),
    "instructions": _("Orders for the model"),
    "parameter_undescribed": _("Undescribed parameter"),
    "parameter_format": _("No format"),
    "parameter_range": _("No range"),
    "parameter_values": _("Unexplained values"),
    "deep_nesting": _("Deep nesting"),
    "many_required": _("Many required"),
    "too_many_tools": _("Too many tools"),
}


class LintTarget(NamedTuple):
    name: str
    description: str
    parameters: dict[str, Any]
    # The tools that it names in `depends_on`.
    prerequisites: Collection[str] = ()

    @classmethod
    def from_spec(cls, spec: ToolSpec) -> LintTarget:
        return cls(spec.name, spec.description, spec.parameters, [dependency.tool for dependency in spec.depends_on])

    @property
    def unprefixed_name(self) -> str:
        """The name without its source's prefix, as it appears in the upstream's descriptions."""
        return self.name.rpartition("__")[2] or self.name

    def has_reference_to(self, other: LintTarget) -> bool:
        """A name that is a plain word, such as “search”, matches only where the text marks it as a tool name."""
        name = re.escape(other.unprefixed_name)
        is_plain_word = other.unprefixed_name.isalpha() and other.unprefixed_name.islower()
        pattern = (
            rf"`{name}`|\b(?:use|call|see|用)\s*{name}\b|\b{name} tool"
            if is_plain_word
            else rf"(?<![A-Za-z0-9]){name}(?![A-Za-z0-9_])"
        )
        return other.unprefixed_name in self.description and bool(re.search(pattern, self.description, re.ASCII))


class Finding(msgspec.Struct):
    name: str
    rule: str
    message: str
    fix: str
    kind: str = "tool"
