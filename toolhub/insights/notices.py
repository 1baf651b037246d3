"""Sends alerts and checkpoints to notification channels."""

import msgspec
from django.conf import settings
from django.utils.translation import gettext as _

from audit.checkpoints import build_latest_checkpoint
from audit.models import Alert
from toolhub.access.models import User
from toolhub.common.templating import as_text
from toolhub.notifications.deliveries import enqueue_notice
from toolhub.notifications.specs import Notice


def notify_of_alert(alert: Alert) -> None:
    notice = Notice(
        type="alert.raised",
        title=alert.get_kind_display(),
        text=str(alert),
        link=settings.TOOLHUB_URL + alert.get_absolute_url(),
        data={"id": alert.pk, "kind": alert.kind, "target": alert.target},
    )
    enqueue_notice(notice, topic="alerts", addresses=_get_auditor_emails)


def send_checkpoint() -> None:
    if checkpoint := build_latest_checkpoint():
        notice = Notice(
            type="audit.checkpoint",
            title=_("Audit checkpoint"),
            text=as_text(checkpoint),
            data=msgspec.to_builtins(checkpoint),
        )
        enqueue_notice(notice, topic="checkpoints", addresses=_get_auditor_emails)


def _get_auditor_emails() -> list[str]:
    return [user.email for user in User.objects.all() if user.may_audit and user.email]
