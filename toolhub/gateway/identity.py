"""Authenticates the agent and reads the caller's identity from the request headers."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from toolhub.access.keys import MAX_SUBJECT_LENGTH, hash_token
from toolhub.access.specs import IdentityProviderSpec
from toolhub.common import strict_json
from toolhub.common.errors import Forbidden, ToolhubError
from toolhub.execution.domain.requests import Caller
from toolhub.execution.domain.snapshot import AgentEntry, KeyEntry
from toolhub.execution.runtime.background_tasks import BackgroundTasks
from toolhub.execution.runtime.stores import Stores
from toolhub.gateway.signing_keys import SigningKeys
from toolhub.gateway.subject_tokens import TokenVerifier
from toolhub.upstreams.http.transport import Transport

MAX_ATTRIBUTES_LENGTH = 4096
MAX_CONVERSATION_LENGTH = 256
MAX_MODEL_LENGTH = 100
_TOKEN_HEADER = b"toolhub-subject-token"
_LIMITS = {
    b"toolhub-subject": MAX_SUBJECT_LENGTH,
    b"toolhub-conversation": MAX_CONVERSATION_LENGTH,
    b"toolhub-subject-attributes": MAX_ATTRIBUTES_LENGTH,
    b"toolhub-roles": 4096,
    b"toolhub-model": MAX_MODEL_LENGTH,
    b"toolhub-request-id": 256,
    b"idempotency-key": 256,
}

RawHeaders = Iterable[tuple[bytes, bytes]]


class Unauthorized(ToolhubError):
    http_status = 401


class VerifiedSubject(NamedTuple):
    id: str
    # USER_ORIGIN, or PROVIDER_ORIGIN followed by the provider's name.
    origin: str
    attributes: dict[str, Any]
    token: str = ""
    # The consent behind an OAuth access token.
    consent_id: str = ""


class Credential(NamedTuple):
    """The authenticated identity of a request. `key` is None for an OAuth access token."""

    agent: AgentEntry
    key: KeyEntry | None = None
    subject: VerifiedSubject | None = None


class Authenticator:
    def __init__(self, stores: Stores, tasks: BackgroundTasks, transport: Transport) -> None:
        self._stores, self._tasks, self._transport = stores, tasks, transport
        self._verifiers: dict[str, TokenVerifier] = {}
        self._used_key_ids: set[int] = set()
        tasks.schedule_periodic_task(2, self._record_key_usage)
        tasks.schedule_periodic_task(1, self._refresh_signing_keys)

    async def authenticate_agent(self, headers: RawHeaders) -> Credential:
        scheme, _space, token = next((v for name, v in headers if name == b"authorization"), b"").partition(b" ")
        if scheme.lower() != b"bearer" or not token:
            raise Unauthorized(_("Send an agent's key as “Authorization: Bearer KEY”."))
        digest = hash_token(token.strip().decode("latin-1"))
        snapshot = await self._stores.configuration.get_snapshot()
        if digest not in snapshot.keys:
            # The key may be newer than the cached snapshot.
            snapshot = await self._stores.configuration.refresh_snapshot()
        key = snapshot.keys.get(digest)
        if key is None:
            raise Unauthorized(_("This is not an agent's key."))
        if key.revoked or (key.expires_at and key.expires_at <= datetime.now(UTC)):
            raise Unauthorized(_("This key has expired or was revoked."))
        self._used_key_ids.add(key.id)
        agent = snapshot.agents_by_id[key.agent_id]
        if name := agent.spec.identity_provider:
            return Credential(agent, key, await self._verify_subject(snapshot.identity_providers[name], headers))
        return Credential(agent, key)

    async def _verify_subject(self, provider: IdentityProviderSpec, headers: RawHeaders) -> VerifiedSubject:
        tokens = [value.strip() for name, value in headers if name == _TOKEN_HEADER]
        if len(tokens) != 1:
            raise Unauthorized(_("This agent's subjects are verified. Send one “Toolhub-Subject-Token: JWT” header."))
        verifier = self._get_verifier(provider)
        claims = await verifier.verify_token(tokens[0])
        return VerifiedSubject(claims.subject, verifier.origin, claims.attributes, tokens[0].decode("latin-1"))

    def _get_verifier(self, provider: IdentityProviderSpec) -> TokenVerifier:
        verifier = self._verifiers.get(provider.name)
        if verifier is None or verifier.provider != provider:
            verifier = self._verifiers[provider.name] = TokenVerifier(provider, SigningKeys(provider, self._transport))
        return verifier

    async def _refresh_signing_keys(self) -> None:
        """Fetch keys before they are needed, so that an idle process also has them when an outage begins."""
        snapshot = await self._stores.configuration.get_snapshot()
        names = {agent.spec.identity_provider for agent in snapshot.agents.values()}
        self._verifiers = {
            name: self._get_verifier(provider)
            for name, provider in snapshot.identity_providers.items()
            if name in names
        }
        for verifier in self._verifiers.values():
            if verifier.keys.is_refresh_due and not self._tasks.is_stopping:
                self._tasks.spawn_task(verifier.keys.refresh_keys())

    async def _record_key_usage(self) -> None:
        if self._used_key_ids:
            key_ids, self._used_key_ids = sorted(self._used_key_ids), set()
            sql = """
                UPDATE access_key SET last_used_at = now()
                WHERE id IN (SELECT id FROM access_key WHERE id = ANY(%s) FOR UPDATE SKIP LOCKED)
            """
            await self._stores.database.fetch_rows(sql, [key_ids])


def read_caller(credential: Credential, headers: RawHeaders, entry_point: str) -> tuple[Caller, str]:
    """Return the caller and the idempotency key."""
    agent, key, verified = credential
    header_values = _read_headers(headers)
    subject = header_values.get(b"toolhub-subject", "")
    attributes = header_values.get(b"toolhub-subject-attributes")
    if _TOKEN_HEADER in header_values and not (verified and verified.token):
        raise ToolhubError(_("Toolhub-Subject-Token needs the key of an agent that has an identity_provider."))
    if verified and (subject or attributes):
        raise ToolhubError(_("The subject comes from the token. Omit Toolhub-Subject and Toolhub-Subject-Attributes."))
    if verified:
        subject = verified.id
    if key and key.subject and (attributes or subject not in ("", key.subject)):
        raise Forbidden(_("This key acts for one fixed subject. It cannot name another, or give attributes."))
    roles = header_values.get(b"toolhub-roles")
    caller = Caller(
        agent=agent,
        entry_point=entry_point,
        key_id=key.id if key else None,
        consent_id=verified.consent_id if verified else "",
        may_confirm=bool(key and key.may_confirm),
        subject=subject or (key.subject if key else ""),
        subject_origin=verified.origin if verified else "",
        subject_token=verified.token if verified else "",
        attributes=verified.attributes if verified else _read_attributes(attributes) if attributes else {},
        conversation=header_values.get(b"toolhub-conversation", ""),
        request_id=header_values.get(b"toolhub-request-id", ""),
        model=header_values.get(b"toolhub-model", ""),
        trace_parent=header_values.get(b"traceparent", ""),
        roles=None if roles is None else roles.replace(",", " ").split(),
    )
    return caller, header_values.get(b"idempotency-key", "").strip('"')


def build_caller_from_credential(credential: Credential, entry_point: str) -> Caller:
    """Build a caller from `credential` only, for a request with invalid headers or an invalid body."""
    agent, key, verified = credential
    return Caller(
        agent=agent,
        entry_point=entry_point,
        key_id=key.id if key else None,
        subject=verified.id if verified else key.subject if key else "",
        subject_origin=verified.origin if verified else "",
    )


def _read_headers(headers: RawHeaders) -> dict[bytes, str]:
    header_values: dict[bytes, str] = {}
    for name, raw in headers:
        if limit := _LIMITS.get(name):
            value = raw.decode(errors="surrogateescape").strip()
            if name in header_values or len(value) > limit or not strict_json.is_storable(value):
                message = _("Send the {header} header once, as at most {limit} characters of UTF-8.")
                raise ToolhubError(message.format(header=name.decode().title(), limit=limit))
            header_values[name] = value
        elif name == _TOKEN_HEADER:
            header_values[name] = ""
        elif name == b"traceparent":
            # W3C Trace Context: ignore an invalid traceparent header.
            header_values[name] = raw.decode("latin-1")[:100]
    return header_values


def _read_attributes(text: str) -> dict[str, object]:
    try:
        attributes = strict_json.loads(text)
    except ValueError:
        attributes = None
    if not isinstance(attributes, dict) or strict_json.find_violation(attributes) or "id" in attributes:
        raise ToolhubError(_("Toolhub-Subject-Attributes must be a JSON object, with no NUL and no field named “id”."))
    if "verified" in attributes:
        raise ToolhubError(_("Toolhub-Subject-Attributes must not have a field named “verified”. Toolhub sets it."))
    return attributes
