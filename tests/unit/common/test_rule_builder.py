import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolhub.common.errors import ToolhubError
from toolhub.common.rules.builder import build_rule
from toolhub.common.rules.engine import compile_rule
from toolhub.common.shapes import Shape

SHAPE = Shape({"properties": {"name": {"type": "string"}, "in": {"type": "integer"}, "amount": {"type": "number"}}})
TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1)


def evaluate_rule(rule, **arguments):
    return compile_rule(rule).evaluate_condition({"args": arguments, "subject": {"id": "7"}})


@given(TEXT, TEXT)
def test_build_rule_escapes_any_text(allowed, other):
    rule = build_rule(SHAPE, "name", "equals", [allowed])
    assert (evaluate_rule(rule, name=allowed), evaluate_rule(rule, name=other)) == (True, other == allowed)


@pytest.mark.parametrize(
    ("parameter", "test", "values", "matching", "non_matching"),
    [
        ("in", "own", [""], 7, 8),
        ("in", "one_of", ["1", "2"], 2, 3),
        ("amount", "range", ["1", "2.5"], 2.5, 2.6),
        ("amount", "range", ["", "5"], -1.0, 6.0),
        ("name", "pattern", [r"A-\d+|B"], "A-12", "xA-12"),
    ],
)
def test_built_rule_accepts_only_matching_values(parameter, test, values, matching, non_matching):
    rule = build_rule(SHAPE, parameter, test, values)
    assert (evaluate_rule(rule, **{parameter: matching}), evaluate_rule(rule, **{parameter: non_matching})) == (
        True,
        False,
    )


def test_build_rule_rejects_ambiguous_number():
    with pytest.raises(ToolhubError, match="plain number"):
        build_rule(SHAPE, "amount", "equals", ["1,500"])
