"""Celery's entry points."""

from celery import shared_task

from registry.importing import jobs

shared_task(name=jobs.RUN_IMPORT)(jobs.run_import)
shared_task(name=jobs.SYNC_SOURCE)(jobs.sync_source)
shared_task(name="registry.queue_due_work")(jobs.queue_due_work)
