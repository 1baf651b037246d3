"""Derives a value's types and fields from a JSON Schema, resolving references and combinators."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import jsonschema_rs
from django.utils.translation import gettext as _

from toolhub.common.errors import Path, Problem, format_suggestion

ALL_TYPES = frozenset({"string", "integer", "number", "boolean", "object", "array", "null"})
Schema = dict[str, Any]
# The keywords whose values are schemas.
SUBSCHEMA_KEYWORDS = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
SUBSCHEMA_LIST_KEYWORDS = ("allOf", "anyOf", "oneOf", "prefixItems")
SUBSCHEMA_MAP_KEYWORDS = ("properties", "patternProperties", "dependentSchemas")


_EMPTY_VALUES: dict[str, Any] = {"string": "", "integer": 0, "boolean": False, "array": [], "object": {}}


class Shape:
    """Resolved lazily, so that the cost of a recursive schema is bounded by the values that are traversed."""

    def __init__(self, schema: Any, root: Any = None) -> None:
        self.schema: Schema = schema if isinstance(schema, dict) else {}
        self._root = self.schema if root is None else root

    @cached_property
    def types(self) -> frozenset[str]:
        """The types that a value may have. Where `number` is allowed, so is `integer`."""
        return self._infer_types(self.schema, {})

    @cached_property
    def properties(self) -> dict[str, Shape]:
        declared: dict[str, list[Any]] = {}
        for part in self.parts:
            for name, schema in part.get("properties", {}).items():
                declared.setdefault(name, []).append(schema)
        return {name: self._build_union(schemas) for name, schemas in declared.items()}

    @cached_property
    def items(self) -> Shape:
        if any("prefixItems" in part for part in self.parts):
            return ANY
        return self._build_union([part["items"] for part in self.parts if "items" in part])

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The default values that apply regardless of which `anyOf` or `oneOf` alternative matches."""
        return {
            name: subschema["default"]
            for part in self._walk_subschemas(self.schema, set(), alternatives=False)
            for name, schema in part.get("properties", {}).items()
            for subschema in self._walk_subschemas(schema, set(), alternatives=False)
            if subschema.get("default") is not None
        }

    @property
    def example(self) -> Any:
        """An initial value for a user to edit: the required fields, each set to its example or an empty value."""
        return {name: field._simple_example for name, field in self.properties.items() if name in self.required}

    @property
    def _simple_example(self) -> Any:
        examples = [example for part in self.parts for example in part.get("examples", ())] or self.choices
        return (
            examples[0]
            if examples
            else next((empty_value for name, empty_value in _EMPTY_VALUES.items() if name in self.types), None)
        )

    @cached_property
    def required(self) -> frozenset[str]:
        parts = self._walk_subschemas(self.schema, set(), alternatives=False)
        return frozenset(name for part in parts for name in part.get("required", ()))

    @cached_property
    def choices(self) -> list[Any] | None:
        for part in self._walk_subschemas(self.schema, set(), alternatives=False):
            if "enum" in part or "const" in part:
                return list(part.get("enum", [part.get("const")]))
        return None

    def is_extra_field_allowed(self, name: str) -> bool:
        """Return whether the schema explicitly allows the undeclared field `name`."""
        return any(
            part.get("additionalProperties", False) is not False
            or part.get("unevaluatedProperties", False) is not False
            or any(_matches_pattern(pattern, name) for pattern in part.get("patternProperties", ()))
            for part in self.parts
        )

    @cached_property
    def parts(self) -> list[Schema]:
        """The schema and every subschema that it references or combines."""
        return list(self._walk_subschemas(self.schema, set(), alternatives=True))

    def _build_union(self, schemas: list[Any]) -> Shape:
        return Shape(schemas[0] if len(schemas) == 1 else {"anyOf": schemas}, self._root) if schemas else ANY

    def _walk_subschemas(self, schema: Any, visited_ids: set[int], *, alternatives: bool) -> Iterator[Schema]:
        if not isinstance(schema, dict) or id(schema) in visited_ids:
            return
        visited_ids.add(id(schema))
        yield schema
        branches = [*schema.get("anyOf", ()), *schema.get("oneOf", ())] if alternatives else []
        for part in (*self._list_conjuncts(schema), *branches):
            yield from self._walk_subschemas(part, visited_ids, alternatives=alternatives)

    def _infer_types(self, schema: Any, types_by_id: dict[int, frozenset[str]]) -> frozenset[str]:
        if not isinstance(schema, dict):
            return ALL_TYPES
        if id(schema) not in types_by_id:
            types_by_id[id(schema)] = ALL_TYPES
            declared = schema.get("type", ALL_TYPES)
            types = frozenset([declared] if isinstance(declared, str) else declared)
            if "number" in types:
                types |= {"integer"}
            for part in self._list_conjuncts(schema):
                types &= self._infer_types(part, types_by_id)
            for keyword in ("anyOf", "oneOf"):
                if keyword in schema:
                    types &= frozenset().union(*(self._infer_types(part, types_by_id) for part in schema[keyword]))
            types_by_id[id(schema)] = types
        return types_by_id[id(schema)]

    def _list_conjuncts(self, schema: Schema) -> list[Any]:
        return [*schema.get("allOf", ()), *([self._resolve_reference(schema["$ref"])] if "$ref" in schema else [])]

    def _resolve_reference(self, reference: str) -> Any:
        if reference != "#" and not reference.startswith("#/"):
            return None
        target = self._root
        for segment in unquote(reference).split("/")[1:]:
            children = {str(index): item for index, item in enumerate(target)} if isinstance(target, list) else target
            target = children.get(segment.replace("~1", "/").replace("~0", "~")) if isinstance(children, dict) else None
        return target


def map_subschemas(schema: Schema, transform: Callable[[Schema], Schema]) -> Schema:
    mapped = dict(schema)
    for key, value in schema.items():
        if key in SUBSCHEMA_MAP_KEYWORDS:
            mapped[key] = {name: transform(as_object_schema(item)) for name, item in value.items()}
        elif key in SUBSCHEMA_LIST_KEYWORDS:
            mapped[key] = [transform(as_object_schema(item)) for item in value]
        elif key in SUBSCHEMA_KEYWORDS and isinstance(value, dict):
            mapped[key] = transform(value)
    return mapped


def as_object_schema(schema: Schema | bool) -> Schema:
    return schema if isinstance(schema, dict) else {} if schema else {"not": {}}


def validate_parameter_name(name: str, shape: Shape, path: Path) -> Iterator[Problem]:
    if name not in shape.properties:
        message = _("“{name}” is not one of the tool's parameters.").format(name=name)
        yield Problem(path, message + format_suggestion(name, shape.properties))


def iter_nested_fields(schema: Any) -> Iterator[tuple[str, Any]]:
    """Yield (name, subschema) for every field that `schema` declares, at any depth."""
    queue = [schema]
    for part in queue:
        if isinstance(part, dict) and isinstance(part.get("properties"), dict):
            yield from part["properties"].items()
        queue += part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()


def _matches_pattern(pattern: str, name: str) -> bool:
    return jsonschema_rs.is_valid({"pattern": pattern}, name)


ANY = Shape({})
