"""Finds the edits that could send calls to another upstream operation than the one that an admin classified."""

import re
from typing import Any
from urllib.parse import urlsplit

from registry.specs import SourceSpec, ToolSpec
from toolhub.upstreams.kinds import SOURCE_KINDS, AnySourceKind

# Parameter and header names with which common frameworks select the method, the path or the operation.
_DISPATCH_NAME = re.compile(
    r"(x[-_])?_*((http[-_]?)?method([-_]?override)?|action|op|operation|cmd|command"
    r"|(original|rewrite|forwarded)[-_](url|uri|method|prefix|host)|amz[-_]target|soapaction)",
    re.IGNORECASE,
)
_ANNOTATIONS = frozenset({"description", "title", "examples", "example", "deprecated", "$comment"})
_SUBSCHEMA_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})
_LITERALS = frozenset({"enum", "const", "default"})


def find_tool_route_changes(old: ToolSpec, new: ToolSpec) -> list[str]:
    """Return the names of the fields of `new` that change which operation a call can invoke."""
    old_schema, new_schema = (_strip_annotations(spec.parameters) for spec in (old, new))
    old_properties, new_properties = (schema.pop("properties", {}) for schema in (old_schema, new_schema))
    old_required, new_required = (set(schema.pop("required", ())) for schema in (old_schema, new_schema))
    selectors = _list_route_parameters(old, old_properties)
    selectors |= {name for name in old_properties | new_properties if _DISPATCH_NAME.fullmatch(name)}
    rules = {check.require for check in new.checks}
    changed = {
        **{kind.binding_field: _get_route(kind, old) != _get_route(kind, new) for kind in SOURCE_KINDS.values()},
        "fallback": bool(new.fallback and new.fallback.tool not in (None, old.fallback and old.fallback.tool)),
        # Keywords beside `properties`, such as $defs and additionalProperties, can constrain any parameter.
        "parameters": old_schema != new_schema
        or bool(selectors & (old_required - new_required))
        or any(old_properties.get(name) != new_properties.get(name) for name in selectors),
        "checks": any(
            name in check.require for check in old.checks if check.require not in rules for name in selectors
        ),
    }
    return [name for name, is_changed in changed.items() if is_changed]


def find_source_route_changes(old: SourceSpec, new: SourceSpec) -> list[str]:
    """Return the names of the fields of `new` that change which operations the source's tools invoke."""

    def get_route(spec: SourceSpec) -> dict[str, object]:
        address = urlsplit(spec.address)
        return {spec.address_field: (address.path.rstrip("/"), address.query), spec.kind: spec.kind_settings} | {
            section: {name: value for name, value in values.items() if _DISPATCH_NAME.fullmatch(name)}
            for section, values in (("headers", spec.headers), ("query", spec.query))
        }

    return [name for name, value in get_route(new).items() if value != get_route(old).get(name)]


def _get_route(kind: AnySourceKind, spec: ToolSpec) -> object:
    binding = getattr(spec, kind.binding_field)
    return binding and kind.get_route(binding)


def _list_route_parameters(spec: ToolSpec, properties: dict[str, Any]) -> set[str]:
    """Parameters that go into the path or a header, override the path's own query, or select among fixed values."""
    names = {name for name, schema in properties.items() if isinstance(schema, dict) and _has_fixed_values(schema)}
    return names | spec.source_kind.list_route_parameters(spec.binding)


def _has_fixed_values(schema: Any) -> bool:
    if isinstance(schema, dict):
        return not schema.keys().isdisjoint({"enum", "const", "$ref"}) or _has_fixed_values(list(schema.values()))
    return isinstance(schema, list) and any(map(_has_fixed_values, schema))


def _strip_annotations(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_strip_annotations(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    stripped = {}
    for keyword, value in schema.items():
        if keyword in _SUBSCHEMA_MAPS and isinstance(value, dict):
            stripped[keyword] = {name: _strip_annotations(subschema) for name, subschema in value.items()}
        elif keyword not in _ANNOTATIONS:
            stripped[keyword] = value if keyword in _LITERALS else _strip_annotations(value)
    return stripped
