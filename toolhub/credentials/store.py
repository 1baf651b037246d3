"""Reads credentials on the call path, and serializes their refresh across processes."""

import hashlib
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit
from uuid import uuid4

import msgspec
import psycopg
from django.conf import settings
from django.utils.translation import gettext as _

from registry.specs import SourceSpec
from toolhub.common.encryption import decrypt_value, encrypt_value
from toolhub.common.errors import Unavailable
from toolhub.upstreams.endpoint import Auth
from toolhub.upstreams.http.oauth import TokenResponse, compute_renewal_delay_s

# The `subject_origin` of a source's own service account, whose `subject` is empty.
SERVICE_ORIGIN = "service"
# The `subject_origin` of the credential that only lists an MCP server's tools. Its `subject` is empty too.
IMPORT_ORIGIN = "import"
LOCK_TIMEOUT_S = 30

type FetchRows = Callable[[str, Mapping[str, Any]], Awaitable[list[tuple[Any, ...]]]]

SOURCE_ID = "(SELECT id FROM registry_source WHERE name = %(source)s)"
USER_ID = "(SELECT id FROM access_user WHERE name = %(subject)s AND %(subject_origin)s = 'user')"
_MATCHES_KEY = f"""
    source_id = {SOURCE_ID} AND subject_origin = %(subject_origin)s AND subject = %(subject)s
    AND agent_id IS NOT DISTINCT FROM %(agent_id)s AND destination = %(destination)s
"""
_SELECT = f"SELECT connection_id::text, encrypted_tokens FROM credentials_credential WHERE {_MATCHES_KEY}"
_UPSERT = f"""
    INSERT INTO credentials_credential (
        source_id, destination, subject_origin, subject, agent_id, user_id, connection_id, encrypted_tokens,
        has_subject_token
    ) VALUES (
        {SOURCE_ID}, %(destination)s, %(subject_origin)s, %(subject)s, %(agent_id)s, {USER_ID}, %(id)s, %(tokens)s,
        %(has_subject_token)s
    ) ON CONFLICT ON CONSTRAINT credential_owner DO UPDATE SET destination = excluded.destination,
        connection_id = excluded.connection_id, encrypted_tokens = excluded.encrypted_tokens,
        has_subject_token = excluded.has_subject_token, connected_at = now()
"""
_UPDATE = f"""
    UPDATE credentials_credential SET encrypted_tokens = %(tokens)s, has_subject_token = %(has_subject_token)s
    WHERE {_MATCHES_KEY} AND connection_id = %(id)s RETURNING 1
"""
_DELETE = f"DELETE FROM credentials_credential WHERE {_MATCHES_KEY} AND connection_id = %(id)s"
_LINK_EXPIRY = "now() + interval '1 hour'"
_UPSERT_LINK = f"""
    WITH extended AS (
        UPDATE credentials_pendingconnection SET expires_at = {_LINK_EXPIRY}
        WHERE {_MATCHES_KEY} AND requesting_agent_id = %(requester)s AND encrypted_tokens = '' AND expires_at > now()
        RETURNING id
    ), inserted AS (
        INSERT INTO credentials_pendingconnection (
            id, source_id, destination, subject_origin, subject, agent_id, user_id, requesting_agent_id,
            encrypted_tokens, expires_at
        ) SELECT
            %(id)s, {SOURCE_ID}, %(destination)s, %(subject_origin)s, %(subject)s, %(agent_id)s, {USER_ID},
            %(requester)s, '', {_LINK_EXPIRY}
        WHERE NOT EXISTS (TABLE extended) RETURNING id
    ) TABLE extended UNION ALL TABLE inserted
"""


class CredentialKey(NamedTuple):
    source: str
    # A row that was saved with another `destination` is not loaded, and the next save replaces it.
    destination: str
    subject_origin: str = SERVICE_ORIGIN
    subject: str = ""
    agent_id: int | None = None

    @classmethod
    def for_subject(cls, source: SourceSpec, origin: str, subject: str = "", agent_id: int | None = None) -> Self:
        """`agent_id` is kept only for a stated subject. A verified one has the same connection through every agent."""
        return cls(source.name, compute_destination(source), origin, subject, None if origin else agent_id)


