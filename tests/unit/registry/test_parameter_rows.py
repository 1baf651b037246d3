import json

from hypothesis import given
from hypothesis import strategies as st

from registry.views.parameter_rows import ParameterRow, apply_rows, build_rows

property_schemas = st.sampled_from(
    [
        {"type": "string", "pattern": "^a", "description": "Two\nlines", "x-mine": {"b": 1, "a": 2}},
        {"type": "integer", "enum": [1, 12345678901234567891], "maximum": 2**64},
        {"type": ["string", "null"], "enum": ["", None, "a, b"]},
        {"$ref": "#/$defs/line"},
        {"type": "array", "items": {"oneOf": [{"type": "string"}, {"type": "number"}]}},
        True,
    ]
)
schemas = st.dictionaries(st.sampled_from(["b", "a", "10", "2"]), property_schemas, min_size=1).map(
    lambda properties: {
        "type": "object",
        "$defs": {"line": {}},
        "properties": properties,
        "required": list(properties)[::-2],
    }
)


@given(schemas)
def test_editing_one_description_changes_nothing_else(schema):
    first, *others = build_rows(schema)
    expected = json.loads(json.dumps(schema))
    original = expected["properties"][first.name]
    expected["properties"][first.name] = (original if isinstance(original, dict) else {}) | {"description": "New."}
    assert json.dumps(apply_rows(schema, [first._replace(description="New."), *others])) == json.dumps(expected)


def test_rows_can_be_renamed_retyped_added_and_removed():
    schema = {
        "type": "object",
        "properties": {"a": {"type": "string", "title": "A"}, "gone": {}},
        "required": ["a", "gone"],
    }
    rows = [
        ParameterRow("a", "count", "integer", True, "", ["1", "2"]),
        ParameterRow("", "new", "string", False, "Hi.", []),
    ]
    assert apply_rows(schema, rows) == {
        "type": "object",
        "properties": {
            "count": {"type": "integer", "title": "A", "enum": [1, 2]},
            "new": {"type": "string", "description": "Hi."},
        },
        "required": ["count"],
    }


def test_adding_enum_value_keeps_other_values_and_type():
    properties = {"a": {"type": ["integer", "null"], "enum": [1, None]}, "b": {"type": "string", "enum": ["x  y", ""]}}
    rows = [row._replace(allowed=[*row.allowed, "3"]) for row in build_rows({"properties": properties})]
    edited = apply_rows({"properties": properties}, rows)["properties"]
    assert (edited["a"]["enum"], edited["b"]["enum"]) == ([1, None, 3], ["x  y", "3", ""])
