"""Raises, mutes and acknowledges alerts."""

from collections.abc import Callable
from datetime import timedelta

from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone
from django.utils.translation import gettext as _

from audit.changes import record_change
from audit.models import Alert
from toolhub.common.actors import Actor
from toolhub.common.errors import Conflict

# Each listener runs in the transaction that stores a new alert.
listeners: list[Callable[[Alert], None]] = []


@transaction.atomic
def raise_alert(*, kind: Alert.Kind, target_kind: str, target: str, call_id: str | None = None) -> None:
    if Alert.objects.filter(kind=kind, target=target, muted_until__gt=Now()).exists():
        return
    alert, is_new = Alert.objects.update_or_create(
        kind=kind,
        target=target,
        acknowledged_at=None,
        defaults={"target_kind": target_kind, "call_id": call_id, "last_at": Now()},
    )
    if is_new:
        notify_listeners(alert)


def notify_listeners(alert: Alert) -> None:
    for listener in listeners:
        listener(alert)


@transaction.atomic
def mute_alert(*, actor: Actor, alert: Alert, hours: float) -> None:
    """Suppress new alerts of the same kind and target for `hours`. A value of 0 unmutes the alert."""
    if alert.kind == Alert.Kind.TAMPERING:
        raise Conflict(_("An alert about the audit trail cannot be muted."))
    alert.muted_until = timezone.now() + timedelta(hours=hours)
    alert.save(update_fields=["muted_until"])
    after = {"alert": str(alert), "hours": hours}
    record_change(actor=actor, action="alert muted", kind=alert.target_kind, name=alert.target, after=after)
    acknowledge_alert(actor=actor, alert=alert)


@transaction.atomic
def acknowledge_alert(*, actor: Actor, alert: Alert) -> None:
    if Alert.objects.filter(pk=alert.pk, acknowledged_at=None).update(
        acknowledged_at=Now(), acknowledged_by=actor.name
    ):
        after = {"alert": str(alert)}
        record_change(actor=actor, action="alert acknowledged", kind=alert.target_kind, name=alert.target, after=after)
    alert.refresh_from_db()
