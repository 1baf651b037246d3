"""Celery tasks for sealing and argument indexing."""

from celery import shared_task

from audit.argument_index import backfill_next_batch, index_next_batch
from audit.checkpoints import save_checkpoint
from audit.consumers import drain_backlog
from audit.sealing import seal_next_batch
from toolhub.common.isolation import run_isolated


@shared_task(name="audit.seal")
def seal_records() -> None:
    drain_backlog(seal_next_batch)
    save_checkpoint()


@shared_task(name="audit.index_arguments")
def index_arguments() -> None:
    # Backfill one batch per run, so that indexing of new calls is not delayed.
    run_isolated(backfill_next_batch)
    drain_backlog(index_next_batch)
