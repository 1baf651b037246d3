"""Celery tasks."""

from typing import Any

from celery import shared_task

from toolhub.execution.coordination.worker_requests import publish_result
from toolhub.simulation import replay


@shared_task(name=replay.REPLAY_DRAFT)
def replay_draft(ticket: str, **request: Any) -> None:
    publish_result(ticket, lambda: replay.replay_draft(**request))
