"""Caches the access tokens of service accounts, and renews them before they expire."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import ClassVar, NamedTuple

from toolhub.upstreams.endpoint import Auth, Endpoint
from toolhub.upstreams.http.oauth import (
    TokenResponse,
    build_token_timeout_error,
    compute_renewal_delay_s,
    request_token,
)
from toolhub.upstreams.http.transport import Transport

_DEFAULT_LIFETIME_S = 3600

type _TokenKey = tuple[str, Auth | None]


class AccessToken(NamedTuple):
    value: str = ""
    # A Unix timestamp, because processes share it.
    renew_at: float = 0.0

    @classmethod
    def from_response(cls, response: TokenResponse) -> AccessToken:
        lifetime_s = _DEFAULT_LIFETIME_S if response.expires_in_s is None else response.expires_in_s
        return cls(response.access_token, time.time() + compute_renewal_delay_s(lifetime_s))


class TokenStore:
    # Runs the refresh token grant, which needs the database. Its last argument is the access token to replace.
    refresh_access_token: ClassVar[Callable[[Transport, Endpoint, str], Awaitable[AccessToken]]]

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._tokens: dict[_TokenKey, AccessToken] = {}
        self._renewals: dict[_TokenKey, asyncio.Task[AccessToken]] = {}

    async def get_token(self, endpoint: Endpoint, *, timeout_s: float) -> str:
        key = endpoint.source, endpoint.auth
        token = self._tokens.get(key, AccessToken())
        if time.time() < token.renew_at:
            return token.value
        renewal = self._renewals.get(key)
        if renewal is None or renewal.done():
            renewal = self._renewals[key] = asyncio.create_task(self._renew_token(endpoint, token.value, timeout_s))
            # Marks the exception as retrieved, in case every caller has timed out.
            renewal.add_done_callback(lambda task: task.cancelled() or task.exception())
        # A caller's timeout must not cancel the renewal, which could lose a rotated refresh token.
        await asyncio.wait([renewal], timeout=timeout_s)
        if not renewal.done():
            raise build_token_timeout_error()
        return renewal.result().value

    def invalidate_token(self, endpoint: Endpoint, token: str) -> None:
        key = endpoint.source, endpoint.auth
        if key in self._tokens and self._tokens[key].value == token:
            self._tokens[key] = AccessToken(token)

    async def close(self) -> None:
        await asyncio.gather(*self._renewals.values(), return_exceptions=True)

    async def _renew_token(self, endpoint: Endpoint, stale_token: str, timeout_s: float) -> AccessToken:
        auth = endpoint.auth
        assert auth is not None
        if auth.refresh_token:
            token = await TokenStore.refresh_access_token(self._transport, endpoint, stale_token)
        else:
            grant = {"grant_type": "client_credentials", "scope": auth.scope, "audience": auth.audience}
            response = await request_token(
                self._transport, auth, grant, allow_private=endpoint.allow_private_network, timeout_s=timeout_s
            )
            token = AccessToken.from_response(response)
        self._tokens[endpoint.source, auth] = token
        return token
