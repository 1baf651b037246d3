"""The notification queue. Delivery is at least once, with the same id on every attempt."""

import time
from collections.abc import Callable, Collection
from datetime import timedelta

from django.conf import settings
from django.db import connection, transaction
from django.db.models import F
from django.db.models.functions import Now
from django.utils import timezone
from django.utils.translation import gettext as _

from toolhub.notifications.backends.base import TIMEOUT_S, DeliveryFailure
from toolhub.notifications.models import Channel, Delivery
from toolhub.notifications.specs import Notice, Topic

# The retry delays total about three days.
_RETRY_DELAYS_S = (2, 10, 60, 300, 1800, 7200, 18_000, 36_000, 50_400, 72_000, 86_400)
_LEASE = timedelta(seconds=3 * TIMEOUT_S)
_RETENTION = timedelta(days=7)
_TEST_NOTICE_TYPE = "test"


def enqueue_notice(
    notice: Notice, *, topic: Topic, addresses: Callable[[], list[str]], groups: Collection[str] = (), about: str = ""
) -> None:
    """`addresses` returns the default recipients, for an email channel whose `to` is empty."""
    deliveries = []
    for channel in Channel.objects.all():
        spec = channel.spec
        if topic in spec.events and not (spec.groups and groups and set(spec.groups).isdisjoint(groups)):
            for address in (spec.to or addresses()) if spec.backend.has_recipients else [""]:
                deliveries.append(Delivery(channel=channel.name, notice=notice, address=address, about=about))
    Delivery.objects.bulk_create(deliveries)


def delete_pending_deliveries(*, about: str) -> None:
    Delivery.objects.filter(about=about, state=Delivery.State.WAITING).delete()


def send_test_notice(*, channel: Channel, address: str | None) -> Delivery:
    """Enqueue a test notice like any other, and wait for its single delivery attempt."""
    spec = channel.spec
    notice = Notice(
        type=_TEST_NOTICE_TYPE, title=_("A test from Toolhub"), text=_("This channel works."), link=settings.TOOLHUB_URL
    )
    delivery = Delivery.objects.create(
        channel=channel.name, notice=notice, address=next(iter(spec.to), address or spec.sender or "")
    )
    deadline = time.monotonic() + TIMEOUT_S + 2
    while delivery.state == Delivery.State.WAITING and time.monotonic() < deadline:
        connection.close()
        time.sleep(0.1)
        delivery.refresh_from_db()
    return delivery


@transaction.atomic
def claim_due_deliveries(name: str) -> tuple[Channel, list[Delivery]] | None:
    now, channel = timezone.now(), Channel.objects.filter(name=name).first()
    due = Delivery.objects.filter(channel=name, state=Delivery.State.WAITING, due_at__lte=Now())
    if channel is None:
        due.delete()
        return None
    claimed = list(due.select_for_update(skip_locked=True).order_by("due_at")[: channel.spec.backend.batch_size])
    Delivery.objects.filter(pk__in=[delivery.pk for delivery in claimed]).update(due_at=now + _LEASE)
    return (channel, claimed) if claimed else None


def record_delivery_results(deliveries: list[Delivery], failures: list[DeliveryFailure | None]) -> None:
    now = timezone.now()
    sent_ids = [delivery.pk for delivery, failure in zip(deliveries, failures, strict=True) if failure is None]
    attempt_fields = {"tries": F("tries") + 1, "tried_at": now}
    Delivery.objects.filter(pk__in=sent_ids).update(state=Delivery.State.SENT, error="", **attempt_fields)
    for delivery, failure in zip(deliveries, failures, strict=True):
        if failure:
            is_last_attempt = (
                failure.is_final
                or delivery.tries >= len(_RETRY_DELAYS_S)
                or delivery.notice["type"] == _TEST_NOTICE_TYPE
            )
            delay_s = 0 if is_last_attempt else max(_RETRY_DELAYS_S[delivery.tries], failure.retry_after_s or 0)
            Delivery.objects.filter(pk=delivery.pk).update(
                state=Delivery.State.FAILED if is_last_attempt else Delivery.State.WAITING,
                error=failure.reason,
                due_at=now + timedelta(seconds=delay_s),
                **attempt_fields,
            )


def delete_old_deliveries() -> None:
    Delivery.objects.filter(at__lt=timezone.now() - _RETENTION).exclude(state=Delivery.State.WAITING).delete()
