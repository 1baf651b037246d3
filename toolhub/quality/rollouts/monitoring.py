"""Updates the statistics of running rollouts asynchronously, and rolls back significantly worse candidates."""

from contextlib import suppress

import msgspec
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from audit.alerts import raise_alert
from audit.consumers import Span, build_span_filter, consume_batch
from audit.models import Alert, Call
from audit.records import INTERNAL_ENTRY_POINTS
from toolhub.common.actors import SYSTEM
from toolhub.common.errors import Conflict
from toolhub.common.isolation import isolate_failure
from toolhub.discovery.models import Pick
from toolhub.discovery.recall import MAX_HIT_RANK
from toolhub.discovery.specs import DEFAULT_NAME
from toolhub.execution.domain.snapshot import RANKING
from toolhub.execution.models import Feedback
from toolhub.quality.models import Rollout
from toolhub.quality.rollouts.arms import Arms
from toolhub.quality.rollouts.lifecycle import (
    end_rollout,
    get_call_outcomes,
    get_live_version_number,
    get_running_rollouts,
)


def check_rollouts() -> bool:
    has_backlog = consume_batch("canaries", ["audit_call"], _count_calls)
    for rollout in get_running_rollouts():
        # A user may have ended the rollout concurrently.
        with isolate_failure(f"Check of rollout {rollout.pk}"), suppress(Conflict):
            if get_live_version_number(rollout.tool) != rollout.base:
                was_published = get_live_version_number(rollout.tool) == rollout.candidate
                end_rollout(
                    actor=SYSTEM,
                    rollout=rollout,
                    state=Rollout.State.RELEASED if was_published else Rollout.State.SUPERSEDED,
                )
            elif rollout.percent and (reason := get_arm_statistics(rollout).describe_regression()):
                end_rollout(actor=SYSTEM, rollout=rollout, state=Rollout.State.ROLLED_BACK, reason=reason)
                raise_alert(
                    kind=Alert.Kind.ROLLBACK,
                    target_kind="tool" if rollout.tool else "ranking",
                    target=rollout.tool or DEFAULT_NAME,
                )
    return has_backlog


def get_arm_statistics(rollout: Rollout) -> Arms:
    period = rollout.canary_since, rollout.ended_at or timezone.now()
    arms = msgspec.convert(rollout.arms, Arms, strict=False, str_keys=True)
    for arm, number in ((arms.base, rollout.base), (arms.candidate, rollout.candidate)) if rollout.canary_since else ():
        if rollout.tool == RANKING:
            picks = Pick.objects.filter(search__ranking=number, search__at__range=period)
            arm.calls, arm.misses = picks.count(), picks.exclude(rank__lte=MAX_HIT_RANK).count()
        else:
            feedback = Feedback.objects.filter(tool=rollout.tool, version=number, at__range=period)
            arm.good_feedback, arm.bad_feedback = (
                feedback.filter(is_good=is_good).count() for is_good in (True, False)
            )
    return arms


def _count_calls(span: Span) -> None:
    for rollout in get_running_rollouts().filter(percent__gt=0).exclude(tool=RANKING).select_for_update():
        with isolate_failure(f"Counting the calls of rollout {rollout.pk}"), transaction.atomic():
            arms = msgspec.convert(rollout.arms, Arms, strict=False, str_keys=True)
            calls = _get_span_calls(span).filter(tool=rollout.tool, at__gte=rollout.canary_since)
            for arm, number in ((arms.base, rollout.base), (arms.candidate, rollout.candidate)):
                arm.add_calls(get_call_outcomes(calls.filter(version=number)))
            Rollout.objects.filter(pk=rollout.pk).update(arms=msgspec.to_builtins(arms))


def _get_span_calls(span: Span) -> QuerySet[Call]:
    return Call.objects.filter(build_span_filter(span), replay_of=None).exclude(door__in=INTERNAL_ENTRY_POINTS)