class Tokens(msgspec.Struct, frozen=True, omit_defaults=True):
    access_token: str
    refresh_token: str | None = None
    # Unix timestamps. None if the lifetime is unknown.
    renew_at: float | None = None
    expires_at: float | None = None
    # For token exchange, the JWT from which a worker can obtain another access token. It is removed when the
    # subject has no open call.
    subject_token: str | None = None
    # The discovered token endpoint and client that issued the tokens. No other may receive `refresh_token`.
    client: Auth | None = None

    @classmethod
    def from_response(cls, response: TokenResponse, previous: Tokens | None = None) -> Tokens:
        """Keep what `response` does not replace of `previous`, such as a refresh token that was not rotated."""
        now, lifetime_s = time.time(), response.expires_in_s
        return msgspec.structs.replace(
            previous or cls(""),
            access_token=response.access_token,
            refresh_token=response.refresh_token or (previous.refresh_token if previous else None),
            renew_at=None if lifetime_s is None else now + compute_renewal_delay_s(lifetime_s),
            expires_at=None if lifetime_s is None else now + lifetime_s,
        )

    @property
    def needs_renewal(self) -> bool:
        return self.renew_at is not None and time.time() >= self.renew_at

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and time.time() >= self.expires_at


class StoredCredential(NamedTuple):
    connection_id: str
    tokens: Tokens


class CredentialStore:
    """Each method is one statement, which is committed when the method returns."""

    def __init__(self, fetch_rows: FetchRows) -> None:
        self._fetch_rows = fetch_rows

    async def load_credential(self, key: CredentialKey) -> StoredCredential | None:
        rows = await self._fetch_rows(_SELECT, key._asdict())
        return StoredCredential(rows[0][0], decrypt_tokens(rows[0][1])) if rows else None

    async def save_credential(self, key: CredentialKey, tokens: Tokens) -> StoredCredential:
        """Store `tokens` as a new connection, which replaces any other of the same owner."""
        connection_id = str(uuid4())
        await self._fetch_rows(_UPSERT, _build_parameters(key, connection_id, tokens))
        return StoredCredential(connection_id, tokens)

    async def update_tokens(self, key: CredentialKey, connection_id: str, tokens: Tokens) -> bool:
        """Return False if the connection was removed or replaced. A refresh must not restore it."""
        return bool(await self._fetch_rows(_UPDATE, _build_parameters(key, connection_id, tokens)))

    async def delete_credential(self, key: CredentialKey, connection_id: str) -> None:
        await self._fetch_rows(_DELETE, key._asdict() | {"id": connection_id})

    async def create_link(self, key: CredentialKey, requesting_agent_id: int) -> str:
        """Return the id of a connect link. Repeated calls extend an open link. A used or expired id never recurs."""
        params = key._asdict() | {"id": secrets.token_hex(20), "requester": requesting_agent_id}
        return str((await self._fetch_rows(_UPSERT_LINK, params))[0][0])

    async def is_link_open(self, link_id: str) -> bool:
        """A link is deleted when its subject connects."""
        return bool(
            await self._fetch_rows("SELECT FROM credentials_pendingconnection WHERE id = %(id)s", {"id": link_id})
        )


def _build_parameters(key: CredentialKey, connection_id: str, tokens: Tokens) -> dict[str, Any]:
    values = {"id": connection_id, "tokens": encrypt_value(tokens), "has_subject_token": bool(tokens.subject_token)}
    return key._asdict() | values


def compute_destination(source: SourceSpec) -> str:
    """Digest the settings that select who receives a subject's tokens. One host may serve many MCP servers."""
    address = source.address if source.kind == "mcp" else urlsplit(source.address)[:2]
    auth = source.auth
    client = auth and [auth.type, auth.token_url, auth.client_id, auth.audience, auth.resource]
    return hashlib.sha256(msgspec.json.encode([address, client])).hexdigest()


def decrypt_tokens(encrypted_tokens: str) -> Tokens:
    return msgspec.convert(decrypt_value(encrypted_tokens), Tokens)


@asynccontextmanager
async def lock_credential(key: CredentialKey) -> AsyncIterator[CredentialStore]:
    """Hold the refresh lock of `key`. Load the credential again inside, because another process may have refreshed it.

    This is a session-level advisory lock on a dedicated connection. It needs no open transaction, which would stall
    the log's consumers, and PostgreSQL releases it when the process dies.
    """

    async def fetch_rows(sql: str, params: Mapping[str, Any]) -> list[tuple[Any, ...]]:
        cursor = await connection.execute(sql, params)
        return await cursor.fetchall() if cursor.rownumber is not None else []

    lock_id = int.from_bytes(hashlib.sha256(msgspec.json.encode(key)).digest()[:8], signed=True)
    try:
        async with await psycopg.AsyncConnection.connect(
            settings.TOOLHUB_DATABASE_URL,
            autocommit=True,
            connect_timeout=3,
            application_name=settings.TOOLHUB_PROCESS_NAME,
        ) as connection:
            await connection.execute(f"SET statement_timeout = '{LOCK_TIMEOUT_S}s'")
            await connection.execute("SELECT pg_advisory_lock(%s)", [lock_id])
            yield CredentialStore(fetch_rows)
    except psycopg.Error:
        raise Unavailable(_("Toolhub cannot reach its database. Try again shortly.")) from None
