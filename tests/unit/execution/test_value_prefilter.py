from decimal import Decimal

import msgspec
from hypothesis import example, given
from hypothesis import strategies as st

from toolhub.execution.domain.value_matching import find_values_in_texts
from toolhub.execution.domain.value_prefilter import build_prefilter

TEXT = st.text('aAßsSﬁfiİK\u212aé订单0159５,.- "\\\n', max_size=12)


@given(TEXT, TEXT, TEXT, st.integers(0, 2000))
@example("STRAßE", "", "", 0)
@example("x", "1,250.00 ", "", 1250)
@example("x", "５ ", "", 5)
def test_prefilter_accepts_every_document_with_a_mention(word, prefix, suffix, number):
    text = f"{prefix} {word} {suffix}"
    document = msgspec.json.encode({"data": text}).decode()
    for value in find_values_in_texts({word.strip().casefold(), Decimal(number)} - {""}, [text]):
        assert build_prefilter([value])(document)


def test_prefilter_rejects_document_without_a_mention():
    assert not build_prefilter(["a-100", Decimal(1250)])('{"data":"A-101 costs 1,251"}')
