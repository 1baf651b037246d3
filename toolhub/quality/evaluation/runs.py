"""Starts and executes evaluation runs. If a worker dies, another resumes the run at the first unscored item."""

import time
from contextlib import suppress
from datetime import timedelta
from functools import partial

from celery import current_app
from django.db import IntegrityError, transaction
from django.db.models.functions import Now
from django.utils.translation import gettext as _
from kombu.exceptions import OperationalError

from registry.models import Tool
from toolhub.common.actors import Actor
from toolhub.common.errors import Conflict, Invalid, Problem, ToolhubError
from toolhub.common.permissions import ALL_PERMISSIONS
from toolhub.common.strict_json import escape_unstorable
from toolhub.discovery.models import Ranking
from toolhub.execution.domain.snapshot import RANKING
from toolhub.quality.evaluation.checks import score_without_model
from toolhub.quality.evaluation.context import EvaluationContext, apply_drafts, get_live_snapshot
from toolhub.quality.evaluation.model_scoring import score_with_model
from toolhub.quality.language_models import validate_model_name
from toolhub.quality.models import LanguageModel, RegressionSet, Result, Run
from toolhub.quality.sets import add_items, get_set
from toolhub.quality.specs import ItemSpec, RunRequest, Step

EVALUATE_TASK = "quality.evaluate"
_LEASE = timedelta(minutes=5)
_MAX_CONSECUTIVE_FAILURES = 5


@transaction.atomic
def start_run(*, actor: Actor, request: RunRequest) -> Run:
    tool = Tool.get_by_name(request.tool, actor.permissions) if request.tool else None
    if request.set:
        regression_set = get_set(request.set)
    elif tool:
        regression_set = _create_examples_set(actor, tool)
    else:
        raise Invalid(Problem(("set",), _("is required.")))
    if not (total := regression_set.items.count()):
        raise Conflict(_("The set “{name}” has no cases yet.").format(name=regression_set.name))
    run = Run.objects.create(
        set=regression_set,
        drafts={tool.name: tool.latest_number} if tool else _get_draft_versions() if request.draft else {},
        trial_of=tool.name if tool and not request.set else "",
        model=validate_model_name(request.model, actor.permissions),
        created_by=actor.name,
        total=total,
    )
    transaction.on_commit(partial(_enqueue_run, run.pk))
    return run


def resume_stalled_runs() -> None:
    for pk in Run.objects.filter(passed=None, leased_until__lt=Now() - timedelta(seconds=10)).values_list(
        "pk", flat=True
    ):
        _enqueue_run(pk)


def execute_run(pk: int) -> None:
    unfinished_run = Run.objects.filter(pk=pk, passed=None)
    if not unfinished_run.filter(leased_until__lte=Now()).update(leased_until=Now() + _LEASE):
        return
    run = Run.objects.select_related("set").get(pk=pk)
    try:
        _score_items(run)
        failure_reason = _get_failure_reason(run)
    except ToolhubError as error:
        failure_reason = _("It could not be finished: {why}").format(why=error)
    except IntegrityError:
        failure_reason = _("Its set changed while it ran.")
    unfinished_run.update(passed=not failure_reason, verdict=escape_unstorable(failure_reason))


def _score_items(run: Run) -> None:
    context = EvaluationContext(apply_drafts(get_live_snapshot(), run.drafts, without_examples=run.trial_of))
    model = LanguageModel.objects.get(name=validate_model_name(run.model, ALL_PERMISSIONS)).spec if run.model else None
    items = list(run.set.items.exclude(pk__in=run.results.values("item")))
    unsaved_results: list[Result] = []
    saved_at, consecutive_failures = time.monotonic(), 0
    for item in items:
        result = score_with_model(context, item.spec, model) if model else score_without_model(context, item.spec)
        result.run, result.item, result.why = run, item, escape_unstorable(result.why)
        unsaved_results.append(result)
        consecutive_failures = consecutive_failures + 1 if result.endpoint_failed else 0
        if item is items[-1] or consecutive_failures or time.monotonic() - saved_at > 0.3:
            Result.objects.bulk_create(unsaved_results, ignore_conflicts=True)
            Run.objects.filter(pk=run.pk).update(done=run.results.count(), leased_until=Now() + _LEASE)
            unsaved_results, saved_at = [], time.monotonic()
        if consecutive_failures == _MAX_CONSECUTIVE_FAILURES:
            return


def _get_failure_reason(run: Run) -> str:
    """Return the reason why `run` failed, or "" if it passed."""
    if endpoint_failure := run.results.filter(endpoint_failed=True).first():
        message = _("The model's endpoint failed on {count} cases, which are not scored. {why}")
        message = message.format(count=run.results.filter(endpoint_failed=True).count(), why=endpoint_failure.why)
        if (skipped_count := run.total - run.results.count()) > 0:
            return _("It stopped with {count:,} cases untried.").format(count=skipped_count) + f" {message}"
        return message
    scored_count, failed_results = run.results.exclude(passed=None).count(), run.results.filter(passed=False)
    if not scored_count:
        return _("No case could be scored. Search examples are left out, and some cases need a model.")
    if 100 * (scored_count - failed_results.count()) < run.set.pass_percent * scored_count:
        return _("{failed:,} of {scored:,} cases failed.").format(failed=failed_results.count(), scored=scored_count)
    # Changing the set resets the baseline: runs older than changed_at are ignored.
    baseline_run = run.set.runs.filter(passed=True, model=run.model, created_at__gte=run.set.changed_at).first()
    if baseline_run and (
        regression_count := failed_results.filter(
            item__in=baseline_run.results.filter(passed=True).values("item")
        ).count()
    ):
        return _("{count:,} cases fail that passed in run {number}.").format(
            count=regression_count, number=baseline_run.pk
        )
    return ""


def _get_draft_versions() -> dict[str, int]:
    drafts = dict(Tool.objects.filter(has_draft=True).values_list("name", "latest_number"))
    ranking = Ranking.objects.first()
    newest_version = ranking.versions.first() if ranking else None
    return drafts | ({RANKING: newest_version.number} if newest_version and not newest_version.was_live else {})


def _create_examples_set(actor: Actor, tool: Tool) -> RegressionSet:
    if not tool.spec.examples:
        raise Conflict(_("Give {tool} some example requests first.").format(tool=tool.name))
    name = f"{tool.name[:55]}-examples"
    specs = [ItemSpec(request=request, steps=[Step(tool=tool.name)]) for request in tool.spec.examples]
    add_items(actor=actor, name=name, specs=specs)
    return get_set(name)


def _enqueue_run(pk: int) -> None:
    # If publishing fails, quality.resume_runs requeues the run.
    with suppress(OperationalError, OSError):
        current_app.send_task(EVALUATE_TASK, args=[pk], retry=False)
