import asyncio
import random
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from tests.support.scenario import run_in_thread
from tests.support.tokens import SigningKey
from toolhub.access.identity_providers import validate_identity_provider
from toolhub.access.specs import IdentityProviderSpec
from toolhub.common.errors import ToolhubError
from toolhub.gateway import subject_tokens
from toolhub.gateway.signing_keys import MAX_AGE_S, REFETCH_INTERVAL_S, REFRESH_INTERVAL_S, SigningKeys
from toolhub.gateway.subject_tokens import TokenVerifier
from toolhub.upstreams.outcomes import NoResponseError, UpstreamResponse

ISSUER = "https://login.example.com"
SETTINGS = {"name": "company", "issuer": ISSUER, "audience": "toolhub"}
KEY, NEXT_KEY, RSA_KEY = SigningKey("a"), SigningKey("b"), rsa.generate_private_key(65537, 2048)


class InMemoryProvider:
    """Serves as the transport and the clock of `verifier`."""

    def __init__(self, *keys, **settings):
        self.jwks, self.discovery = [key.jwk for key in keys], {"issuer": ISSUER, "jwks_uri": f"{ISSUER}/keys"}
        self.now, self.is_down, self.fetch_count = time.time(), False, 0
        spec = IdentityProviderSpec.parse(SETTINGS | settings)
        self.verifier = TokenVerifier(spec, SigningKeys(spec, self, lambda: self.now), lambda: self.now)

    async def send_request(self, request, *, allow_private, **options):
        assert not allow_private
        await asyncio.sleep(0)
        is_key_request = request.url.endswith("/keys")
        self.fetch_count += is_key_request or self.is_down
        if self.is_down:
            raise NoResponseError("Unreachable.", sent=False)
        return UpstreamResponse("ok", {"keys": list(self.jwks)} if is_key_request else self.discovery, 200)

    def verify_tokens(self, *tokens):
        """Verify `tokens` concurrently, and return the claims or the error of each."""

        async def verify_all():
            coroutines = (self.verifier.verify_token(token.encode()) for token in tokens)
            return await asyncio.gather(*coroutines, return_exceptions=True)

        return run_in_thread(asyncio.run, verify_all())

    def get_statuses(self, *tokens):
        return [item.http_status if isinstance(item, Exception) else 200 for item in self.verify_tokens(*tokens)]


def sign_token(key=KEY, **claims):
    return key.sign_token(**{"iss": ISSUER} | claims)


@pytest.mark.parametrize(
    "key",
    [
        KEY,
        SigningKey("r", RSA_KEY, "RS256"),
        SigningKey("p", RSA_KEY, "PS512"),
        SigningKey("e", ec.generate_private_key(ec.SECP384R1()), "ES384"),
        SigningKey("d", ed25519.Ed25519PrivateKey.generate(), "EdDSA"),
        SigningKey(None),
    ],
    ids=lambda key: f"{key.algorithm}-{key.key_id}",
)
def test_verify_token_maps_claims(key):
    attributes = {"tenant": "tid", "roles": "realm.roles", "team": "https://example.com/team", "absent": "missing"}
    provider = InMemoryProvider(NEXT_KEY, key, subject_claim="uid", attributes=attributes)
    claims = {"uid": 7, "tid": "acme", "realm": {"roles": ["a"]}, "https://example.com/team": "x"}
    [result] = provider.verify_tokens(sign_token(key, aud=["other", "toolhub"], iat=time.time() + 30, **claims))
    assert (result.subject, result.attributes) == ("7", {"tenant": "acme", "roles": ["a"], "team": "x"})


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ({"exp": None}, "no “exp”"),
        ({"iss": None}, "no “iss”"),
        ({"aud": None}, "no “aud”"),
        ({"exp": time.time() - 2}, "expired"),
        ({"exp": float("inf")}, "well-formed"),
        ({"nbf": time.time() + 7200}, "not valid yet"),
        ({"iss": ISSUER[:-1]}, "issuer must be"),
        ({"aud": "tool"}, "audience must include"),
        *(({"sub": value}, "“sub” claim must be") for value in (None, "", "a\0b", "x" * 257, ["u1"], True)),
        ({"tid": "a\0"}, "cannot be stored"),
        ({"padding": "x" * 20_000}, "longer than"),
    ],
)
def test_verify_token_rejects_invalid_claims(claims, message):
    [error] = InMemoryProvider(KEY, attributes={"tenant": "tid"}).verify_tokens(sign_token(**claims))
    assert error.http_status == 401
    assert message in str(error)


def test_verify_token_rejects_symmetric_and_unsigned_tokens():
    provider, claims = InMemoryProvider(KEY), {"iss": ISSUER, "aud": "toolhub", "sub": "u1", "exp": time.time() + 60}
    provider.jwks.append(jwt.get_algorithm_by_name("HS256").to_jwk("s" * 32, as_dict=True))
    assert provider.get_statuses(
        jwt.encode(claims, jwt.PyJWK(provider.jwks[-1]), "HS256"), jwt.encode(claims, None, "none")
    ) == [401, 401]
    assert provider.fetch_count == 0


