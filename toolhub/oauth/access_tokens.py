"""Signed access tokens, which the call path verifies without a database query."""

import base64
import hmac
import secrets
import time
from functools import lru_cache
from typing import NamedTuple

import msgspec
from django.conf import settings

from toolhub.common.encryption import derive_keys

ACCESS_TOKEN_PREFIX = "thoauth."
ACCESS_TOKEN_LIFETIME_S = 600
SCOPE = "mcp"


class AccessClaims(NamedTuple):
    consent_id: str
    # A restored backup can assign `user_id` again, so the name must match too.
    user_id: int
    user_name: str
    agent_id: int
    expires_at: int


def get_resource_url() -> str:
    return f"{settings.TOOLHUB_URL}/mcp"


def build_challenge(*, has_token: bool) -> str:
    """Return the WWW-Authenticate value of a 401 from the resource (RFC 9728, section 5.1)."""
    challenge = f'Bearer resource_metadata="{settings.TOOLHUB_URL}/.well-known/oauth-protected-resource/mcp"'
    return f'{challenge}, error="invalid_token"' if has_token else challenge


def sign_access_token(claims: AccessClaims) -> str:
    payload = base64.urlsafe_b64encode(msgspec.json.encode(claims)).decode().rstrip("=")
    message = f"{ACCESS_TOKEN_PREFIX}{payload}.{secrets.token_hex(8)}"
    return f"{message}.{_compute_signature(message, get_resource_url())}"


def verify_access_token(token: str) -> AccessClaims | None:
    """Return the claims of `token`, or None if it has expired or was not signed for this resource."""
    try:
        claims = _decode_claims(token, get_resource_url())
    except ValueError:
        return None
    return claims if claims.expires_at > time.time() else None


@lru_cache(maxsize=4096)
def _decode_claims(token: str, resource: str) -> AccessClaims:
    """Raise ValueError for an invalid `token`, so that it is not cached."""
    message, _dot, signature = token.rpartition(".")
    if not hmac.compare_digest(signature.encode(), _compute_signature(message, resource).encode()):
        raise ValueError("The signature of the access token is invalid.")
    return msgspec.json.decode(base64.urlsafe_b64decode(message.split(".")[1] + "=="), type=AccessClaims)


def _compute_signature(message: str, resource: str) -> str:
    # Only the current key is used. After a key rotation, clients obtain new access tokens with their refresh tokens.
    return hmac.digest(derive_keys(f"access tokens for {resource}")[0], message.encode(), "sha256").hex()
