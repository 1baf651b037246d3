"""Celery tasks for rollups, anomaly detection and maintenance."""

from celery import shared_task

from audit.consumers import drain_backlog
from toolhub.common.isolation import run_isolated
from toolhub.insights.baselines import detect_anomalies
from toolhub.insights.notices import send_checkpoint
from toolhub.insights.rollups import aggregate_next_batch, prune_minute_rollups
from toolhub.policy import violations
from toolhub.redaction import detection_index
from toolhub.redaction.suggestions import update_suggestions


@shared_task(name="insights.roll_up")
def update_rollups() -> None:
    run_isolated(_aggregate_calls, _index_violations, _index_detections)


def _aggregate_calls() -> None:
    drain_backlog(aggregate_next_batch)


def _index_violations() -> None:
    drain_backlog(violations.index_next_batch)


def _index_detections() -> None:
    drain_backlog(detection_index.index_next_batch)


@shared_task(name="insights.watch")
def watch_baselines() -> None:
    detect_anomalies()


@shared_task(name="insights.maintain")
def run_maintenance() -> None:
    run_isolated(prune_minute_rollups, send_checkpoint, update_suggestions)
