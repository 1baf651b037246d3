import json

from hypothesis import given
from hypothesis import strategies as st

from toolhub.execution.pipeline.steps.rendering import MAX_CONTENT_CHARACTERS, render_content
from toolhub.execution.pipeline.steps.rule_lookups import escape_nul, restore_nul


@given(st.integers(1, 3000), st.integers(0, 3000), st.booleans())
def test_truncated_content_fits_limit_as_valid_json(count, length, as_object):
    rows = ["x" * length] * count
    data = {str(number): row for number, row in enumerate(rows)} if as_object else rows
    content = render_content(data, None, binary=False).text
    assert len(content) <= MAX_CONTENT_CHARACTERS
    assert json.loads(content.split("\n")[0]) == data or "in all, first" in content


@given(st.lists(st.lists(st.sampled_from(["\0", "\\", "u0000", "a"]), max_size=6).map("".join)))
def test_nul_substitution_round_trips(texts):
    substituted = escape_nul(texts)
    assert substituted == [text.replace("\0", "\ufdd0") for text in texts]
    assert restore_nul(substituted) == texts
