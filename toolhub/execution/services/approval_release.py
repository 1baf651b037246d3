"""Dispatches a held call once its approval request is closed."""

from functools import partial

from django.db import transaction
from django.db.models.functions import Now

from approvals.models import ApprovalRequest, ApprovalState
from toolhub.execution.coordination.dispatch import send_to_workers
from toolhub.execution.models import CallStage, OpenCall


def release_call(request: ApprovalRequest) -> None:
    stage = CallStage.QUEUED if request.state == ApprovalState.APPROVED else CallStage.CLOSING
    OpenCall.objects.filter(pk=request.pk, stage=CallStage.HELD).update(stage=stage, due_at=Now(), queued_at=Now())
    transaction.on_commit(partial(send_to_workers, [str(request.pk)]))
