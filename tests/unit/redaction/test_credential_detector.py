"""The secrets are fake, and assembled at run time so that secret scanners ignore this file."""

import base64
import json
import random

import pytest

from toolhub.redaction.detection.redactor import Redactor

FAKE = "Fake0" * 8
JWT = ".".join(("eyJ" + "hbGciOiJub25lIn0", "eyJ" + "zdWIiOiJmYWtlIn0", FAKE))
KEY_HEADER = "-----BEGIN RSA " + "PRIVATE KEY-----"
PRIVATE_KEY = f"{KEY_HEADER}\n{FAKE}\n{FAKE}\n{KEY_HEADER.replace('BEGIN', 'END')}"
ACCESS_KEY_ID = "AKIA" + "FAKE" * 4


def mask_value(value):
    return Redactor(["credential"]).redact_value(value, lambda *_: "[CREDENTIAL]")


def wrap_value(value):
    return [value, [value], {"body": json.dumps(value)}, [json.dumps({"body": json.dumps(value)})]]


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        *(("before\n{} after", prefix + FAKE) for prefix in ("ghp_", "sk_live_", "sk-", "sk-ant-", "xoxb-1", "glpat-")),
        ("key {}.", ACCESS_KEY_ID),
        ("密钥是{}。", "ghp_" + FAKE),
        ("{}", "gh\u200bp_" + FAKE),
        ("session {} expired", JWT),
        ("a\n{}\nb", PRIVATE_KEY),
        ("{}", PRIVATE_KEY.replace("\n", "\\n")),
        ("{} (truncated)", f"{KEY_HEADER}\n{FAKE}"),
        ("postgres://app:{}@db.example.com/shop", "fa%40ke@1"),
        ("redis://:{}@localhost", "secret"),
        ("curl -H 'Authorization: Bearer {}' x", "fake-123"),
        ("Authorization: Basic {}", "ZmFrZTpmYWtl"),
        ("https://example.com/?access_token={}&page=2", "fake"),
        ("DB_PASSWORD={}\nDEBUG=1", "fakesecret"),
        ("Server=db;Password={};", "Fake!pass"),
        ("password: {}", "fake1234"),
        ('client_secret = "{}"', "fake value"),
        ("os.environ['API_KEY'] = '{}'", "fake"),
        ('HTTP 400: {{"refresh_token": "{}", "expi', "fake"),
    ],
)
def test_credential_in_text_is_masked(template, secret):
    expected = wrap_value(template.format("[CREDENTIAL]"))
    actual = [mask_value(value) for value in wrap_value(template.format(secret))]
    assert actual == expected
    assert mask_value(expected) is expected


@pytest.mark.parametrize("key", ["access_token", "refreshToken", "X-API-Key", "db.password", "SecretAccessKey"])
@pytest.mark.parametrize("secret", ["secret", "correct horse battery staple", "12345", "null-1", '{"a"'])
def test_value_of_credential_key_is_masked(key, secret):
    assert [mask_value(value) for value in wrap_value({key: secret})] == wrap_value({key: "[CREDENTIAL]"})


def test_authorization_header_keeps_its_scheme():
    assert mask_value({"Authorization": ["Bearer fake"]}) == {"Authorization": ["Bearer [CREDENTIAL]"]}


def test_escaped_key_in_nested_json_is_recognized():
    assert mask_value([r'{"p\u0061ssword": "fake"}']) == [r'{"p\u0061ssword": "[CREDENTIAL]"}']


@pytest.mark.parametrize(
    "value",
    [
        *({key: JWT} for key in ("next_page_token", "pageToken", "sync_token", "cursor", "NextToken")),
        {"cursor": {"token": JWT}},
        {"next": f"https://example.com/items?page_token={JWT}"},
        {"token": FAKE, "key": FAKE, "id": FAKE, "sha": "ab12" * 10, "valid_token": "abc", "idempotency_key": FAKE},
        {"max_tokens": 100, "access_token": None, "password": "", "has_password": "sometimes", "api_key": ["read"]},
        {"properties": {"password": {"type": "string", "description": "The password: at least 8 characters"}}},
        {"password": "This field is required.", "api_key": "${API_KEY}", "client_secret": "********"},
        {"password": "[secret]", "api_key": "[CREDENTIAL_k3x9abcd12]", "authorization": "approved"},
        "password = get_password()\nconnect(password=password, api_key=settings.API_KEY, passwd=pw)",
        'def login(password: str, api_key: str | None = None): input("Password: ") or print("x")',
        'url = "?password=" + value + "&x"; ID_TOKEN = "id_token"; if password == "x": pass',
        "Authorization: Bearer <token>, or use Bearer authentication",
        f'if text.startswith("{KEY_HEADER}"): pass',
        f"https://example.com/f?X-Amz-Credential={ACCESS_KEY_ID}%2F2024&X-Amz-Security-Token={FAKE}&sig={FAKE}",
        "https://example.com:8443/users/ada@example.com ssh://git@example.com:22/a task-" + FAKE,
        pytest.param(base64.b64encode(random.Random(1).randbytes(200_000)).decode(), id="base64"),
    ],
)
def test_other_values_are_returned_unchanged(value):
    for wrapped in wrap_value(value):
        assert mask_value(wrapped) == wrapped
        assert mask_value(wrapped) is wrapped
