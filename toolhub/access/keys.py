"""API keys for agents and users."""

import hashlib
import secrets
from datetime import datetime, timedelta
from typing import Annotated, Any

from django.utils import timezone
from django.utils.translation import gettext as _
from msgspec import Meta

from audit import changes
from toolhub.access.models import Agent, Key, User
from toolhub.common.actors import Actor
from toolhub.common.errors import Conflict, Forbidden, Invalid, Problem
from toolhub.common.specs import SpecStruct

MAX_SUBJECT_LENGTH = 256
DEFAULT_OVERLAP = timedelta(hours=24)
_PREFIX_LENGTH = 10


class KeyOptions(SpecStruct, kw_only=True, frozen=True):
    label: Annotated[str, Meta(max_length=128)] = ""
    subject: Annotated[str, Meta(max_length=MAX_SUBJECT_LENGTH)] = ""
    may_confirm: bool = False
    expires_in_days: Annotated[float, Meta(gt=0, le=36_500)] | None = None


def hash_token(token: str) -> str:
    # A key has 256 random bits, so a slow hash would add no security.
    return hashlib.sha256(token.encode()).hexdigest()


def create_key(*, actor: Actor, holder: Agent | User, options: KeyOptions) -> tuple[Key, str]:
    is_agent = isinstance(holder, Agent)
    if not is_agent and (options.subject or options.may_confirm):
        raise Invalid(Problem((), _("Only an agent's key can have a subject or confirm calls.")))
    if not is_agent and actor.via in ("console", "api") and not actor.is_user(holder.name):
        raise Forbidden(_("A user's key acts as that user, so only they can make one here, on their account page."))
    token = ("tha_" if is_agent else "thu_") + secrets.token_hex(32)
    days = options.expires_in_days
    with changes.begin_configuration_change() as generation:
        key = holder.keys.create(
            digest=hash_token(token),
            prefix=token[:_PREFIX_LENGTH],
            label=options.label,
            subject=options.subject,
            may_confirm=options.may_confirm,
            expires_at=timezone.now() + timedelta(days=days) if days else None,
            revision=generation,
        )
        _record_key_change(actor, key, "key created", before=None)
    return key, token


def rotate_key(*, actor: Actor, key: Key, overlap: timedelta = DEFAULT_OVERLAP) -> tuple[Key, str]:
    """Create a key with the same options and lifetime as `key`, which remains valid for `overlap`."""
    with changes.begin_configuration_change():
        key.refresh_from_db()
        if key.revoked_at:
            raise Conflict(_("This key was revoked. Create a new one."))
        if key.rotated_at:
            # The first rotation replaced expires_at, so the key's original lifetime is not known.
            raise Conflict(_("This key was already rotated. Rotate the key that replaced it."))
        days = (key.expires_at - key.created_at) / timedelta(days=1) if key.expires_at else None
        options = KeyOptions(label=key.label, subject=key.subject, may_confirm=key.may_confirm, expires_in_days=days)
        overlap_end = timezone.now() + overlap
        _update_key(
            actor,
            key,
            "key rotated",
            rotated_at=timezone.now(),
            expires_at=min(overlap_end, key.expires_at or overlap_end),
        )
        return create_key(actor=actor, holder=key.holder, options=options)


def revoke_key(*, actor: Actor, key: Key) -> None:
    with changes.begin_configuration_change():
        key.refresh_from_db()
        if key.revoked_at is None:
            _update_key(actor, key, "key revoked", revoked_at=timezone.now())


def find_user_by_token(token: str) -> User | None:
    key = Key.objects.select_related("user").filter(digest=hash_token(token), user__is_active=True).first()
    if key is None or not key.is_usable:
        return None
    now = timezone.now()
    if key.last_used_at is None or now - key.last_used_at > timedelta(seconds=10):
        Key.objects.filter(pk=key.pk).update(last_used_at=now)
    return key.user


def describe_key(key: Key) -> dict[str, Any]:
    fields = ("id", "prefix", "label", "subject", "may_confirm", "expires_at", "revoked_at")
    return {name: value for name in fields if (value := getattr(key, name))}


def _update_key(actor: Actor, key: Key, action: str, **fields: datetime) -> None:
    before = describe_key(key)
    with changes.begin_configuration_change() as generation:
        Key.objects.filter(pk=key.pk).update(revision=generation, **fields)
        key.refresh_from_db()
        _record_key_change(actor, key, action, before=before)


def _record_key_change(actor: Actor, key: Key, action: str, *, before: dict[str, Any] | None) -> None:
    holder = key.holder
    changes.record_change(
        actor=actor, action=action, kind=holder.kind, name=holder.name, before=before, after=describe_key(key)
    )
