import json
from urllib.parse import quote

from hypothesis import given
from hypothesis import strategies as st

from toolhub.common.scrubbing import Scrubber


@given(st.text('abXY09 /+="\\é&', min_size=8, max_size=30), st.text("qz-", max_size=5))
def test_scrubber_masks_every_secret_encoding(secret, padding):
    encodings = [secret, quote(secret, safe=""), json.dumps(secret, ensure_ascii=False)[1:-1]]
    scrubbed = Scrubber([secret]).scrub_value(
        {padding + text: [{"deep": padding + text + padding}] for text in encodings}
    )
    for key, [item] in scrubbed.items():
        assert not any(text in key or text in item["deep"] for text in encodings)


def test_short_secret_does_not_mask_other_values():
    public_fields = {"order": "A-123", "amount": 123, "price": "123.00", "123": 1230}
    scrubbed = Scrubber(["123"], ["cvv"]).scrub_value({**public_fields, "note": "cvv 123.", "CVV": 123})
    assert scrubbed == {**public_fields, "note": "cvv [secret].", "CVV": "[secret]"}


@given(
    st.lists(st.sampled_from(["123", "12", "1234", "123.5", "a-123", "é@example.org", "%C3%A9%40example.org", "汉"]))
)
def test_many_secrets_are_masked_like_few(words):
    few = Scrubber(["123", "12"], masks={"é@example.org": "[EMAIL]"})
    many = few.copy_with_secrets(f"unused-{index}" for index in range(100))
    value = {"text": " ".join(words), "items": words, "number": 123}
    assert many.scrub_value(value) == few.scrub_value(value)
