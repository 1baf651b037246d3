"""Reduces a schema to the subset that a vendor's strict mode supports, or to a compact form with fewer tokens."""

import re
from collections import Counter
from typing import Any

from django.utils.translation import gettext as _

from toolhub.common.shapes import Schema, Shape, map_subschemas

COMMON_KEYWORDS = frozenset(
    {"type", "description", "enum", "properties", "required", "items", "anyOf", "$ref", "format"}
)
_FORMATS = frozenset({"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"})
_LOOKAROUND_OR_BACKREFERENCE = re.compile(r"\(\?<?[=!]|\\[1-9]")
_DEFINITION_REF = re.compile(r"#/(?:\$defs|definitions)/[^/]+")
_ANNOTATION_KEYWORDS = frozenset(
    {"$schema", "$comment", "title", "examples", "example", "deprecated", "readOnly", "writeOnly"}
)
_FIRST_SENTENCE = re.compile(r".{12,}?(?:\.(?=\s+[A-Z]|$)|。)", re.DOTALL)


class StrictSchemaError(Exception):
    pass


class StrictMode:
    """The schemas that one vendor's strict mode accepts. Each method may raise StrictSchemaError."""

    keywords: frozenset[str]
    closes_objects = True

    def build_schema(self, root: Schema, used_counts: Counter[str]) -> Schema:
        """Return `root` without unsupported constraints, and add its size to the request's `used_counts`."""
        counts: Counter[str] = Counter(tools=1)

        def reduce_schema(schema: Schema, level: int) -> Schema:
            counts["levels"] = max(counts["levels"], level)
            if "oneOf" in schema and "anyOf" not in schema:
                schema = schema | {"anyOf": schema["oneOf"]}
            schema = self.prepare_schema(schema, is_root=not level)
            if not _DEFINITION_REF.fullmatch(schema.get("$ref", "#/$defs/none")):
                raise StrictSchemaError(_("It refers to a part of itself."))
            if "allOf" in schema:
                raise StrictSchemaError(_("It uses allOf."))
            reduced = {
                key: value for key, value in schema.items() if key in self.keywords and _is_supported(key, value)
            }
            reduced = map_subschemas(reduced, lambda child: reduce_schema(child, level + ("properties" in reduced)))
            counts["choices"] += len(reduced.get("enum", ()))
            counts["unions"] += "anyOf" in reduced or isinstance(reduced.get("type"), list)
            if not self.closes_objects or "properties" not in reduced:
                return {"$ref": reduced["$ref"]} if "$ref" in reduced else reduced
            optional = [name for name in reduced["properties"] if name not in reduced.get("required", ())]
            counts.update(properties=len(reduced["properties"]), optional=len(optional))
            return self.close_object(reduced, schema, root)

        schema = reduce_schema(root, 0)
        for section in root.keys() & {"$defs", "definitions"}:
            self.check_definitions(root[section])
            definitions = map_subschemas({"properties": root[section]}, lambda child: reduce_schema(child, 1))
            schema[section] = definitions["properties"]
        self.check_limits(counts, used_counts)
        used_counts.update(counts)
        return schema

    def prepare_schema(self, schema: Schema, *, is_root: bool) -> Schema:
        _check_strict_support(schema, is_root=is_root)
        return schema

    def close_object(self, reduced: Schema, original: Schema, root: Schema) -> Schema:
        return reduced | {"type": reduced.get("type", "object"), "additionalProperties": False}

    def check_definitions(self, definitions: Schema) -> None:
        pass

    def check_limits(self, counts: Counter[str], used_counts: Counter[str]) -> None:
        pass


def compact_schema(schema: Schema) -> Schema:
    filtered = {
        key: value for key, value in schema.items() if key not in _ANNOTATION_KEYWORDS and not key.startswith("x-")
    }
    if isinstance(filtered.get("description"), str):
        sentence = _FIRST_SENTENCE.match(text := compact_text(filtered["description"]))
        filtered["description"] = sentence[0] if sentence else text
    for section in filtered.keys() & {"$defs", "definitions"}:
        filtered[section] = map_subschemas({"properties": filtered[section]}, compact_schema)["properties"]
    return map_subschemas(filtered, compact_schema)


def compact_text(text: str) -> str:
    return " ".join(text.strip().partition("\n\n")[0].split())


def _check_strict_support(schema: Schema, *, is_root: bool) -> None:
    types = Shape({"type": schema.get("type", [])}).types
    if schema.keys().isdisjoint({"type", "anyOf", "$ref", "enum", "const", "properties", "allOf"}):
        raise StrictSchemaError(_("It has a value of any type."))
    is_open = schema.get("additionalProperties", False) is not False or "patternProperties" in schema
    if is_open or ("object" in types and not schema.get("properties") and not is_root and "anyOf" not in schema):
        raise StrictSchemaError(_("It has an object with fields of any name."))
    if ("anyOf" in schema or "$ref" in schema) and "properties" in schema:
        raise StrictSchemaError(_("It has an object with both fields and alternatives."))
    if "array" in types and (not isinstance(schema.get("items"), dict) or "prefixItems" in schema):
        raise StrictSchemaError(_("It has a list with items of no single type."))
    if not set(schema.get("required", ())) <= set(schema.get("properties", ())):
        raise StrictSchemaError(_("It requires a field that it does not describe."))


def _is_supported(key: str, value: Any) -> bool:
    return not (key == "format" and value not in _FORMATS) and not (
        key == "pattern" and _LOOKAROUND_OR_BACKREFERENCE.search(value)
    )
