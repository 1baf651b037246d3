"""Records, lists, revokes and expires users' consents."""

from datetime import timedelta
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from oauth2_provider.models import Application, RefreshToken, clear_expired, refresh_token_expire_timedelta

from audit.changes import begin_configuration_change, record_change
from toolhub.access.models import Agent, User
from toolhub.common.actors import Actor
from toolhub.oauth.models import Consent

UNUSED_CLIENT_LIFETIME = timedelta(days=1)
# Longer than a refresh token lives, and than a call that was made under a revoked consent can wait for approval.
_CONSENT_RETENTION = timedelta(days=32)


def list_usable_agents(user: User) -> list[Agent]:
    return [agent for agent in Agent.objects.all() if agent.spec.allows_sign_in(user.spec)]


def select_active_consents(user: User) -> QuerySet[Consent]:
    oldest = timezone.now() - refresh_token_expire_timedelta()
    consents = user.consents.filter(is_revoked=False, token_family__isnull=False, updated_at__gt=oldest)
    return consents.select_related("client", "agent")


def save_consent(*, actor: Actor, consent: Consent, action: str) -> None:
    consent.save()
    client = consent.client
    details = {"client": client.name, "client_id": client.client_id, "redirect_host": consent.redirect_host}
    after = details | {"agent": consent.agent.name}
    record_change(actor=actor, action=action, kind=User.kind, name=consent.user.name, after=after)


def revoke_consent(*, actor: Actor, consent: Consent, action: str = "client revoked") -> None:
    """Revoke every token of `consent`. The new generation makes each process reject its access tokens."""
    if consent.is_revoked:
        return
    with begin_configuration_change():
        for current in Consent.objects.select_for_update().filter(pk=consent.pk, is_revoked=False):
            current.is_revoked = True
            save_consent(actor=actor, consent=current, action=action)
            RefreshToken.revoke_family(current.token_family)


def revoke_all_consents() -> None:
    """Call this after a restore, because a backup contains refresh tokens that were later rotated or revoked."""
    with begin_configuration_change():
        Consent.objects.update(is_revoked=True)


def erase_subject(scope: Any) -> int:
    """Revoke the subject's consents. They get no change records, which would name the subject."""
    consents = Consent.objects.filter(user__name=scope.subject, is_revoked=False)
    if not consents.exists():
        return 0
    with begin_configuration_change():
        return consents.update(is_revoked=True)


def delete_expired_rows() -> None:
    clear_expired()
    now = timezone.now()
    Consent.objects.filter(updated_at__lt=now - _CONSENT_RETENTION).delete()
    Application.objects.filter(consent=None, updated__lt=now - UNUSED_CLIENT_LIFETIME).delete()
