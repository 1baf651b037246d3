"""Handles the ID tokens of Microsoft Entra, which have no `email_verified` and at most 200 groups."""

from typing import Any

import requests
from django.utils.translation import gettext as _
from yarl import URL

from toolhub.common.errors import Forbidden

_TIMEOUT_S = 10


def is_entra_token(claims: dict[str, Any]) -> bool:
    return "tid" in claims and "email_verified" not in claims


def is_email_domain_verified(claims: dict[str, Any]) -> bool:
    """A tenant's admin can set any `email`. The optional claim `xms_edov` says that the tenant owns its domain."""
    return is_entra_token(claims) and str(claims.get("xms_edov")).lower() in ("true", "1")


def has_group_overage(claims: dict[str, Any], groups_claim: str) -> bool:
    """Return whether the token has a pointer instead of the claim `groups_claim`."""
    pointers = claims.get("_claim_names")
    has_pointer = isinstance(pointers, dict) and groups_claim in pointers
    has_flag = groups_claim == "groups" and claims.get("hasgroups") in (True, "true")
    return is_entra_token(claims) and groups_claim not in claims and (has_pointer or has_flag)


def fetch_group_ids(userinfo_url: str, access_token: str) -> list[str]:
    """Return the object ids of the user's groups and directory roles, from Microsoft Graph.

    The URL in `_claim_sources` is ignored. Graph is the host of `userinfo_url`, which already receives `access_token`.
    """
    try:
        response = requests.post(
            str(URL(userinfo_url).with_path("/v1.0/me/getMemberObjects")),
            json={"securityEnabledOnly": False},
            headers={"Authorization": f"Bearer {access_token}"},
            timeout=_TIMEOUT_S,
            allow_redirects=False,
        )
        document = response.json() if response.status_code == 200 else None
    except requests.RequestException:
        document = None
    match document:
        case {"value": list(group_ids), **other_fields} if "@odata.nextLink" not in other_fields:
            return group_ids
    raise Forbidden(
        _(
            "You are in too many groups for a sign-in token, and Microsoft Graph did not return them. "
            "Try again, or ask an admin to add User.Read to TOOLHUB_OIDC_SCOPES."
        )
    )
