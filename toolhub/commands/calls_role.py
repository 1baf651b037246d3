"""The worker that runs calls."""

from argparse import Namespace

from toolhub.celery import CALLS_QUEUE
from toolhub.commands.roles import check_database_if_reachable, consume_queue
from toolhub.execution.worker.process import worker_loop
from toolhub.workflows.scheduler import WorkflowScheduler


def run_calls_worker(arguments: Namespace) -> None:
    check_database_if_reachable()
    worker_loop.start(WorkflowScheduler)
    try:
        consume_queue(CALLS_QUEUE)
    finally:
        worker_loop.drain_calls()
