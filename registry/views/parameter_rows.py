"""Converts between a JSON Schema and form rows. Only edited values are applied, so other keywords are preserved."""

from typing import Any, NamedTuple

import jsonschema_rs
from django.utils.translation import gettext as _

from toolhub.common import strict_json
from toolhub.common.shapes import Schema, Shape
from toolhub.common.templating import as_text

SIMPLE_TYPES = ("string", "integer", "number", "boolean", "array", "object")
# A type that a row cannot express, such as a union or a reference.
CUSTOM = "custom"
_TYPE_KEYWORDS = ("$ref", "anyOf", "oneOf", "allOf")


class ParameterRow(NamedTuple):
    original: str
    name: str
    type: str
    required: bool
    description: str
    allowed: list[str]


def build_rows(schema: Schema) -> list[ParameterRow]:
    return [
        _build_row(name, subschema, name in schema.get("required", ()))
        for name, subschema in schema.get("properties", {}).items()
    ]


def apply_rows(schema: Schema, rows: list[ParameterRow]) -> Schema:
    """Return `schema` updated from `rows`. Raise ValueError if an allowed value does not match its row's type."""
    if rows == build_rows(schema):
        return schema
    old = schema.get("properties", {})
    properties = {
        row.name: _apply_row(old[row.original], row) if row.original in old else _apply_row({}, row) for row in rows
    }
    renamed = {row.original: row.name for row in rows if row.required}
    still_required = [
        renamed.get(name, name) for name in schema.get("required", ()) if name in renamed or name not in old
    ]
    required = list(dict.fromkeys([*still_required, *(row.name for row in rows if row.required)]))
    edited = {**schema, "properties": properties, "required": required}
    return edited if required else {key: value for key, value in edited.items() if key != "required"}


def _build_row(name: str, subschema: Any, required: bool) -> ParameterRow:
    subschema = subschema if isinstance(subschema, dict) else {}
    kind = subschema.get("type")
    description = " ".join(str(subschema.get("description", "")).split())
    allowed = list(filter(None, map(_format_value, subschema.get("enum", ()))))
    return ParameterRow(name, name, kind if kind in SIMPLE_TYPES else CUSTOM, required, description, allowed)


def _apply_row(subschema: Any, row: ParameterRow) -> Any:
    before = _build_row(row.name, subschema, row.required)._replace(original=row.original)
    if row == before:
        return subschema
    edited = dict(subschema) if isinstance(subschema, dict) else {}
    if row.type not in (before.type, CUSTOM):
        edited = {"type": row.type} | {
            key: value for key, value in edited.items() if key not in ("type", *_TYPE_KEYWORDS)
        }
    if row.description != before.description:
        _set_or_remove_keyword(edited, "description", row.description)
    if (row.allowed, row.type) != (before.allowed, before.type):
        old = edited.get("enum", []) if row.type == before.type else []
        values_by_text = {_format_value(value): value for value in old}
        values = [
            values_by_text[text] if text in values_by_text else _parse_value(text, row, edited) for text in row.allowed
        ]
        # A row cannot display blank values, so they are always preserved.
        _set_or_remove_keyword(
            edited, "enum", values and [*values, *(value for value in old if not _format_value(value))]
        )
    return edited


def _format_value(value: Any) -> str:
    return " ".join(as_text(value).split())


def _set_or_remove_keyword(subschema: dict[str, Any], key: str, value: Any) -> None:
    if value:
        subschema[key] = value
    else:
        subschema.pop(key, None)


def _parse_value(text: str, row: ParameterRow, subschema: Schema) -> Any:
    if "string" in Shape(subschema).types:
        return text
    try:
        value = strict_json.loads(text)
    except ValueError:
        value = text
    if strict_json.find_violation(value) or not jsonschema_rs.is_valid({"type": sorted(Shape(subschema).types)}, value):
        raise ValueError(
            _("“{value}” cannot be an allowed value of {name}, whose type is {type}.").format(
                value=text, name=row.name, type=row.type
            )
        )
    return value
