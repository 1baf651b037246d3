"""The upstream requests of the authorization code flow, for synchronous code."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

import msgspec
from asgiref.sync import async_to_sync
from django.conf import settings
from django.urls import reverse

from registry.compiled import CompiledSource
from registry.models import Source
from toolhub.common.encryption import compute_keyed_digest, decrypt_value, encrypt_value
from toolhub.credentials.discovery import McpDiscovery
from toolhub.credentials.models import ClientRegistration
from toolhub.credentials.oauth_client import request_tokens
from toolhub.credentials.store import Tokens
from toolhub.upstreams.endpoint import Auth
from toolhub.upstreams.http.transport import Transport


def compile_source(source: Source) -> CompiledSource:
    return CompiledSource(source.definition, source.encrypted_secrets, source.revision)


def build_redirect_uri(source: Source) -> str:
    """Each source has its own, so that one authorization server cannot obtain a code of another (RFC 9700, 4.4)."""
    return settings.TOOLHUB_URL + reverse("connect_callback", args=[source.name])


def discover_client(source: Source) -> Auth | None:
    """Return None if the source configures its endpoints."""
    compiled, redirect_uri = compile_source(source), build_redirect_uri(source)
    # `auth` stays unresolved, because the discovered client is stored.
    auth = compiled.endpoint.auth
    if auth is None or auth.token_url:
        return None
    endpoint = compiled.resolve_references_blocking().endpoint
    client, server = _run_with_transport(lambda transport: McpDiscovery(transport, endpoint).discover_client(auth))
    if client.client_id:
        return client
    # A server that has dropped a client never redirects back, so new connections reuse one for at most a day.
    fingerprint = compute_keyed_digest(
        "client registrations", msgspec.json.encode([client, server, redirect_uri, datetime.now(UTC).date()])
    )
    if registration := ClientRegistration.objects.filter(source=source, fingerprint=fingerprint).first():
        return msgspec.convert(decrypt_value(registration.encrypted_client), Auth)
    registered = _run_with_transport(
        lambda transport: McpDiscovery(transport, endpoint).register_client(client, server, redirect_uri)
    )
    ClientRegistration.objects.update_or_create(
        source=source, defaults={"fingerprint": fingerprint, "encrypted_client": encrypt_value(registered)}
    )
    return registered


def redeem_code(source: Source, client: Auth | None, *, code: str, verifier: str) -> Tokens:
    compiled = compile_source(source)
    grant = {
        "grant_type": "authorization_code",
        "code": code,
        "code_verifier": verifier,
        "redirect_uri": build_redirect_uri(source),
    }
    return _run_with_transport(lambda transport: request_tokens(transport, compiled, grant, Tokens("", client=client)))


def _run_with_transport[T](operation: Callable[[Transport], Awaitable[T]]) -> T:
    async def run_operation() -> T:
        transport = Transport()
        try:
            return await operation(transport)
        finally:
            await transport.close()

    return async_to_sync(run_operation)()
