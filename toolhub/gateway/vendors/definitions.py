"""The parts of a tool definition that MCP and the vendors share. Toolhub always enforces the tool's original schema."""

from typing import Any

from django.utils.translation import gettext as _

from toolhub.common.shapes import Schema, Shape, map_subschemas
from toolhub.gateway.tool_lists import build_field_schema

ToolDefinition = dict[str, Any]

# A vendor rejects the entire request if any tool's schema has one of these keywords at its root.
_UNSUPPORTED_ROOT_KEYWORDS = frozenset({"allOf", "anyOf", "oneOf", "not", "enum", "const", "$ref"})


def to_mcp(tool: ToolDefinition) -> ToolDefinition:
    hints = {"readOnlyHint": tool["side_effect"] == "readonly", "idempotentHint": tool["idempotent"]}
    return build_common_fields(tool) | {"inputSchema": _strip_header_keyword(tool["parameters"]), "annotations": hints}


def build_common_fields(tool: ToolDefinition) -> ToolDefinition:
    description = tool["description"]
    if prerequisites := [dependency["tool"] for dependency in tool["depends_on"] if dependency["required"]]:
        description += "\n" + _("Call {tools} first.").format(tools=", ".join(prerequisites))
    return {"name": tool["name"], "description": description}


def normalize_root_schema(tool: ToolDefinition) -> Schema:
    schema = tool["parameters"]
    if _UNSUPPORTED_ROOT_KEYWORDS.isdisjoint(schema):
        return {**schema, "properties": schema.get("properties", {})}
    return build_field_schema(schema, Shape(schema).properties)


def _strip_header_keyword(schema: Schema) -> Schema:
    """Remove `x-mcp-header`, which applies only to the upstream's transport."""
    return map_subschemas({key: value for key, value in schema.items() if key != "x-mcp-header"}, _strip_header_keyword)
