"""Generate seeded example values for a JSON Schema, including characters that need escaping."""

import random
from typing import Any

from rstr.xeger import Xeger

_FORMATS = {
    "date": "2027-01-02",
    "date-time": "2027-01-02T03:04:05Z",
    "time": "03:04:05Z",
    "duration": "P1D",
    "email": "a+b@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/a?b=c&d",
    "uuid": "0190b1c2-7d3e-7f40-8a51-62738495a6b7",
    "byte": "aGk=",
}
_SAMPLE_STRINGS = ("plain", "a b", "x&y=z", "50%", "é订单", "q?#+")
_MAX_DEPTH = 3


class ExampleGenerator:
    def __init__(self, root: dict[str, Any], seed: str) -> None:
        self._root, self._rng = root, random.Random(seed)

    def generate_value(self, schema: Any, depth: int = 0) -> Any:
        """Return a value for `schema`.

        The caller must validate it: overlapping `oneOf` branches can make it invalid.
        """
        if depth > 30:
            return None
        schema = dict(schema) if isinstance(schema, dict) else {}
        if reference := schema.pop("$ref", None):
            return self.generate_value(self._root["$defs"][reference.rpartition("/")[2]] | schema, depth + 1)
        for keyword in ("anyOf", "oneOf", "allOf"):
            if branches := [branch for branch in schema.pop(keyword, ()) if branch != {"type": "null"}]:
                return self.generate_value(_merge_schemas(schema, self._rng.choice(branches)), depth)
        if choices := [value for value in schema.get("enum", [schema.get("const")]) if value is not None]:
            return self._rng.choice(choices)
        types = schema.get("type", "object" if "properties" in schema else "string")
        match types if isinstance(types, str) else next((name for name in types if name != "null"), "null"):
            case "object":
                return self._generate_object(schema, depth)
            case "array":
                count = min(schema.get("maxItems", 2), 1 if schema.get("uniqueItems") else 2)
                return [
                    self.generate_value(schema.get("items"), depth + 1)
                    for _ in range(max(count, schema.get("minItems", 0)))
                ]
            case "integer" | "number":
                low = int(max(schema.get("minimum", 1), schema.get("exclusiveMinimum", -1) + 1, 0))
                return self._rng.randint(
                    min(low, int(schema.get("maximum", low))), int(min(schema.get("maximum", low + 9), low + 9))
                )
            case "boolean":
                return self._rng.random() < 0.5
            case "string":
                return self._generate_string(schema)
        return None

    def _generate_object(self, schema: dict[str, Any], depth: int) -> dict[str, Any]:
        properties, required = schema.get("properties", {}), schema.get("required", [])
        optional = [name for name in properties if depth < _MAX_DEPTH and self._rng.random() < 0.6]
        return {
            name: self.generate_value(properties.get(name), depth + 1) for name in dict.fromkeys([*required, *optional])
        }

    def _generate_string(self, schema: dict[str, Any]) -> str:
        if schema.get("format") in _FORMATS:
            return _FORMATS[schema["format"]]
        if "pattern" in schema:
            return str(Xeger(self._rng).xeger(schema["pattern"]))
        return self._rng.choice(_SAMPLE_STRINGS).ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]


def _merge_schemas(base: dict[str, Any], branch: dict[str, Any]) -> dict[str, Any]:
    combined = base | branch
    if "properties" in base:
        combined["properties"] = base["properties"] | branch.get("properties", {})
        combined["required"] = [*base.get("required", ()), *branch.get("required", ())]
    return combined
