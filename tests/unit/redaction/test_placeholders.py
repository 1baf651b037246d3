import pytest

from toolhub.common.placeholders import contains_mask, find_tokens
from toolhub.redaction.tokens import TokenValue, derive_token


def test_find_tokens_returns_each_token_once_and_omits_credentials():
    email, credential = (derive_token([1], label, TokenValue("policy", "value")) for label in ("EMAIL", "CREDENTIAL"))
    assert find_tokens({"to": [email], "body": f"Ask {email}, {credential} or [EMAIL]."}) == [email]


@pytest.mark.parametrize(
    ("value", "expected"),
    [("To [EMAIL].", True), ({"a": ["[US_SSN]"]}, True), ("[CREDENTIAL]", False), ("[secret]", False), ([1], False)],
)
def test_contains_mask_ignores_credentials_secrets_and_arrays(value, expected):
    assert contains_mask(value) == expected
