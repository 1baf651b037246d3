import pytest
from hypothesis import given
from hypothesis import strategies as st

from audit.records import Decision, Payload
from registry.credential_attributes import find_credential_attributes, is_credential_name
from tests.integration.execution.test_subject_isolation import SUBJECT_AUTH
from toolhub.common.scrubbing import MASK
from toolhub.execution.domain.subject_credentials import decrypt_attributes, mask_attributes, mask_payload_credentials


@pytest.mark.parametrize(
    "name", ["token", "accessToken", "APIKey", "x-api-key", "github_pat", "password", "token_2", "session_id", "JWT"]
)
def test_is_credential_name_accepts_credentials(name):
    assert is_credential_name(name)


@pytest.mark.parametrize(
    "name", ["tenant", "author", "secretary", "passport", "token_type", "auth_level", "project_key", "design", "path"]
)
def test_is_credential_name_rejects_other_attributes(name):
    assert not is_credential_name(name)


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (SUBJECT_AUTH, {"crm"}),
        ({"headers": {"X-Shop-Key": "{subject.a}", "X-Upstream": "Bearer {subject.b}"}}, {"a", "b"}),
        ({"query": {"sig": "{subject.a}", "region": "{subject.b}"}, "env": {"DB_PASSWORD": "{subject.c}"}}, {"a", "c"}),
        ({"http": {"path": "/{subject.a}?api_key={subject.b}", "headers": {"Cookie": "s={subject.c}"}}}, {"b", "c"}),
        ({"headers": {"X-Auth-User": "{subject.a}", "Idempotency-Key": "{subject.b}", "X-Key": "{subject.id}"}}, set()),
    ],
)
def test_find_credential_attributes(definition, expected):
    assert find_credential_attributes(definition) == expected


def test_mask_attributes_masks_nested_fields_and_keeps_counters():
    attributes = {"max_tokens": 500, "has_token": True, "crm": {"region": "eu", "refresh_token": "Bearer r-1"}}
    masked, secrets = mask_attributes(attributes, ())
    assert masked == attributes | {"crm": {"region": "eu", "refresh_token": MASK}}
    assert set(secrets) == {"Bearer r-1", "r-1"}


@given(st.text("ABCXYZ0123456789+/=.", min_size=12, max_size=60))
def test_protect_payload_removes_plaintext_and_is_reversible(token):
    attributes = {"crm": token, "copy": f"x {token}", "tenant": "acme"}
    payload = Payload(
        subject_attributes=attributes,
        arguments={"a": token},
        data={token: [token]},
        content=token,
        decisions=[Decision("refused", "check", detail=token)],
    )
    mask_payload_credentials(payload, {"crm"})
    assert token not in repr(payload)
    assert (decrypt_attributes(payload), payload.subject_attributes["tenant"]) == (attributes, "acme")
