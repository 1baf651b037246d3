"""Sends one authenticated attempt to a source, over any protocol."""

import copy
import time
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

from toolhub.upstreams.base import SourceRequest
from toolhub.upstreams.endpoint import Endpoint
from toolhub.upstreams.http.oauth import encode_basic_credentials
from toolhub.upstreams.http.service_tokens import TokenStore
from toolhub.upstreams.http.transport import Transport
from toolhub.upstreams.kinds import AnySourceKind
from toolhub.upstreams.outcomes import CredentialsRejected, UpstreamResponse
from toolhub.upstreams.secrets.cache import SECRET_CACHE

if TYPE_CHECKING:
    from toolhub.upstreams.mcp.pool import McpPool
    from toolhub.upstreams.mcp.sessions import SessionBackends


class CredentialProvider(Protocol):
    """Supplies the bearer token of an attempt in place of `Endpoint.auth`, such as a subject's own token."""

    async def get_token(self, timeout_s: float) -> str:
        """Any exception propagates to the caller of `send_attempt`, and no request is sent."""

    async def invalidate_token(self, token: str) -> None:
        """Called when the upstream has rejected `token`."""


class UpstreamClients:
    def __init__(self, backends: SessionBackends | None = None) -> None:
        """`backends` is required for MCP requests that have `session` options."""
        self.http = Transport()
        # Imported lazily: the MCP library takes a second to load, which would slow commands that make no calls.
        self.mcp: McpPool = import_module("toolhub.upstreams.mcp.pool").McpPool(self.http, backends)
        self._tokens = TokenStore(self.http)
        self._clients: dict[object, Any] = {}

    def get_client[Client](self, factory: Callable[[], Client]) -> Client:
        """Return the process's one result of `factory`. Its `close` coroutine, if it has one, runs at shutdown."""
        if factory not in self._clients:
            self._clients[factory] = factory()
        return cast(Client, self._clients[factory])

    async def send_attempt(
        self,
        kind: AnySourceKind,
        endpoint: Endpoint,
        request: SourceRequest,
        *,
        write: bool,
        timeout_s: float,
        provider: CredentialProvider | None = None,
    ) -> tuple[UpstreamResponse, list[str]]:
        """Return the response and the credentials generated for it, which the caller must scrub from anything it
        stores.
        """
        assert endpoint.unresolved or not endpoint.references, "endpoint.references must be resolved first"
        auth, scheme, credential, started_at = endpoint.auth, "Bearer", "", time.monotonic()
        try:
            if provider:
                credential = await provider.get_token(timeout_s / 2)
            elif auth and auth.type == "basic":
                scheme, credential = "Basic", encode_basic_credentials(auth.username or "", auth.password or "")
            elif auth and auth.type == "oauth2":
                credential = await self._tokens.get_token(endpoint, timeout_s=timeout_s / 2)
            if credential:
                request = copy.replace(request, headers={**request.headers, "authorization": f"{scheme} {credential}"})
                timeout_s -= time.monotonic() - started_at
            response = await kind.send_request(self, endpoint, request, write=write, timeout_s=timeout_s)
        except CredentialsRejected:
            await self._invalidate_credential(endpoint, provider, credential)
            raise
        if response.verdict == "unauthorized":
            await self._invalidate_credential(endpoint, provider, credential)
        return response, [credential, *response.secrets] if credential else [*response.secrets]

    async def close(self) -> None:
        for client in self._clients.values():
            if hasattr(client, "close"):
                await client.close()
        await self._tokens.close()
        await self.mcp.close()
        await self.http.close()

    async def _invalidate_credential(
        self, endpoint: Endpoint, provider: CredentialProvider | None, credential: str
    ) -> None:
        SECRET_CACHE.invalidate_values(endpoint.referenced_values)
        if credential and provider:
            await provider.invalidate_token(credential)
        elif credential:
            self._tokens.invalidate_token(endpoint, credential)
