import re

from hypothesis import given
from hypothesis import strategies as st

from toolhub.execution.domain.value_matching import find_values_in_texts

LETTERS = "a1-._ \n{订"


def contains_whole_token(word, text):
    indexes = [index for index in range(len(text)) if text.startswith(word, index)]
    return any(
        not re.search(r"[a1][-._]?\Z", text[:index]) and not re.match(r"[-._]?[a1]", text[index + len(word) :])
        for index in indexes
    )


@given(st.text(LETTERS, max_size=20), st.sets(st.text(LETTERS, min_size=1, max_size=4)), st.sampled_from([0, 100]))
def test_mention_matching_is_independent_of_value_count(text, words, extra_count):
    words |= {text[start:end] for end in range(min(len(text), 6) + 1) for start in range(end)}
    candidates = words | {f"other-{number}" for number in range(extra_count)}

    assert find_values_in_texts(candidates, [text.upper()]) == {
        word for word in words if contains_whole_token(word, text)
    }
