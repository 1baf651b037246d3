"""The OAuth client of a source whose subjects have their own credentials."""

import base64
import hashlib
from collections.abc import Mapping

from msgspec.structs import replace
from yarl import URL

from registry.compiled import CompiledSource
from toolhub.credentials.store import Tokens
from toolhub.upstreams.endpoint import Auth
from toolhub.upstreams.http.oauth import request_token
from toolhub.upstreams.http.transport import Transport
from toolhub.upstreams.outcomes import CredentialsRejected
from toolhub.upstreams.secrets.cache import SECRET_CACHE

TOKEN_TIMEOUT_S = 20


async def request_tokens(
    transport: Transport, source: CompiledSource, grant: Mapping[str, str | None], previous: Tokens
) -> Tokens:
    """Use `previous.client` if the endpoints were discovered. A configured secret always comes from `source`."""
    endpoint = (await source.resolve_references(TOKEN_TIMEOUT_S / 4)).endpoint
    configured = endpoint.auth
    assert configured is not None
    client = previous.client or configured
    if configured.client_id:
        client = replace(client, client_secret=configured.client_secret)
    try:
        response = await request_token(
            transport, client, grant, allow_private=source.spec.allow_private_network, timeout_s=TOKEN_TIMEOUT_S
        )
    except CredentialsRejected:
        SECRET_CACHE.invalidate_values(endpoint.referenced_values)
        raise
    return Tokens.from_response(response, previous)


def build_authorization_url(client: Auth, *, redirect_uri: str, state: str, verifier: str) -> str:
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
    query = {
        "response_type": "code",
        "client_id": client.client_id,
        "redirect_uri": redirect_uri,
        "state": state,
        "code_challenge": challenge,
        "code_challenge_method": "S256",
        "scope": client.scope,
        "audience": client.audience,
        "resource": client.resource,
    }
    return str(URL(client.authorization_url or "").update_query({name: text for name, text in query.items() if text}))
