"""The jobs worker, the scheduler and helpers for long-running processes. Roles with more imports have own modules."""

import gc
import warnings
from argparse import Namespace
from contextlib import suppress
from typing import Any

from celery.exceptions import SecurityWarning
from django.db import OperationalError, connection

from toolhub.celery import JOBS_QUEUE, app
from toolhub.commands.setup import check_database


def check_role(arguments: Namespace) -> None:
    check_database_if_reachable()


def run_jobs_worker(arguments: Namespace) -> None:
    """Run imports and maintenance tasks in a separate process, so that they never delay a call."""
    check_database_if_reachable()
    consume_queue(JOBS_QUEUE, pool="threads", concurrency=8, prefetch_multiplier=1)


def consume_queue(queue: str, pool: str = "solo", concurrency: int = 1, **options: Any) -> None:
    # Celery warns about pickle when it runs as root, but these messages are JSON.
    warnings.simplefilter("ignore", SecurityWarning)
    quiet_options: dict[str, Any] = {
        "quiet": True,
        "without_gossip": True,
        "without_mingle": True,
        "without_heartbeat": True,
    }
    consumer = app.Worker(queues=[queue], pool=pool, concurrency=concurrency, **quiet_options, **options)
    configure_garbage_collector()
    consumer.start()


def run_scheduler(arguments: Namespace) -> None:
    # The scheduler sends tasks by name, so it does not need to import them.
    app.conf.include = []
    app.Beat(quiet=True).run()


def check_database_if_reachable() -> None:
    """Check the database, but ignore connection errors: a process must be able to start during an outage."""
    with suppress(OperationalError):
        check_database()
    connection.close()


def configure_garbage_collector() -> None:
    """Freeze the objects created at startup, which are never freed, so that the garbage collector skips them."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
