"""The refresh token grant of a source's service account, run once across all processes."""

import hashlib

import msgspec
from django.utils.translation import gettext as _

from toolhub.common.errors import Unavailable
from toolhub.credentials.store import CredentialKey, CredentialStore, Tokens, lock_credential
from toolhub.upstreams.endpoint import Auth, Endpoint
from toolhub.upstreams.http.oauth import request_token
from toolhub.upstreams.http.service_tokens import AccessToken
from toolhub.upstreams.http.transport import Transport
from toolhub.upstreams.outcomes import NoResponseError

_TOKEN_TIMEOUT_S = 20


async def refresh_access_token(transport: Transport, endpoint: Endpoint, stale_token: str) -> AccessToken:
    """Return an access token other than `stale_token`, which is due for renewal or was rejected."""
    auth = endpoint.auth
    assert auth is not None
    # A new `auth.refresh_token` supersedes the stored one. The digest is unkeyed, so that it survives key rotation.
    destination = hashlib.sha256(msgspec.json.encode([auth.token_url, auth.client_id, auth.refresh_token])).hexdigest()
    key = CredentialKey(endpoint.source, destination)
    try:
        async with lock_credential(key) as store:
            return await _load_or_refresh(store, key, transport, endpoint, stale_token)
    except Unavailable as error:
        raise NoResponseError(_("No access token could be had. {why}").format(why=error), sent=False) from None


async def _load_or_refresh(
    store: CredentialStore, key: CredentialKey, transport: Transport, endpoint: Endpoint, stale_token: str
) -> AccessToken:
    auth, stored = endpoint.auth, await store.load_credential(key)
    assert auth is not None
    tokens = stored.tokens if stored else Tokens("")
    client = Auth(type=auth.type, scope=auth.scope, audience=auth.audience, resource=auth.resource)
    if tokens.client == client and tokens.access_token != stale_token and not tokens.needs_renewal:
        return AccessToken(tokens.access_token, tokens.renew_at or 0.0)
    grant = {
        "grant_type": "refresh_token",
        "refresh_token": tokens.refresh_token or auth.refresh_token,
        "scope": auth.scope,
        "audience": auth.audience,
    }
    response = await request_token(
        transport, auth, grant, allow_private=endpoint.allow_private_network, timeout_s=_TOKEN_TIMEOUT_S
    )
    token, refresh_token = AccessToken.from_response(response), response.refresh_token or tokens.refresh_token
    # The configured token may come from a file or from Vault, whose values are never stored.
    rotated_token = None if refresh_token == auth.refresh_token else refresh_token
    await store.save_credential(key, Tokens(token.value, rotated_token, token.renew_at, client=client))
    return token
