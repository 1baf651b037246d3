"""Authenticates the OAuth access tokens of signed-in users. Only the MCP entry point accepts them."""

from django.utils.translation import gettext as _

from audit.subjects import USER_ORIGIN
from toolhub.execution.domain.snapshot import Snapshot
from toolhub.execution.runtime.snapshot_cache import SnapshotCache
from toolhub.gateway.identity import Credential, Unauthorized, VerifiedSubject
from toolhub.oauth.access_tokens import ACCESS_TOKEN_LIFETIME_S, AccessClaims, verify_access_token


async def authenticate_access_token(configuration: SnapshotCache, token: str) -> Credential:
    claims = verify_access_token(token)
    if claims is None:
        raise Unauthorized(_("This access token is invalid or has expired."))
    credential = _build_credential(await configuration.get_snapshot(), claims)
    # The user or their group may be newer than the cached snapshot.
    credential = credential or _build_credential(await configuration.refresh_snapshot(), claims)
    if credential is None:
        raise Unauthorized(_("This access token was revoked, or its user may no longer use this agent."))
    return credential


def _build_credential(snapshot: Snapshot, claims: AccessClaims) -> Credential | None:
    user = snapshot.get_authorized_user(claims.user_name, claims.agent_id, claims.consent_id)
    # A consent that is newer than a restored backup has no row, so it cannot be in `revoked_consents`.
    predates_restore = claims.expires_at - ACCESS_TOKEN_LIFETIME_S < snapshot.restored_at
    if user is None or user.id != claims.user_id or predates_restore:
        return None
    attributes = {"groups": list(user.spec.groups), **({"email": user.spec.email} if user.spec.email else {})}
    subject = VerifiedSubject(claims.user_name, USER_ORIGIN, attributes, consent_id=claims.consent_id)
    return Credential(snapshot.agents_by_id[claims.agent_id], subject=subject)