@pytest.mark.parametrize("fields", [{"use": "enc"}, {"alg": "RS512"}, {"d": "AQAB"}, {"n": "_" * 171}, {"n": 1}])
def test_unusable_key_is_skipped(fields):
    provider, key = InMemoryProvider(KEY), SigningKey("r", RSA_KEY, "RS256")
    provider.jwks += [key.jwk | fields, "text"]
    assert provider.get_statuses(sign_token(key), sign_token()) == [401, 200]
    assert provider.verifier.keys.find_keys("r", "RS256") == []


def test_corrupted_token_is_rejected_without_being_quoted():
    rng, token = random.Random(1), sign_token()
    # The last character also has padding bits.
    indexes = rng.choices(range(len(token) - 1), k=300)
    tokens = [token[:i] + rng.choice([c for c in "aZ0.-{é" if c != token[i]]) + token[i + 1 :] for i in indexes]
    for error in InMemoryProvider(KEY).verify_tokens("", sign_token(SigningKey("a")), *tokens):
        assert isinstance(error, ToolhubError)
        assert error.http_status == 401
        assert "eyJ" not in str(error)


def test_rotation_is_followed_with_bounded_refetch():
    provider, old_token = InMemoryProvider(KEY), sign_token()
    assert provider.get_statuses(*[old_token] * 10) == [200] * 10
    provider.jwks = [NEXT_KEY.jwk]
    assert provider.get_statuses(sign_token(NEXT_KEY)) == [200]
    unknown_tokens = [sign_token(SigningKey(f"k{index}")) for index in range(20)]
    assert set(provider.get_statuses(old_token, *unknown_tokens)) == {401}
    assert provider.fetch_count == 2
    provider.now += REFETCH_INTERVAL_S
    assert provider.get_statuses(unknown_tokens[0]) == provider.get_statuses(unknown_tokens[1]) == [401]
    assert provider.fetch_count == 3


def test_refresh_drops_withdrawn_key():
    provider, token = InMemoryProvider(KEY), sign_token()
    assert provider.get_statuses(token) == [200]
    assert not provider.verifier.keys.is_refresh_due
    provider.jwks, provider.now = [], provider.now + REFRESH_INTERVAL_S
    assert provider.verifier.keys.is_refresh_due
    run_in_thread(asyncio.run, provider.verifier.keys.refresh_keys())
    assert provider.get_statuses(token) == [401]


def test_keys_survive_outage_until_max_age():
    provider, token = InMemoryProvider(KEY), sign_token(exp=time.time() + 2 * MAX_AGE_S)
    assert provider.get_statuses(token) == [200]
    provider.is_down, provider.now = True, provider.now + MAX_AGE_S - 10
    assert provider.get_statuses(sign_token(NEXT_KEY)) == [503]
    assert provider.get_statuses(token, sign_token(sub="u2", exp=provider.now + 60)) == [200, 200]
    provider.now += 10
    assert provider.get_statuses(token) == provider.get_statuses(token) == [503]
    assert provider.fetch_count == 3
    provider.is_down, provider.now = False, provider.now + REFETCH_INTERVAL_S
    assert provider.get_statuses(token) == [200]


def test_cache_skips_signature_check_until_eviction_or_expiry(monkeypatch):
    monkeypatch.setattr(subject_tokens, "MAX_CACHED_TOKENS", 1)
    provider, token = InMemoryProvider(KEY), sign_token()
    [first], [second] = provider.verify_tokens(token), provider.verify_tokens(token)
    assert first is second
    assert provider.verify_tokens(sign_token(sub="u2"), token)[1] is not first
    provider.now += 601
    assert provider.get_statuses(token) == [401]


@pytest.mark.parametrize("fields", [{"issuer": "https://other.example.com"}, {"jwks_uri": "http://example.com/keys"}])
def test_invalid_discovery_document_is_rejected(fields):
    provider = InMemoryProvider(KEY)
    provider.discovery |= fields
    [error] = provider.verify_tokens(sign_token())
    assert (error.http_status, provider.fetch_count) == (503, 0)
    assert next(iter(fields)) in str(error)


@pytest.mark.parametrize(
    ("settings", "expected_paths"),
    [
        ({"issuer": "urn:company", "jwks_url": f"{ISSUER}/keys"}, []),
        ({"issuer": "http://127.0.0.1:1", "allow_private_network": True}, []),
        ({"issuer": "urn:company"}, [("issuer",)]),
        ({"issuer": "http://login.example.com"}, [("issuer",)]),
        ({"jwks_url": "https://127.0.0.1/keys"}, [("jwks_url",)]),
        ({"attributes": {"verified": "a", "id": "b"}}, [("attributes", "id"), ("attributes", "verified")]),
    ],
)
def test_validate_identity_provider_reports_paths(settings, expected_paths):
    problems = validate_identity_provider(IdentityProviderSpec.parse(SETTINGS | settings))
    assert [problem.path for problem in problems] == expected_paths
