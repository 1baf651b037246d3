"""Adds request and response bodies that are msgspec structs to the OpenAPI document."""

from typing import Any

import msgspec
from drf_spectacular.openapi import AutoSchema

from toolhub.common.problems import MEDIA_TYPE

_REFERENCE = "#/components/schemas/{name}"
_PROBLEM = {
    "type": "object",
    "description": "An RFC 9457 problem document.",
    "properties": {
        "type": {"type": "string"},
        "title": {"type": "string"},
        "status": {"type": "integer"},
        "detail": {"type": "string"},
        "errors": {"type": "array", "items": {"type": "object"}},
        "call_id": {"type": "string"},
    },
    "required": ["title", "status", "detail"],
}
_structs: dict[str, type] = {}


class SingleObjectSchema(AutoSchema):
    """The schema for a view whose `list` action returns one object."""

    def _is_list_view(self, serializer: Any = None) -> bool:
        return False

    def get_operation_id(self) -> str:
        return super().get_operation_id().replace("retrieve", "list")


def register_struct_schema(struct: type) -> dict[str, Any]:
    if _structs.setdefault(struct.__name__, struct) is not struct:
        raise TypeError(f"Two body structs are named {struct.__name__}.")
    return {"$ref": _REFERENCE.format(name=struct.__name__)}


def build_json_body_schema(struct: type) -> dict[str, Any]:
    return {"application/json": register_struct_schema(struct)}


def add_struct_components(result: dict[str, Any], **_context: Any) -> dict[str, Any]:
    _references, components = msgspec.json.schema_components(list(_structs.values()), ref_template=_REFERENCE)
    schemas = result.setdefault("components", {}).setdefault("schemas", {})
    if duplicate_names := schemas.keys() & components.keys():
        raise TypeError(f"A serializer and a struct are both named {duplicate_names.pop()}.")
    schemas.update(components, Problem=_PROBLEM)
    for field in (field for schema in schemas.values() for field in schema.get("properties", {}).values()):
        if "oneOf" in field:
            # null also matches the schema for any JSON value, so it would match both branches of `oneOf`.
            field["anyOf"] = field.pop("oneOf")
        if field.get("format") == "decimal":
            field |= {"type": "number"} | ({"default": float(field["default"])} if "default" in field else {})
    problem = {
        "description": "A problem.",
        "content": {MEDIA_TYPE: {"schema": {"$ref": _REFERENCE.format(name="Problem")}}},
    }
    for operations in result["paths"].values():
        for operation in operations.values():
            operation["responses"] |= {"4XX": problem, "503": problem}
    return result
