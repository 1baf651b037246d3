import logging
import ssl
import time
from typing import Any

from celery import Celery, Task
from django.conf import settings
from django.db import OperationalError, connection
from kombu.exceptions import OperationalError as BrokerError

from toolhub.common.memory import release_free_memory
from toolhub.execution.coordination.dispatch import RUN_CALLS

CALLS_QUEUE, JOBS_QUEUE = "toolhub-calls", "toolhub-jobs"

_TASK_INTERVALS_S = {
    "audit.seal": 2,
    "audit.index_arguments": 3,
    "discovery.embed": 2,
    "discovery.match_searches": 3,
    "insights.roll_up": 3,
    "insights.watch": 20,
    "quality.notice": 3,
    "quality.watch_rollouts": 2,
    "quality.compare_choices": 10,
    "quality.resume_runs": 20,
    "registry.queue_due_work": 10,
    "execution.delete_originals": 60,
    "execution.remove_subject_tokens": 60,
    "execution.maintain": 3600,
    "calls.apply_retention": 3600,
    "insights.maintain": 3600,
    "oauth.maintain": 3600,
}

_TASK_PACKAGES = ("calls", "discovery", "execution", "insights", "oauth", "quality", "simulation")

logger = logging.getLogger(__name__)


class _Task(Task):  # type: ignore[type-arg]
    def __call__(self, *args: Any, **kwargs: Any) -> None:
        started_at = time.monotonic()
        try:
            self.run(*args, **kwargs)
        except OperationalError, BrokerError:
            # The scheduler enqueues the task again.
            logger.warning("Task %s was deferred because PostgreSQL or Valkey is unavailable.", self.name)
        finally:
            connection.close()
            if time.monotonic() - started_at > 1:
                release_free_memory()


app = Celery(
    "toolhub",
    include=["audit.tasks", "registry.tasks", *(f"toolhub.{name}.tasks" for name in _TASK_PACKAGES)],
    fixups=[],
    task_cls=_Task,
)
app.conf.update(
    broker_url=settings.TOOLHUB_REDIS_URL.replace("unix://", "redis+socket://", 1).replace("?db=", "?virtual_host="),
    # Kombu's default for rediss:// is CERT_NONE. The URL's own ssl_ options, such as ssl_ca_certs, replace these.
    broker_use_ssl=settings.TOOLHUB_REDIS_URL.startswith("rediss://")
    and {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True},
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    broker_transport_options={
        "socket_timeout": 2,
        "socket_connect_timeout": 2,
        "max_retries": 0,
        # Messages contain only committed ids, so the broker does not need to retain unacknowledged messages.
        "ack_emulation": False,
    },
    task_default_queue=JOBS_QUEUE,
    task_routes={RUN_CALLS: {"queue": CALLS_QUEUE}},
    task_ignore_result=True,
    worker_prefetch_multiplier=16,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
    beat_scheduler="celery.beat:Scheduler",
    beat_schedule={
        task: {"task": task, "schedule": seconds, "options": {"expires": seconds}}
        for task, seconds in _TASK_INTERVALS_S.items()
    },
)
