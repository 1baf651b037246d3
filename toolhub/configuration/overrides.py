"""Merges the partial definitions of imported tools in a configuration file with their stored definitions."""

from collections.abc import Container
from typing import Any

from django.utils.translation import gettext as _

from audit.models import Change
from registry.importing.merging import apply_overrides, merge_three_way
from registry.models import Tool
from registry.specs import ToolSpec
from toolhub.common.errors import Invalid, Problem, format_suggestion


class Overrides:
    """The imported tools that a file references, in their state before the file is applied."""

    def __init__(self, document: Any, exported_names: Container[str]) -> None:
        self._exported_names = exported_names
        entries = document.get("tools") if isinstance(document, dict) else None
        names = [_get_entry_name(entry) for entry in entries] if isinstance(entries, list) else []
        imported_tools = Tool.objects.filter(name__in=names, imported__isnull=False).select_related("live")
        self._tools = {tool.name: tool for tool in imported_tools}
        self._last_change_id = Change.objects.values_list("pk", flat=True).first() or 0

    def complete_entry(self, entry: Any) -> Any:
        """Merge `entry` into the live version, so that applying a file never publishes unreviewed drift."""
        name = _get_entry_name(entry)
        if name in self._exported_names and "source" in entry:
            # An exported definition is complete: a field that it omits has its default value.
            return entry
        if tool := self._tools.get(name):
            return apply_overrides(_get_active_definition(tool), entry)
        if "__" in name and "source" not in entry:
            hint = format_suggestion(name, Tool.objects.filter(imported__isnull=False).values_list("name", flat=True))
            message = _("is not an imported tool. Run `toolhub import` or `toolhub sync` first, or define it in full.")
            raise Invalid(Problem(("name",), message + hint))
        return entry

    def would_overwrite_edit(self, spec: Any) -> bool:
        """Return whether `spec` overwrites an edit made outside `apply`.

        Every import updates an imported tool, so this checks the last writer of each changed field.
        """
        tool = self._tools.get(spec.name)
        if tool is None:
            return True
        edits = Change.objects.filter(kind="tool", name=tool.name, action="drafted")
        last_entry_points: dict[str, str] = {}
        for edit in edits.filter(pk__lte=self._last_change_id).exclude(via="import"):
            last_entry_points = (
                dict.fromkeys(_get_changed_fields(edit.before or {}, edit.after), edit.via) | last_entry_points
            )
        changed = _get_changed_fields(_get_active_definition(tool), spec.to_document()) & _get_changed_fields(
            tool.definition, tool.imported
        )
        return any(last_entry_points.get(name, "apply") != "apply" for name in changed)

    def rebase_draft(self, spec: ToolSpec) -> ToolSpec | None:
        """Return the tool's pending draft rebased onto `spec`, or None if it has no draft."""
        tool = self._tools.get(spec.name)
        if tool is None or not (tool.live and tool.has_draft):
            return None
        return ToolSpec.parse(merge_three_way(tool.live.definition, spec.to_document(), tool.definition))


def _get_entry_name(entry: Any) -> str:
    return str(entry.get("name", "")) if isinstance(entry, dict) else ""


def _get_changed_fields(left: dict[str, Any], right: dict[str, Any]) -> set[str]:
    return {name for name in left | right if left.get(name) != right.get(name)}


def _get_active_definition(tool: Tool) -> dict[str, Any]:
    definition: dict[str, Any] = (tool.live or tool).definition
    return definition
