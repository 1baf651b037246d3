"""Fetches and caches the public signing keys of one identity provider."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import jwt
from yarl import URL

from toolhub.access.identity_providers import get_url_rejection_reason
from toolhub.access.specs import IdentityProviderSpec
from toolhub.upstreams.http.requests import UpstreamRequest
from toolhub.upstreams.http.transport import Transport
from toolhub.upstreams.outcomes import NoResponseError

REFRESH_INTERVAL_S = 300
# The minimum interval between the fetches that tokens trigger, and between retries of a failed refresh.
REFETCH_INTERVAL_S = 5
# How long the keys remain valid while every fetch fails.
MAX_AGE_S = 3600
_TIMEOUT_S = 3
_MAX_KEY_COUNT = 100
_MIN_RSA_BITS = 2048
_RSA_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
_ALGORITHM_BY_CURVE = {"P-256": "ES256", "P-384": "ES384", "P-521": "ES512", "Ed25519": "EdDSA", "Ed448": "EdDSA"}
ALGORITHMS = (*_RSA_ALGORITHMS, *dict.fromkeys(_ALGORITHM_BY_CURVE.values()))

logger = logging.getLogger(__name__)


class SigningKeys:
    def __init__(
        self, provider: IdentityProviderSpec, transport: Transport, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._provider, self._transport, self._clock = provider, transport, clock
        self._entries: list[Any] = []
        self._keys: list[jwt.PyJWK] = []
        self._expires_at = self._refresh_at = self._refetch_at = float("-inf")
        self._lock = asyncio.Lock()
        # Increases when the key set changes.
        self.version = 0
        # Why the last fetch failed, or "" if it succeeded.
        self.error = ""

    @property
    def is_expired(self) -> bool:
        return self._clock() >= self._expires_at

    @property
    def is_refresh_due(self) -> bool:
        return self._clock() >= self._refresh_at and not self._lock.locked()

    def find_keys(self, key_id: str | None, algorithm: str) -> list[jwt.PyJWK]:
        keys = [] if self.is_expired else self._keys
        return [key for key in keys if key.algorithm_name == algorithm and key_id in (None, key.key_id)]

    async def refresh_keys(self) -> None:
        async with self._lock:
            await self._fetch_keys()

    async def refetch_keys(self) -> None:
        """Fetch the keys for a token that none of them verifies, at most once in REFETCH_INTERVAL_S."""
        version = self.version
        async with self._lock:
            if version == self.version and self._clock() >= self._refetch_at:
                is_first_fetch = not self.version
                await self._fetch_keys()
                if self.error or not is_first_fetch:
                    self._refetch_at = self._clock() + REFETCH_INTERVAL_S

    async def _fetch_keys(self) -> None:
        try:
            entries = (await self._fetch_object(self._provider.jwks_url or await self._discover_jwks_url())).get("keys")
            if not isinstance(entries, list) or len(entries) > _MAX_KEY_COUNT:
                raise ValueError(f"The key set must have a `keys` array with at most {_MAX_KEY_COUNT} entries.")
        except (NoResponseError, ValueError) as error:
            if self.error != str(error):
                logger.warning("Cannot fetch the keys of the identity provider %s: %s", self._provider.name, error)
            self.error, self._refresh_at = str(error), self._clock() + REFETCH_INTERVAL_S
            return
        if entries != self._entries or not self.version:
            self._entries, self._keys = entries, [key for entry in entries for key in _parse_key(entry)]
            self.version += 1
        self.error, self._refresh_at, self._expires_at = (
            "",
            self._clock() + REFRESH_INTERVAL_S,
            self._clock() + MAX_AGE_S,
        )

    async def _discover_jwks_url(self) -> str:
        provider = self._provider
        document = await self._fetch_object(f"{provider.issuer.rstrip('/')}/.well-known/openid-configuration")
        if (issuer := document.get("issuer")) != provider.issuer:
            raise ValueError(f"The discovery document has the issuer {issuer!r:.200}, not {provider.issuer!r}.")
        url = str(document.get("jwks_uri"))
        if reason := get_url_rejection_reason(url, allow_private=provider.allow_private_network):
            raise ValueError(f"`jwks_uri` in the discovery document: {reason}")
        return url

    async def _fetch_object(self, url: str) -> dict[str, Any]:
        request = UpstreamRequest("GET", str(URL(url)), {"accept": "application/json"}, None)
        response = await self._transport.send_request(
            request, allow_private=self._provider.allow_private_network, write=False, timeout_s=_TIMEOUT_S
        )
        if response.verdict != "ok" or not isinstance(response.data, dict):
            raise ValueError(
                f"Expected a JSON object with status 200 from {URL(url).path}. The status was {response.status}."
            )
        return response.data


def _parse_key(entry: Any) -> Iterator[jwt.PyJWK]:
    """Yield the JWK `entry` once for each algorithm that it permits, if it is a public key for signatures."""
    # `d` is the private component, with which anyone could sign a token.
    if not isinstance(entry, dict) or entry.get("use", "sig") != "sig" or "d" in entry:
        return
    is_rsa = entry.get("kty") == "RSA"
    for algorithm in _RSA_ALGORITHMS if is_rsa else [_ALGORITHM_BY_CURVE.get(str(entry.get("crv")))]:
        if algorithm and entry.get("alg", algorithm) == algorithm:
            with suppress(jwt.PyJWTError, ValueError, TypeError):
                key = jwt.PyJWK(entry, algorithm)
                if not is_rsa or key.key.key_size >= _MIN_RSA_BITS:
                    yield key
