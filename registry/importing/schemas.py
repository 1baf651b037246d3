"""Converts OpenAPI and similar schema dialects into JSON Schema 2020-12 for requests."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from registry.importing.keywords import parse_value_keywords
from registry.importing.naming import sanitize_identifier
from registry.importing.references import DocumentNode, ReferenceResolver
from toolhub.common.shapes import (
    SUBSCHEMA_KEYWORDS,
    SUBSCHEMA_LIST_KEYWORDS,
    SUBSCHEMA_MAP_KEYWORDS,
    Schema,
    map_subschemas,
)

DEFINITIONS = "#/$defs/"
_ANNOTATIONS = frozenset({"title", "description", "default", "examples", "deprecated"})
_SMALL_BYTES = 300
_MAX_INLINE_DEPTH = 12


class SchemaConverter:
    """Converts each referenced schema once. `build_standalone_schema` then bundles the ones that a tool uses."""

    def __init__(self, resolver: ReferenceResolver) -> None:
        self._resolver = resolver
        self._names: dict[str, str] = {}
        self._addresses: dict[str, str] = {}
        self._definitions: dict[str, Schema] = {}
        self._converting: set[str] = set()

    def convert_schema(self, node: DocumentNode, name: str = "") -> Schema:
        if isinstance(node.value, bool):
            return {} if node.value else {"not": {}}
        schema = parse_value_keywords(node) | self._convert_subschemas(node)
        if reference := node.get_text("$ref"):
            schema["$ref"] = DEFINITIONS + self._get_definition_name(
                self._resolver.resolve_address(reference, node.file)
            )
        if "oneOf" in schema and "anyOf" not in schema and node.get("discriminator").value:
            # The branches often overlap, because only the discriminator distinguishes them.
            schema["anyOf"] = [
                self._apply_discriminator(branch, node.get("discriminator")) for branch in schema.pop("oneOf")
            ]
        schema = self._merge_all_of(schema, name)
        return _make_nullable(schema) if node.get_flag("nullable") or node.get_flag("x-nullable") else schema

    def resolve_reference(self, schema: Schema) -> Schema:
        """Return `schema` with its top-level `$ref` replaced by the referenced definition."""
        visited = set(self._converting)
        while "$ref" in schema and (name := schema["$ref"].removeprefix(DEFINITIONS)) not in visited:
            visited.add(name)
            schema = _intersect_schemas(
                self._get_definition(name), {key: value for key, value in schema.items() if key != "$ref"}
            )
        return schema

    def add_subtype_properties(self, node: DocumentNode, schema: Schema) -> Schema:
        """A type with a discriminator but no subtype list represents any subtype, so it accepts their properties."""
        node = self._resolver.resolve_node(node)
        discriminator = node.get("discriminator") if isinstance(node.value, dict) else None
        if (
            not (discriminator and discriminator.value)
            or "properties" not in schema
            or schema.keys() & set(SUBSCHEMA_LIST_KEYWORDS)
        ):
            return schema
        subtype_properties: dict[str, list[Schema]] = {}
        for target in (
            discriminator.get("mapping").as_mapping().values() if isinstance(discriminator.value, dict) else ()
        ):
            reference = str(target) if {"/", "#"} & set(str(target)) else f"#/components/schemas/{target}"
            subtype = self.resolve_reference(self.convert_schema(DocumentNode({"$ref": reference}, node.file)))
            for name, subschema in subtype.get("properties", {}).items():
                subtype_properties[name] = [
                    *(other for other in subtype_properties.get(name, ()) if other != subschema),
                    subschema,
                ]
        fields = {
            name: variants[0] if len(variants) == 1 else {"anyOf": variants}
            for name, variants in subtype_properties.items()
        }
        base_properties = schema["properties"]
        return schema | {"properties": base_properties | fields | base_properties, "additionalProperties": True}

    def build_standalone_schema(self, root: Schema) -> Schema:
        """Inline each definition that is small or used once, and put the others under `$defs`."""
        use_counts: Counter[str] = Counter()
        pending = [root]
        while pending:
            for name in _iter_references(pending.pop()):
                use_counts[name] += 1
                pending += [self._get_definition(name)] * (use_counts[name] == 1)
        shared_definitions: dict[str, Schema] = {}

        def inline_definitions(schema: Schema, depth: int) -> Schema:
            schema = map_subschemas(schema, lambda child: inline_definitions(child, depth + 1))
            name = schema.get("$ref", "").removeprefix(DEFINITIONS)
            if name and (self._is_small(name) or (use_counts[name] == 1 and depth < _MAX_INLINE_DEPTH)):
                del schema["$ref"]
                return _intersect_schemas(inline_definitions(self._get_definition(name), depth + 1), schema)
            if name and name not in shared_definitions:
                shared_definitions[name] = {}
                pending.append({"$ref": name})
            return schema

        inlined_root = inline_definitions(root, 0)
        while pending:
            name = pending.pop()["$ref"]
            shared_definitions[name] = inline_definitions(self._get_definition(name), 1)
        return inlined_root | {"$defs": shared_definitions} if shared_definitions else inlined_root

    def _apply_discriminator(self, branch: Schema, discriminator: DocumentNode) -> Schema:
        """Apply only an explicit mapping. Documents without one rarely follow the implicit mapping."""
        if not isinstance(discriminator.value, dict) or not (name := discriminator.get_text("propertyName")):
            return branch
        address = self._addresses.get(branch.get("$ref", "").removeprefix(DEFINITIONS), "")
        mapping = discriminator.get("mapping").as_mapping()
        values = [value for value, target in mapping.items() if address.endswith("/" + str(target).rpartition("/")[2])]
        return branch | {"properties": {name: {"enum": values}}, "required": [name]} if values else branch

    def _is_small(self, name: str) -> bool:
        schema = self._get_definition(name)
        return len(msgspec.json.encode(schema)) <= _SMALL_BYTES and not any(_iter_references(schema))

    def _get_definition_name(self, address: str) -> str:
        if address not in self._names:
            name = sanitize_identifier(address.rpartition("/")[2])[:60] or "schema"
            while name in self._addresses:
                name += "_"
            self._names[address], self._addresses[name] = name, address
        return self._names[address]

    def _get_definition(self, name: str) -> Schema:
        if name not in self._definitions:
            self._converting.add(name)
            try:
                self._definitions[name] = self.convert_schema(
                    self._resolver.lookup_address(self._addresses[name]), name
                )
            finally:
                self._converting.discard(name)
        return self._definitions[name]

    def _convert_subschemas(self, node: DocumentNode) -> Schema:
        schema: Schema = {}
        for keyword in (*SUBSCHEMA_KEYWORDS, *SUBSCHEMA_LIST_KEYWORDS, *SUBSCHEMA_MAP_KEYWORDS):
            child = node.get(keyword)
            if child.value is None:
                continue
            if keyword in SUBSCHEMA_MAP_KEYWORDS:
                schema[keyword] = {
                    name: self.convert_schema(item)
                    for name, item in child.get_children().items()
                    if not self._is_read_only(item)
                }
            elif keyword in SUBSCHEMA_LIST_KEYWORDS or isinstance(child.value, list):
                branches = [
                    _NULL if item.value == {"nullable": True} else self.convert_schema(item)
                    for item in child.get_elements()
                ]
                schema |= {"prefixItems" if keyword == "items" else keyword: branches} if branches else {}
            else:
                is_boolean = keyword == "additionalProperties" and isinstance(child.value, bool)
                schema[keyword] = child.value if is_boolean else self.convert_schema(child)
        if required := self._get_required_names(node):
            schema["required"] = required
        return schema

    def _get_required_names(self, node: DocumentNode) -> list[str]:
        properties = node.get("properties").get_children()
        declared_names = node.get("required").value
        names = (
            [str(name) for name in declared_names if isinstance(name, str | int)]
            if isinstance(declared_names, list)
            else []
        )
        # Older drafts, and many hand-written documents, mark the property itself.
        names += [
            name for name, item in properties.items() if isinstance(item.value, dict) and item.get_flag("required")
        ]
        read_only = self._find_read_only_names(node, set()) if names else set()
        return [name for name in dict.fromkeys(names) if name not in read_only]

    def _find_read_only_names(self, node: DocumentNode, visited: set[int]) -> set[str]:
        node = self._resolver.resolve_node(node)
        if id(node.value) in visited or isinstance(node.value, bool):
            return set()
        visited.add(id(node.value))
        direct_names = {
            name for name, item in node.get("properties").get_children().items() if self._is_read_only(item)
        }
        return direct_names.union(
            *(self._find_read_only_names(part, visited) for part in node.get("allOf").get_elements())
        )

    def _is_read_only(self, node: DocumentNode) -> bool:
        if not isinstance(node.value, dict):
            return False
        parts = [self._resolver.resolve_node(part) for part in (node, *node.get("allOf").get_elements())]
        return any(isinstance(part.value, dict) and part.get_flag("readOnly") for part in (node, *parts))

    def _merge_all_of(self, schema: Schema, name: str) -> Schema:
        """Merge `allOf` into one object, which is easier for models to read and can be flattened into arguments."""
        if "allOf" not in schema:
            return schema
        sibling_keywords = {key: value for key, value in schema.items() if key != "allOf"}
        parts = [self._strip_subtype_list(name, part) for part in schema["allOf"]]
        if len(parts) == 1 and sibling_keywords.keys() <= _ANNOTATIONS | {"type"}:
            return _intersect_schemas(parts[0], sibling_keywords)
        merged = sibling_keywords
        for part in parts:
            merged = _intersect_schemas(self.resolve_reference(part), merged)
        return merged

    def _strip_subtype_list(self, name: str, part: Schema) -> Schema:
        """Return `part` without the subtype list that includes `name`, which would create a reference cycle."""
        parent = self.resolve_reference(part) if name else {}
        for keyword in ("anyOf", "oneOf"):
            if any(branch.get("$ref") == DEFINITIONS + name for branch in parent.get(keyword, ())):
                return {key: value for key, value in parent.items() if key != keyword}
        return part


_NULL: Schema = {"type": "null"}


def _make_nullable(schema: Schema) -> Schema:
    if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "const", "not"}:
        annotations = {key: value for key, value in schema.items() if key in _ANNOTATIONS}
        return annotations | {
            "anyOf": [{key: value for key, value in schema.items() if key not in _ANNOTATIONS}, _NULL]
        }
    if "type" in schema:
        types = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        schema = schema | {"type": list(dict.fromkeys([*types, "null"]))}
    return schema | {"enum": [*schema["enum"], None]} if None not in schema.get("enum", [None]) else schema


def _intersect_schemas(base: Schema, other: Schema) -> Schema:
    """Return a schema that requires both `base` and `other`. The annotations of `other` take precedence."""
    result = dict(base)
    for key, value in other.items():
        if key not in result or key in _ANNOTATIONS or result[key] == value:
            result[key] = value
        elif key in ("required", "allOf"):
            result[key] = [*result[key], *(item for item in value if item not in result[key])]
        elif key == "properties":
            result[key] = result[key] | {
                name: _intersect_schemas(result[key].get(name, {}), item) for name, item in value.items()
            }
        else:
            result["allOf"] = [*result.get("allOf", ()), {key: value}]
    return result


def _iter_references(schema: Schema) -> Iterator[str]:
    pending = [schema]
    while pending:
        current = pending.pop()
        if "$ref" in current:
            yield current["$ref"].removeprefix(DEFINITIONS)
        for key, value in current.items():
            children: Any = (
                value.values()
                if key in SUBSCHEMA_MAP_KEYWORDS
                else value
                if key in SUBSCHEMA_LIST_KEYWORDS
                else [value] * (key in SUBSCHEMA_KEYWORDS)
            )
            pending += [child for child in children if isinstance(child, dict)]
