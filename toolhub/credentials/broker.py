"""Supplies a subject's access token for an attempt, and renews it once across all processes."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial

import jwt

from registry.compiled import CompiledSource
from toolhub.credentials.oauth_client import request_tokens
from toolhub.credentials.store import (
    IMPORT_ORIGIN,
    LOCK_TIMEOUT_S,
    CredentialKey,
    CredentialStore,
    StoredCredential,
    Tokens,
    lock_credential,
)
from toolhub.upstreams.http.oauth import InvalidGrant, build_token_timeout_error
from toolhub.upstreams.http.transport import Transport
from toolhub.upstreams.outcomes import CredentialsRejected, NoResponseError

# For each source in each process. A renewal holds a database connection of its own.
_MAX_CONCURRENT_RENEWALS = 4

type Renewal = Callable[[CredentialStore], Awaitable[StoredCredential | None]]


class ConnectionRequired(Exception):
    """The subject has no credential that is valid or can be renewed. No request was sent."""


class CredentialBroker:
    def __init__(self, store: CredentialStore) -> None:
        self.store = store
        self._transport = Transport()
        self._renewals: dict[tuple[CredentialKey, str], asyncio.Task[StoredCredential | None]] = {}
        self._semaphores: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_MAX_CONCURRENT_RENEWALS)
        )

    async def find_credential(
        self, source: CompiledSource, key: CredentialKey, subject_token: str, timeout_s: float
    ) -> StoredCredential:
        """Raise ConnectionRequired if there is none. A `subject_token` that was not exchanged yet is exchanged."""
        credential = await self.store.load_credential(key)
        if subject_token and (credential is None or credential.tokens.subject_token != subject_token):
            exchange = partial(self._exchange_token, source, key, subject_token)
            credential = await self._run_locked(key, subject_token, exchange, timeout_s)
        if credential is None or (credential.tokens.is_expired and not any(_iter_grants(source, credential.tokens))):
            raise ConnectionRequired
        return credential

    async def renew_credential(
        self, source: CompiledSource, key: CredentialKey, stale: StoredCredential, timeout_s: float
    ) -> StoredCredential:
        renewal = partial(self._renew_tokens, source, key, stale)
        if credential := await self._run_locked(key, stale.tokens.access_token, renewal, timeout_s):
            return credential
        raise ConnectionRequired

    async def close(self) -> None:
        await asyncio.gather(*self._renewals.values(), return_exceptions=True)
        await self._transport.close()

    async def _run_locked(
        self, key: CredentialKey, token: str, renewal: Renewal, timeout_s: float
    ) -> StoredCredential | None:
        """Share one task among the calls that renew `token`. It outlives their timeouts, because abandoning the
        request would lose the replacement of a single-use refresh token.
        """

        async def run_renewal() -> StoredCredential | None:
            try:
                async with self._semaphores[key.source], lock_credential(key) as store:
                    return await renewal(store)
            finally:
                del self._renewals[key, token]

        if (task := self._renewals.get((key, token))) is None:
            task = self._renewals[key, token] = asyncio.create_task(run_renewal())
            task.add_done_callback(lambda finished_task: finished_task.cancelled() or finished_task.exception())
        await asyncio.wait([task], timeout=timeout_s)
        if not task.done():
            raise build_token_timeout_error()
        return task.result()

    async def _exchange_token(
        self, source: CompiledSource, key: CredentialKey, subject_token: str, store: CredentialStore
    ) -> StoredCredential | None:
        current = await store.load_credential(key)
        if current and current.tokens.subject_token == subject_token:
            return current
        previous = Tokens("", subject_token=subject_token)
        try:
            tokens = await request_tokens(
                self._transport, source, _build_exchange_grant(source, subject_token), previous
            )
        except InvalidGrant:
            return None
        if current and await store.update_tokens(key, current.connection_id, tokens):
            return current._replace(tokens=tokens)
        return await store.save_credential(key, tokens)

    async def _renew_tokens(
        self, source: CompiledSource, key: CredentialKey, stale: StoredCredential, store: CredentialStore
    ) -> StoredCredential | None:
        current = await store.load_credential(key)
        if current is None or (current != stale and not current.tokens.is_expired):
            return current
        for grant in _iter_grants(source, current.tokens):
            try:
                tokens = await request_tokens(self._transport, source, grant, current.tokens)
            except InvalidGrant:
                continue
            except CredentialsRejected:
                # No admin can repair a client that Toolhub registered, but reconnecting registers another.
                if current.tokens.client and source.spec.auth and not source.spec.auth.client_id:
                    continue
                raise
            await store.update_tokens(key, current.connection_id, tokens)
            break
        else:
            await store.delete_credential(key, current.connection_id)
        # The subject may have disconnected or reconnected during the request.
        return await store.load_credential(key)


class SubjectTokenProvider:
    """The CredentialProvider of one call."""

    def __init__(
        self, broker: CredentialBroker, source: CompiledSource, key: CredentialKey, credential: StoredCredential
    ) -> None:
        self.source, self.key, self.credential = source, key, credential
        # True if the last attempt failed before its request, while obtaining a token.
        self.has_failed = False
        self._broker = broker
        self._is_rejected = False

    async def get_token(self, timeout_s: float) -> str:
        tokens, self.has_failed = self.credential.tokens, False
        is_usable = not (self._is_rejected or tokens.is_expired)
        if not is_usable or (tokens.needs_renewal and any(_iter_grants(self.source, tokens))):
            try:
                self.credential = await self._broker.renew_credential(self.source, self.key, self.credential, timeout_s)
            except NoResponseError:
                if not is_usable or tokens.is_expired:
                    self.has_failed = True
                    raise
            self._is_rejected = False
        return self.credential.tokens.access_token

    async def invalidate_token(self, token: str) -> None:
        self._is_rejected = True


async def fetch_import_token(source: CompiledSource) -> str:
    """Return the token that lists the tools of `source`, or "" if there is none. Calls never use it."""
    key = CredentialKey.for_subject(source.spec, IMPORT_ORIGIN)
    async with lock_credential(key) as store:
        credential = await store.load_credential(key)
    if credential is None:
        return ""
    broker = CredentialBroker(store)  # A renewal takes its own lock, and does not use `store`.
    provider = SubjectTokenProvider(broker, source, key, credential)
    try:
        with suppress(ConnectionRequired):
            return await provider.get_token(LOCK_TIMEOUT_S)
        return ""
    finally:
        await broker.close()


def _iter_grants(source: CompiledSource, tokens: Tokens) -> Iterator[dict[str, str | None]]:
    if tokens.refresh_token:
        yield {"grant_type": "refresh_token", "refresh_token": tokens.refresh_token}
    if subject_token := tokens.subject_token:
        # The signature was verified when the token arrived.
        claims = jwt.decode(subject_token, options={"verify_signature": False})
        if float(claims["exp"]) > time.time():
            yield _build_exchange_grant(source, subject_token)


def _build_exchange_grant(source: CompiledSource, subject_token: str) -> dict[str, str | None]:
    auth = source.spec.auth
    assert auth is not None
    return {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "subject_token": subject_token,
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "scope": auth.scope,
        "audience": auth.audience,
    }
