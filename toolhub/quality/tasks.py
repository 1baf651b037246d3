"""Celery tasks of the quality app."""

from celery import shared_task

from audit.consumers import drain_backlog
from toolhub.common.isolation import isolate_failure
from toolhub.discovery import embedding
from toolhub.quality.detection import detect_next_batch
from toolhub.quality.evaluation import runs
from toolhub.quality.rollouts import shadows
from toolhub.quality.rollouts.lifecycle import iter_candidate_definitions
from toolhub.quality.rollouts.monitoring import check_rollouts

embedding.candidate_providers.append(iter_candidate_definitions)
shared_task(name=runs.EVALUATE_TASK)(runs.execute_run)
shared_task(name="quality.resume_runs")(runs.resume_stalled_runs)
shared_task(name="quality.compare_choices")(shadows.compare_choices)


@shared_task(name="quality.notice")
def detect_bad_cases() -> None:
    drain_backlog(detect_next_batch)


@shared_task(name="quality.watch_rollouts")
def watch_rollouts() -> None:
    with isolate_failure("check_rollouts"):
        drain_backlog(check_rollouts)
    shadows.evaluate_recent_traffic()
