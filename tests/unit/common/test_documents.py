import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolhub.common.documents import Document, UnreadableDocument, to_yaml
from toolhub.common.errors import Problem

CANONICAL_YAML = "tools:\n  - name: 订单\n    tags: [a, b]\n    cost: 0.5\n"
VALUE = {"tools": [{"name": "订单", "tags": ["a", "b"], "cost": 0.5}]}

strings = st.text(st.characters(codec="utf-8", exclude_characters="\0")) | st.sampled_from(
    ["no", "1e3", "007", "~", "<<", "1:30", "TRUE", "+1", ".5", "1."]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e15, 1e15) | strings,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(strings, inner, max_size=4),
    max_leaves=12,
)


@given(st.dictionaries(strings, values, max_size=4))
def test_yaml_round_trips(value):
    assert json.dumps(Document(to_yaml(value).encode(), "f").value) == json.dumps(value)


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_YAML.encode("utf-8-sig"),
        CANONICAL_YAML.encode("utf-16"),
        CANONICAL_YAML.replace("\n", "\r\n").encode(),
        CANONICAL_YAML.replace("\n", "  \n\n").encode(),
        f"---\n# note\n{CANONICAL_YAML}...\n".encode(),
        f"{CANONICAL_YAML}---\n".encode(),
        json.dumps(VALUE, indent="\t").encode("utf-8-sig"),
        json.dumps(VALUE).replace('"b"]', '"b",]').encode(),
    ],
)
def test_encoding_and_whitespace_variants_parse_identically(content):
    assert Document(content, "f").value == VALUE


def test_yaml_1_1_implicit_types_stay_strings():
    assert Document(b"- [no, on, 1:30, 007, 2027-01-02, 1_000]", "f").value == [
        ["no", "on", "1:30", "007", "2027-01-02", "1_000"]
    ]


def test_explicit_keys_override_merged_keys():
    assert Document(b"a: &base {x: 1, y: 2}\nb: {y: 3, <<: *base}", "f").value["b"] == {"y": 3, "x": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a: 1\nb: 2\na: 3", "f:3: a: is given more than once"),
        (b'{"a": 1,\n "a": 2}', "more than once"),
        (b"a:\n\tb: 1", "f:2: .*spaces, not tabs"),
        (b"require: !has(args.x)", "f:1: .*“!”.*quotes"),
        (b"require: ! args.x", "f:1: .*“!”.*quotes"),
        (b"tools: [*]", "f:1: .*quotes"),
        (b"a: 1\n---\nb: 2", "more than one YAML document"),
        ("a: 1\nb: café".encode("cp1252"), "f:2: .*UTF-8"),
        (b"[" * 100_000, "nest"),
        (b"a: &a [x, x]\n" + b"".join(b"k%d: &a [*a, *a, *a]\n" % n for n in range(40)), "Aliases expand"),
        (b'a: "\\0"', "NUL"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_document_raises_specific_error(content, message):
    with pytest.raises(UnreadableDocument, match=message):
        Document(content, "f")


def test_locate_returns_nearest_known_line():
    document = Document(CANONICAL_YAML.encode(), "f")
    assert document.format_problem(Problem(("tools", 0, "cost"), "is wrong.")) == "f:4: tools[0].cost: is wrong."
    assert document.format_problem(Problem(("tools", 0, "source"), "is required.")).startswith("f:2: ")
