"""Reads tool definitions in the OpenAI, Anthropic, Gemini and MCP formats."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import msgspec
from django.utils.translation import gettext as _

from registry.importing import classification
from registry.importing.candidates import MAX_DESCRIPTION_LENGTH, ParseResult, ToolCandidate, UnimportableError
from registry.importing.references import DocumentNode, ReferenceResolver
from registry.importing.schemas import SchemaConverter
from toolhub.common.errors import Invalid
from toolhub.common.schemas import Validator
from toolhub.common.shapes import Schema, Shape
from toolhub.common.strict_json import find_violation

_LIST_KEYS = ("result", "tools", "functions", "functionDeclarations", "function_declarations")
_SCHEMA_KEYS = ("inputSchema", "input_schema", "parametersJsonSchema", "parameters_json_schema", "parameters")
_DECLARED = ("title", "annotations", "outputSchema", "execution")


def is_tool_list(root: DocumentNode) -> bool:
    return isinstance(root.value, list) or (
        isinstance(root.value, dict)
        and any(root.get(key).value is not None for key in (*_LIST_KEYS, *_SCHEMA_KEYS, "function"))
    )


def read_tool_list(root: DocumentNode, origin: str, *, over_mcp: bool) -> ParseResult:
    parse_result = ParseResult(origin)
    candidates_by_name: dict[str, ToolCandidate] = {}
    for number, entry in enumerate(iter_entries(root), 1):
        name = ""
        try:
            entry = entry.get("function", entry.value)
            name = entry.get_text("name")
            candidate = _build_candidate(entry, name, over_mcp)
            # A server that repeats a page repeats its tools. Identical duplicates are accepted; conflicting ones are
            # not.
            if candidates_by_name.setdefault(name, candidate) != candidate:
                raise UnimportableError(_("Another tool in the list has the same name."))
        except Exception as error:
            parse_result.skip_entry(name or _("entry {number}").format(number=number), error, name)
    parse_result.candidates = list(candidates_by_name.values())
    return parse_result


def iter_entries(node: DocumentNode, depth: int = 0) -> Iterator[DocumentNode]:
    for element in node.get_elements():
        is_wrapper = depth < 4 and isinstance(element.value, dict) and "name" not in element.value
        inner = [child for key in _LIST_KEYS if is_wrapper and (child := element.get(key)).value is not None]
        yield from (entry for child in inner for entry in iter_entries(child, depth + 1)) if inner else [element]


def _build_candidate(entry: DocumentNode, name: str, over_mcp: bool) -> ToolCandidate:
    raw_schema = next((child.value for key in _SCHEMA_KEYS if (child := entry.get(key)).value is not None), None)
    kind = entry.get_text("type").lower()
    if raw_schema is None and kind not in ("", "function"):
        raise UnimportableError(
            _("It is a built-in tool of its vendor ({type}), with no function to call.").format(type=kind)
        )
    if not name:
        raise UnimportableError(_("It has no name."))
    definition: dict[str, Any] = {
        "description": (entry.get_text("description") or entry.get_text("title") or name)[:MAX_DESCRIPTION_LENGTH],
        "parameters": _convert_parameters(DocumentNode(raw_schema or {}, "")),
        **classification.classify_function(name, entry.get("annotations").value),
    }
    if over_mcp:
        declared = {key: value for key in _DECLARED if (value := entry.get(key).value) is not None}
        definition["mcp"] = {"name": entry.get("name").value, "declared": declared}
    else:
        definition["http"] = {"method": "POST", "path": f"/{quote(name, safe='')}"}
    return ToolCandidate(name, name, definition)


def _convert_parameters(node: DocumentNode) -> Schema:
    """Preserve a valid JSON Schema exactly. Convert a dialect, such as Gemini's, or a schema with errors."""
    schema = node.as_mapping()
    if not _is_valid_schema(schema):
        converter = SchemaConverter(ReferenceResolver(node))
        schema = converter.build_standalone_schema(converter.resolve_reference(converter.convert_schema(node)))
    if schema.get("type", "object") != "object":
        raise UnimportableError(_("Its parameters are not an object."))
    shape = Shape(schema)
    undeclared: Schema = {name: {} for name in sorted(shape.required - shape.properties.keys())}
    if undeclared or "type" not in schema:
        return {"type": "object", **schema, "properties": schema.get("properties", {}) | undeclared}
    return schema


def _is_valid_schema(schema: Schema) -> bool:
    try:
        return (
            not find_violation(schema, max_depth=60)
            and b'"nullable":true' not in msgspec.json.encode(schema)
            and bool(Validator(schema))
        )
    except Invalid:
        return False
