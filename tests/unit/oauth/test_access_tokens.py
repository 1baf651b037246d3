import random
import time

from django.test import override_settings

from toolhub.access.specs import AgentSpec, UserSpec
from toolhub.execution.domain.snapshot import AgentEntry, Snapshot, UserEntry
from toolhub.gateway.mcp.authentication import _build_credential
from toolhub.oauth.access_tokens import ACCESS_TOKEN_LIFETIME_S, AccessClaims, sign_access_token, verify_access_token

CLAIMS = AccessClaims("consent", 1, "emma", 2, int(time.time()) + 86_400)


def test_verify_access_token_rejects_expired_token():
    assert verify_access_token(sign_access_token(CLAIMS._replace(expires_at=int(time.time())))) is None


def test_verify_access_token_rejects_other_resource():
    token = sign_access_token(CLAIMS)
    assert verify_access_token(token) == CLAIMS
    with override_settings(TOOLHUB_URL="https://other.example.com"):
        assert verify_access_token(token) is None


def test_verify_access_token_rejects_modified_token():
    token, generator = sign_access_token(CLAIMS), random.Random(1)
    for index, character in enumerate(token):
        replacement = generator.choice([other for other in ("", ".", "A", "0", "é") if other != character])
        assert verify_access_token(token[:index] + replacement + token[index + 1 :]) is None
        assert verify_access_token(token[:index]) is None


def test_token_issued_before_restore_is_rejected():
    agent = AgentEntry(2, AgentSpec.load({"name": "bot", "oauth": {"groups": ["staff"]}}))
    user = UserEntry(1, UserSpec.load({"name": "emma", "groups": ["staff"]}))
    snapshot = Snapshot(agents={"bot": agent}, users={"emma": user}, restored_at=1000)
    for issued_at, is_accepted in ((999, False), (1000, True)):
        claims = CLAIMS._replace(expires_at=issued_at + ACCESS_TOKEN_LIFETIME_S)
        assert (_build_credential(snapshot, claims) is not None) == is_accepted
