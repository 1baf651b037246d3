"""Creates or updates a user and their groups from an identity provider's claims."""

import itertools
import re
from typing import Any

from anyascii import anyascii
from django.conf import settings
from django.utils import timezone
from django.utils.translation import gettext as _
from msgspec.structs import replace

from audit.changes import record_change
from toolhub.access.claims import get_claim
from toolhub.access.models import User
from toolhub.access.sign_in import entra
from toolhub.access.specs import UserSpec
from toolhub.access.users import save_user
from toolhub.common.actors import Actor
from toolhub.common.errors import Forbidden
from toolhub.common.permissions import ALL_PERMISSIONS

_PROVIDER = Actor("single sign-on", "sso", ALL_PERMISSIONS)


def provision_user(claims: dict[str, Any], linked_user: User | None) -> User:
    """Return the user for `claims`. The provider controls membership of mapped groups; other groups are unchanged."""
    is_verified = claims.get("email_verified") in (True, "true") or entra.is_email_domain_verified(claims)
    email = claims.get("email") if is_verified else None
    user = linked_user or _find_user_by_email(email)
    mapped_groups = _get_mapped_groups(claims)
    if user is None and not mapped_groups:
        raise Forbidden(_("None of your groups at the identity provider may use Toolhub. Ask an admin."))
    if user is None and not email and entra.is_entra_token(claims):
        _reject_duplicate_user(claims)
    spec = user.spec if user else UserSpec.parse({"name": _generate_unique_name(claims), "email": email})
    managed_groups = {group for _provider_group, group in settings.TOOLHUB_OIDC_GROUPS}
    groups = [
        *(group for group in spec.groups if group in mapped_groups or group not in managed_groups),
        *mapped_groups,
    ]
    save_user(actor=_PROVIDER, spec=replace(spec, groups=list(dict.fromkeys(groups))), revision=None)
    if linked_user is None:
        record_change(actor=_PROVIDER, action="linked", kind="user", name=spec.name, after={"sub": claims.get("sub")})
    User.objects.filter(name=spec.name).update(provider_confirmed_at=timezone.now())
    return User.objects.get(name=spec.name)


def _reject_duplicate_user(claims: dict[str, Any]) -> None:
    """Linking by an unverified address would allow an account takeover, and a new user would be a duplicate."""
    if any(_find_user_by_email(claims.get(name)) for name in ("email", "preferred_username")):
        raise Forbidden(
            _(
                "A user with your email address exists, but Microsoft Entra did not verify the address. "
                "Ask an admin to add the optional claims email and xms_edov to the ID token."
            )
        )


def _find_user_by_email(email: object) -> User | None:
    """Match by email only, because many providers let users choose their username."""
    unlinked = User.objects.filter(socialaccount=None) if isinstance(email, str) and email else []
    matches = [user for user in unlinked if user.email.casefold() == str(email).casefold()]
    return matches[0] if len(matches) == 1 else None


def _get_mapped_groups(claims: dict[str, Any]) -> list[str]:
    claim_value = get_claim(claims, settings.TOOLHUB_OIDC_GROUPS_CLAIM)
    return [
        group
        for provider_group, group in settings.TOOLHUB_OIDC_GROUPS
        if provider_group in (claim_value if isinstance(claim_value, list) else [claim_value])
    ]


def _generate_unique_name(claims: dict[str, Any]) -> str:
    preferred_name = str(claims.get("preferred_username") or claims.get("email") or "user").partition("@")[0]
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", anyascii(preferred_name))[:56]
    stem = stem if re.match(r"[A-Za-z_]", stem) else f"_{stem}"
    names = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
    return next(name for name in names if not User.objects.filter(name__iexact=name).exists())
