"""Celery's entry points."""

from datetime import timedelta

from celery import shared_task
from django.contrib.sessions.backends.db import SessionStore
from django.db import transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone

from audit.partitions import ensure_partitions
from toolhub.common.isolation import run_isolated
from toolhub.credentials import connections
from toolhub.credentials.models import PendingConnection
from toolhub.execution.coordination.dispatch import RUN_CALLS
from toolhub.execution.models import (
    Budget,
    IdempotencyKey,
    McpSession,
    OpenCall,
    RunningTotal,
    Settlement,
    TotalEntry,
    UnknownOutcome,
    UserRequest,
    WriteTurn,
)
from toolhub.execution.storage.redaction import MASKED_RETENTION
from toolhub.execution.worker.process import worker_loop
from toolhub.notifications.deliveries import delete_old_deliveries
from toolhub.redaction.models import Original


@shared_task(name=RUN_CALLS)
def run_calls(call_ids: list[str]) -> None:
    worker_loop.submit_calls(call_ids)


@shared_task(name="execution.maintain")
def run_maintenance() -> None:
    run_isolated(
        ensure_partitions, _delete_expired_rows, SessionStore.clear_expired, _drop_idle_totals, delete_old_deliveries
    )


@shared_task(name="execution.remove_subject_tokens")
def remove_subject_tokens() -> None:
    connections.remove_subject_tokens(OpenCall.objects.all())


@shared_task(name="execution.delete_originals")
def delete_expired_originals() -> None:
    now, unsettled = timezone.now(), UnknownOutcome.objects.filter(state=Settlement.OPEN)
    Original.objects.filter(
        ~Exists(OpenCall.objects.filter(id=OuterRef("parent_id"))),
        ~Exists(unsettled.filter(id=OuterRef("call_id"))),
        expires_at__lt=now,
    ).delete()
    UserRequest.objects.filter(at__lt=now - MASKED_RETENTION).exclude(encrypted_text="").update(encrypted_text="")


def _delete_expired_rows() -> None:
    IdempotencyKey.objects.filter(expires_at__lt=timezone.now()).delete()
    PendingConnection.objects.filter(expires_at__lt=timezone.now()).delete()
    Budget.objects.filter(expires_at__lt=timezone.now()).delete()
    WriteTurn.objects.filter(at__lt=timezone.now() - timedelta(days=2)).exclude(
        call_id__in=OpenCall.objects.values("id")
    ).delete()
    # Keep an expired session's row, so that a call approved 30 days later still gets the session loss notice.
    McpSession.objects.filter(expires_at__lt=timezone.now() - timedelta(days=32)).delete()


@transaction.atomic
def _drop_idle_totals() -> None:
    # A counted call may wait 30 days for approval, and then counts for one more full window.
    idle = RunningTotal.objects.filter(expires_at__lt=timezone.now() - timedelta(days=32))
    keys = list(idle.select_for_update(skip_locked=True).values_list("key", flat=True)[:100_000])
    TotalEntry.objects.filter(key__in=keys).delete()
    RunningTotal.objects.filter(key__in=keys).delete()
