"""Creates, lists and removes connections. No function returns a token."""

import hashlib
import secrets
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, NamedTuple
from uuid import uuid4

import msgspec
from django.contrib.auth import get_user_model
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from audit.changes import record_change
from audit.redaction import compute_subject_digest
from audit.subjects import PROVIDER_ORIGIN, USER_ORIGIN
from registry.models import Source
from toolhub.common.actors import Actor
from toolhub.common.encryption import encrypt_value
from toolhub.common.errors import Forbidden, Invalid, NotFound, Problem
from toolhub.common.models import ConfigurationModel
from toolhub.credentials import flows
from toolhub.credentials.models import Credential, OwnedRow, PendingConnection
from toolhub.credentials.store import IMPORT_ORIGIN, Tokens, compute_destination, decrypt_tokens
from toolhub.upstreams.http.oauth import TokenResponse

MAX_TOKEN_LENGTH = 16_384
TOKEN_PATTERN = r"^[!-~]+$(?!\n)"
FLOW_LIFETIME = timedelta(minutes=10)

TokenText = Annotated[str, msgspec.Meta(pattern=TOKEN_PATTERN, max_length=MAX_TOKEN_LENGTH)]


class Owner(NamedTuple):
    subject_origin: str
    subject: str = ""
    # Set only for a stated subject.
    agent_id: int | None = None

    @classmethod
    def from_row(cls, row: OwnedRow) -> Owner:
        return cls(row.subject_origin, row.subject, row.agent_id)


class Connection(msgspec.Struct):
    source: str
    type: str
    connected_at: datetime
    # None if the credential can be renewed, or its lifetime is unknown.
    expires_at: datetime | None


def list_connections(owner: Owner) -> list[Connection]:
    rows = Credential.objects.filter(**owner._asdict()).select_related("source").order_by("source__name")
    return [_describe_connection(row) for row in rows if row.destination == compute_destination(row.source.spec)]


def store_token(*, actor: Actor, source_name: str, owner: Owner, token: TokenResponse) -> Connection:
    """Store a credential that the host already has."""
    source = Source.objects.get(name=source_name)
    client = None
    if token.refresh_token:
        auth = source.spec.auth
        if not (auth and auth.client_id):
            raise Invalid(Problem(("refresh_token",), _("needs a user_oauth2 source that sets auth.client_id.")))
        client = flows.discover_client(source)
    return save_connection(
        actor=actor, source=source, owner=owner, tokens=Tokens.from_response(token, Tokens("", client=client))
    )


@transaction.atomic
def save_connection(*, actor: Actor, source: Source, owner: Owner, tokens: Tokens) -> Connection:
    user_name = {USER_ORIGIN: owner.subject, IMPORT_ORIGIN: actor.name}.get(owner.subject_origin)
    values = {
        "destination": compute_destination(source.spec),
        "user": get_user_model().objects.filter(name=user_name).first() if user_name else None,
        "encrypted_tokens": encrypt_value(tokens),
        "connection_id": uuid4(),
        "connected_at": timezone.now(),
    }
    row = Credential.objects.update_or_create(source=source, **owner._asdict(), defaults=values)[0]
    _select_pending(source, owner).delete()
    _record_change(actor, "connected", source.name, owner)
    return _describe_connection(row)


@transaction.atomic
def remove_connection(*, actor: Actor, source_name: str, owner: Owner) -> None:
    if not Credential.objects.filter(source__name=source_name, **owner._asdict()).delete()[0]:
        raise NotFound(_("There is no connection to “{source}”.").format(source=source_name))
    _record_change(actor, "disconnected", source_name, owner)


def get_link(link_id: str) -> PendingConnection:
    links = PendingConnection.objects.filter(encrypted_tokens="", expires_at__gt=timezone.now())
    link = links.filter(id=link_id).first()
    if link is None or link.destination != compute_destination(link.source.spec):
        raise NotFound(_("This link was used or has expired. Ask the agent again for a new one."))
    return link


