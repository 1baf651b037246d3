"""Leniently parses the schema keywords that hold plain values."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import jsonschema_rs
import msgspec

from registry.importing.references import DocumentNode
from toolhub.common.exact_json import Number, decode_json
from toolhub.common.shapes import ALL_TYPES, Schema
from toolhub.common.strict_json import find_violation
from toolhub.common.templating import as_text

_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_TYPE_ALIASES = {
    "int": "integer",
    "long": "integer",
    "float": "number",
    "double": "number",
    "str": "string",
    "file": "string",
}
_TYPE_ALIASES |= {"bool": "boolean", "dict": "object", "list": "array", "tuple": "array"}
_BINARY_TYPE = re.compile(r"image/|audio/|video/|application/(?:octet-stream|pdf|zip|gzip)")


def parse_value_keywords(node: DocumentNode) -> Schema:
    """Invalid keywords are omitted, because the upstream still validates the request."""
    keywords = node.as_mapping()
    schema: Schema = {}
    type_names = [str(item.value).strip().lower() for item in node.get("type").get_elements()]
    types = list(
        dict.fromkeys(
            _TYPE_ALIASES.get(type_name, "null" if type_name == "none" else type_name) for type_name in type_names
        )
    )
    if types and ALL_TYPES.issuperset(types):
        schema["type"] = types[0] if len(types) == 1 else types
    schema |= {key: text for key in ("description", "format") if (text := node.get_text(key))}
    content_type = "" if node.get_text("contentEncoding") else node.get_text("contentMediaType")
    if type_names == ["file"] or node.get_text("contentEncoding") == "binary" or _BINARY_TYPE.match(content_type):
        schema["format"] = "binary"
    if schema.get("format") == "int-or-string" or node.get_flag("x-kubernetes-int-or-string"):
        schema["type"] = ["integer", "string"]
    if (pattern := keywords.get("pattern")) and jsonschema_rs.is_valid(
        {"format": "regex"}, pattern, validate_formats=True
    ):
        schema["pattern"] = str(pattern)
    schema |= {
        key: keywords[key] for key in ("const", "default") if key in keywords and not find_violation(keywords[key])
    }
    if isinstance(choices := node.get("enum").value, list) and choices:
        schema["enum"] = [_coerce_enum_value(item, schema.get("type")) for item in choices]
    if node.get_flag("uniqueItems"):
        schema["uniqueItems"] = True
    return schema | _parse_bounds(node)


def _coerce_enum_value(choice: Any, kind: Any) -> Any:
    """Convert `choice` to the type `kind`. If `enum` and `type` disagreed, no value could satisfy both."""
    if kind == "string" and isinstance(choice, int | float | Decimal):
        return as_text(choice)
    if kind in ("integer", "number", "boolean") and isinstance(choice, str):
        with suppress(msgspec.DecodeError):
            return decode_json(choice)
    return choice


def _read_number(value: Any) -> Number | None:
    """Return `value` as a finite number or None. Documents may quote a bound."""
    if isinstance(value, str):
        with suppress(msgspec.DecodeError):
            value = decode_json(value)
    return value if type(value) in (int, float, Decimal) and Decimal(value).is_finite() else None


def _parse_bounds(node: DocumentNode) -> Schema:
    bounds: Schema = {}
    for key in (*_NUMBERS, *_COUNTS):
        number = _read_number(node.get(key).value) if key in node.as_mapping() else None
        if number is None:
            continue
        if not (key in _COUNTS and number < 0) and not (key == "multipleOf" and number <= 0):
            bounds[key] = int(number) if key in _COUNTS else number
    for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if node.get_flag(exclusive) and inclusive in bounds:
            bounds[exclusive] = bounds.pop(inclusive)
    return bounds
