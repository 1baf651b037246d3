"""Celery tasks for embedding tools and matching calls to searches."""

from celery import shared_task

from audit.consumers import drain_backlog
from toolhub.discovery.embedding import embed_pending
from toolhub.discovery.recall import match_next_batch

shared_task(name="discovery.embed")(embed_pending)


@shared_task(name="discovery.match_searches")
def match_searches() -> None:
    drain_backlog(match_next_batch)