@transaction.atomic
def issue_completion_code(link: PendingConnection, tokens: Tokens) -> str:
    """Hold `tokens` until the host submits the returned code. A link can be forwarded, so it proves no identity."""
    code, owner = secrets.token_urlsafe(32), Owner.from_row(link)
    _select_pending(link.source, owner).exclude(encrypted_tokens="").delete()
    PendingConnection.objects.create(
        id=_hash_code(code),
        source=link.source,
        destination=link.destination,
        requesting_agent_id=link.requesting_agent_id,
        encrypted_tokens=encrypt_value(tokens),
        expires_at=timezone.now() + FLOW_LIFETIME,
        **owner._asdict(),
    )
    return code


def complete_connection(*, actor: Actor, agent_id: int, owner: Owner, code: str) -> Connection:
    rows = PendingConnection.objects.filter(id=_hash_code(code), expires_at__gt=timezone.now())
    pending = rows.first()
    # Any attempt consumes the code, so that a refused one cannot be submitted again under another subject.
    if pending is None or not rows.delete()[0] or pending.destination != compute_destination(pending.source.spec):
        raise NotFound(_("This code is unknown, was used, or has expired."))
    if (Owner.from_row(pending), pending.requesting_agent_id) != (owner, agent_id):
        raise Forbidden(_("This connection was started for another subject or agent, so it was discarded."))
    return save_connection(
        actor=actor, source=pending.source, owner=owner, tokens=decrypt_tokens(pending.encrypted_tokens)
    )


def erase_subject(scope: Any) -> int:
    return _delete_rows(subject=scope.subject)


def remove_subject_tokens(open_calls: QuerySet[Any]) -> None:
    """Remove the JWT that a token exchange stored, unless its subject has one of `open_calls`."""
    has_open_call = Exists(open_calls.filter(subject=OuterRef("subject"), subject_origin=OuterRef("subject_origin")))
    rows = Credential.objects.filter(~has_open_call, has_subject_token=True)
    for pk, ciphertext in rows.values_list("pk", "encrypted_tokens"):
        tokens = msgspec.structs.replace(decrypt_tokens(ciphertext), subject_token=None)
        # Comparing the ciphertext preserves the result of a concurrent refresh.
        rows.filter(pk=pk, encrypted_tokens=ciphertext).update(
            encrypted_tokens=encrypt_value(tokens), has_subject_token=False
        )


def handle_provider_save(instance: ConfigurationModel, **kwargs: Any) -> None:
    """With another issuer, key set or subject claim, the same id may be another person."""
    stored = type(instance)._default_manager.filter(name=instance.name).first()
    names = ("issuer", "jwks_url", "subject_claim")
    if stored is None or any(stored.definition.get(name) != instance.definition.get(name) for name in names):
        delete_provider_connections(instance)


def delete_provider_connections(instance: ConfigurationModel, **kwargs: Any) -> None:
    _delete_rows(subject_origin=PROVIDER_ORIGIN + instance.name)


def _delete_rows(**filters: str) -> int:
    return sum(model.objects.filter(**filters).delete()[0] for model in (Credential, PendingConnection))


def _select_pending(source: Source, owner: Owner) -> QuerySet[PendingConnection]:
    return PendingConnection.objects.filter(source=source, **owner._asdict())


def _describe_connection(row: Credential) -> Connection:
    tokens, auth = decrypt_tokens(row.encrypted_tokens), row.source.spec.auth
    expiry = None if tokens.refresh_token else tokens.expires_at
    expires_at = datetime.fromtimestamp(expiry, UTC) if expiry else None
    return Connection(row.source.name, auth.type if auth else "", row.connected_at, expires_at)


def _record_change(actor: Actor, action: str, source_name: str, owner: Owner) -> None:
    # A sealed record must not name a subject who may be erased.
    subject_digest = owner.subject and compute_subject_digest(owner.subject)
    after = {"subject_digest": subject_digest, "subject_origin": owner.subject_origin}
    record_change(actor=actor, action=action, kind="connection", name=source_name, after=after)


def _hash_code(code: str) -> str:
    return hashlib.sha256(code.encode()).hexdigest()
