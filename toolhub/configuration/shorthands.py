"""Expands and collapses the shorthands of a configuration file: the workflows section and Python sources' tools."""

from typing import Any

from registry.importing.functions import extract_tool_definitions
from registry.specs import WORKFLOWS, SourceSpec
from toolhub.common.errors import Invalid, Path, Problem
from toolhub.upstreams.kinds import SOURCE_KINDS

UNPUBLISHED_TOOLS = "unpublished_tools"


class ExpandedConfiguration:
    """A configuration file with every tool listed under `tools`."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._original_paths: dict[object, Path] = {}
        if not isinstance(value, dict) or not all(
            isinstance(value.get(name) or [], list) for name in ("sources", "tools", WORKFLOWS, UNPUBLISHED_TOOLS)
        ):
            return
        implied_tools: dict[str, tuple[Path, dict[str, Any]]] = {}
        for index, entry in enumerate(value.get("sources") or []):
            try:
                implied_tools |= {
                    name: (("sources", index, "code"), tool) for name, tool in _extract_python_tools(entry).items()
                }
            except Invalid as error:
                raise Invalid(*(problem.add_path_prefix("sources", index) for problem in error.problems)) from None
        tools = [
            implied_tools.pop(entry["name"])[1] | entry
            if isinstance(entry, dict) and str(entry.get("name")) in implied_tools
            else entry
            for entry in value.get("tools") or []
        ]
        # A withdrawn Python tool must not be republished just because its code is in the file.
        for entry in value.get(UNPUBLISHED_TOOLS) or []:
            implied_tools.pop(str(entry.get("name")) if isinstance(entry, dict) else "", None)
        workflows = [
            ((WORKFLOWS, index), {**entry, "source": WORKFLOWS} if isinstance(entry, dict) else entry)
            for index, entry in enumerate(value.get(WORKFLOWS) or [])
        ]
        for original_path, entry in (*implied_tools.values(), *workflows):
            self._original_paths[len(tools)] = original_path
            tools.append(entry)
        self.value = {name: entries for name, entries in value.items() if name != WORKFLOWS} | {"tools": tools}

    def map_to_original_path(self, problem: Problem) -> Problem:
        path = problem.path
        original_path = self._original_paths.get(path[1]) if path[:1] == ("tools",) and path[1:] else None
        return Problem((*original_path, *path[2:]), problem.message) if original_path else problem


def convert_to_shorthand(sections: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Omit the fields that are derived from code, so that editing the code in an exported file takes effect."""
    implied_tools = {
        name: tool for source in sections.get("sources", ()) for name, tool in _extract_python_tools(source).items()
    }
    shorthand = {**sections, "tools": [], WORKFLOWS: []}
    shorthand["sources"] = [
        source for source in sections.get("sources", ()) if source != {"name": WORKFLOWS, "kind": "workflow"}
    ]
    for tool in sections.get("tools", ()):
        workflow_fields = {"source": WORKFLOWS} if tool["source"] == WORKFLOWS and "steps" in tool else {}
        code_fields = implied_tools.get(tool["name"], {})
        full_definition = {"side_effect": "write", **tool} if code_fields else tool
        explicit_fields = {
            key: value
            for key, value in full_definition.items()
            if key == "name" or value != (workflow_fields | code_fields).get(key)
        }
        shorthand[WORKFLOWS if workflow_fields else "tools"].append(explicit_fields)
    return {name: entries for name, entries in shorthand.items() if entries}


def _extract_python_tools(source: Any) -> dict[str, dict[str, Any]]:
    kind = SOURCE_KINDS.get(str(source.get("kind"))) if isinstance(source, dict) else None
    return extract_tool_definitions(SourceSpec.parse(source)) if kind and kind.runs_code else {}
