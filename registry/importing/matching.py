"""Matches imported operations to the tools that a previous import created."""

from typing import Any

from registry.importing.candidates import ParseResult, ToolCandidate
from registry.importing.naming import build_tool_name
from registry.models import Tool


class ToolMatcher:
    def __init__(self, source: str, parse_result: ParseResult) -> None:
        source_tools = list(
            Tool.objects.filter(source=source).only("name", "definition", "imported", "import_key", "import_origin")
        )
        self._source = source
        self._manual_tools = {tool.name: tool for tool in source_tools if not tool.import_key}
        self.document_tools = _find_document_tools([tool for tool in source_tools if tool.import_key], parse_result)
        keys = {candidate.key for candidate in parse_result.candidates}
        self._by_key = {tool.import_key: tool for tool in self.document_tools}
        # An operation still matches its tool after its id changes or becomes a duplicate.
        self._by_target = {
            _get_target(tool.imported): tool for tool in self.document_tools if tool.import_key not in keys
        }

    def claim_match(self, candidate: ToolCandidate) -> Tool | None:
        return (
            self._by_key.get(candidate.key)
            or self._by_target.pop(_get_target(candidate.definition), None)
            or self._claim_manual_match(candidate)
        )

    def _claim_manual_match(self, candidate: ToolCandidate) -> Tool | None:
        """Return the equivalent tool that was created from an exported file, if any."""
        base_name = build_tool_name(self._source, candidate.original_name, candidate.key, ())
        for name in (base_name, build_tool_name(self._source, candidate.original_name, candidate.key, [base_name])):
            if name in self._manual_tools and _get_target(self._manual_tools[name].definition) == _get_target(
                candidate.definition
            ):
                return self._manual_tools.pop(name)
        return None


def _find_document_tools(imported: list[Tool], parse_result: ParseResult) -> list[Tool]:
    """Return the tools imported from the same document.

    A moved or renamed document is recognized if a majority of its operations match.
    """
    by_origin: dict[str, list[Tool]] = {}
    for tool in imported:
        by_origin.setdefault(tool.import_origin, []).append(tool)
    keys = {candidate.key for candidate in parse_result.candidates}
    targets = {_get_target(candidate.definition) for candidate in parse_result.candidates}

    def is_same(tools: list[Tool]) -> bool:
        same_targets = sum(_get_target(tool.imported) in targets for tool in tools)
        same_keys = sum(tool.import_key in keys for tool in tools)
        return same_targets * 2 > min(len(tools), len(keys)) or same_keys * 2 > max(len(tools), len(keys))

    return by_origin.get(parse_result.origin) or next(filter(is_same, by_origin.values()), [])


def _get_target(definition: dict[str, Any]) -> tuple[str, ...]:
    if "mcp" in definition:
        return (definition["mcp"]["name"],)
    return definition["http"]["method"], definition["http"]["path"]
