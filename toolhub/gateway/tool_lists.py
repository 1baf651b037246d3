"""Builds an agent's tool definitions, each with only the parameters that the agent may pass."""

from collections.abc import Container
from typing import Any

from django.utils.translation import gettext as _

from registry.compiled import CompiledTool
from toolhub.access.grants import RoleGrant, get_allowed_parameters
from toolhub.common.shapes import Shape
from toolhub.execution.domain.requests import Caller
from toolhub.execution.domain.snapshot import Snapshot


def get_guidance() -> str:
    """Return the instructions for the model's system prompt."""
    return _(
        "Take every argument from the user's words or an earlier result. If a value is missing, ask: never invent one. "
        "Follow the advice in an error. Never send a write again while it is waiting or its outcome is unknown."
    )


def build_tool_definition(
    snapshot: Snapshot, caller: Caller, tool: CompiledTool, grants: list[RoleGrant]
) -> dict[str, Any]:
    spec = tool.spec
    prerequisites = [
        {"tool": dependency.tool, "output_field": dependency.output_field, "required": dependency.required}
        for dependency in spec.depends_on
        if (dependency_tool := snapshot.tools.get(dependency.tool))
        and snapshot.get_grants(caller.agent, dependency_tool, caller.roles)
    ]
    allowed = get_allowed_parameters(grants)
    return {
        "name": spec.name,
        "version": tool.number,
        "description": spec.description,
        "parameters": spec.parameters if allowed is None else build_field_schema(spec.parameters, allowed),
        "side_effect": spec.side_effect,
        "idempotent": spec.idempotent,
        "risk": spec.risk,
        "category": spec.category,
        "tags": spec.tags,
        "depends_on": prerequisites,
    }


def build_field_schema(schema: dict[str, Any], names: Container[str]) -> dict[str, Any]:
    """Build a new schema from the fields in `names`, because other keywords of `schema` might name a hidden field."""
    shape = Shape(schema)
    properties = {name: field_shape.schema for name, field_shape in shape.properties.items() if name in names}
    visible: dict[str, Any] = {"type": "object", "properties": properties}
    if required := [name for name in properties if name in shape.required]:
        visible["required"] = required
    for section in ("$defs", "definitions"):
        if used := _find_referenced_definitions(properties, schema.get(section, {}), section):
            visible[section] = used
    return visible


def _find_referenced_definitions(root: Any, definitions: dict[str, Any], section: str) -> dict[str, Any]:
    used: dict[str, Any] = {}
    stack = [root]
    while stack:
        node = stack.pop()
        if isinstance(node, dict):
            name = str(node.get("$ref")).removeprefix(f"#/{section}/").partition("/")[0]
            if name in definitions and name not in used:
                used[name] = definitions[name]
                stack.append(used[name])
            stack.extend(node.values())
        elif isinstance(node, list):
            stack.extend(node)
    return used
