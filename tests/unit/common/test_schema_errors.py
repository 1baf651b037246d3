import pytest

from toolhub.common.schemas import Validator


@pytest.mark.parametrize(
    ("schema", "value", "message"),
    [
        ({"pattern": "(?=.*A)"}, "a", "must match the pattern (?=.*A)."),
        ({"pattern": r"^(?=a)(a+)+\1$"}, "a" * 40 + "!", "is too long to be checked against its pattern."),
        ({"oneOf": [{"minimum": 0}, {"maximum": 9}]}, 5, "does not satisfy the schema's “oneOf”."),
        (
            {"$id": "https://a.example/b", "anyOf": [{"type": "string"}, {"type": "null"}]},
            5,
            "must be a string or null.",
        ),
    ],
)
def test_patterns_and_alternatives_are_explained(schema, value, message):
    [problem] = Validator({"properties": {"a/b ~%": schema}}).find_problems({"a/b ~%": value})
    assert problem == (("a/b ~%",), message)
