"""Celery tasks."""

from celery import shared_task

from toolhub.calls.erasure import apply_retention

shared_task(name="calls.apply_retention")(apply_retention)
