import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolhub.common.canonical_json import encode_canonical_json
from toolhub.execution.pipeline.steps.argument_repair import parse_lenient_json

objects = st.dictionaries(
    st.text(max_size=5),
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.text("ab'\",:{}[] \\True", max_size=12),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("k'\"", max_size=3), inner, max_size=3),
        max_leaves=8,
    ),
    max_size=3,
).filter(lambda value: all(key.isprintable() for key in value))


@given(objects)
def test_repair_preserves_value(value):
    for text in (json.dumps(value), repr(value), f"```json\n{json.dumps(value)[:-1]},}}\n```"):
        assert parse_lenient_json(text, []) == value


@given(objects, st.data())
def test_truncated_json_is_rejected(value, data):
    text = json.dumps(value)
    with pytest.raises(ValueError):
        parse_lenient_json(text[: data.draw(st.integers(1, len(text) - 1))], [])


def test_equal_values_share_canonical_form():
    assert encode_canonical_json({"b": [5.0, 1e22], "a": 0.1}) == encode_canonical_json({"a": 0.1, "b": [5, 10**22]})
    assert len({encode_canonical_json(value) for value in (1, True, "1", 1.5, 2**63, 2**63 + 1)}) == 6
