"""Starts, adjusts and ends rollouts. Each operation is a configuration change."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from django.db.models import Case, F, QuerySet, When
from django.utils import timezone
from django.utils.translation import gettext as _

from audit.changes import begin_configuration_change, record_change
from audit.models import Call
from registry import tools
from registry.models import Tool, ToolVersion
from registry.tool_checks import validate_tool
from toolhub.common.actors import Actor
from toolhub.common.errors import Conflict, raise_if_any
from toolhub.discovery.models import RankingVersion
from toolhub.discovery.rankings import get_live_ranking, publish_ranking
from toolhub.discovery.specs import DEFAULT_NAME
from toolhub.execution.domain.snapshot import RANKING
from toolhub.execution.models import Feedback
from toolhub.quality.language_models import validate_model_name
from toolhub.quality.models import Rollout
from toolhub.quality.rollouts.arms import Arms
from toolhub.quality.specs import RolloutRequest

State = Rollout.State
_EARLIER_CALLS = 1000


def get_running_rollouts() -> QuerySet[Rollout]:
    return Rollout.objects.filter(state=State.RUNNING)


def get_live_version_number(name: str) -> int | None:
    if name == RANKING:
        return get_live_ranking().number
    return Tool.objects.filter(name=name).values_list("live__number", flat=True).first()


def iter_candidate_definitions() -> Iterator[dict[str, Any]]:
    for name, number in get_running_rollouts().values_list("tool", "candidate"):
        yield from ToolVersion.objects.filter(tool__name=name, number=number).values_list("definition", flat=True)


def start_rollout(*, actor: Actor, request: RolloutRequest) -> Rollout:
    """Start a rollout with the newest version as its candidate."""
    with begin_configuration_change():
        name = request.tool or RANKING
        newest_number = (
            Tool.get_by_name(name, actor.permissions).latest_number if request.tool else RankingVersion.objects.count()
        )
        if (base := get_live_version_number(name)) in (None, newest_number):
            raise Conflict(_("A rollout needs a live version and a newer draft."))
        for previous_rollout in get_running_rollouts().filter(tool=name):
            end_rollout(actor=actor, rollout=previous_rollout, state=State.SUPERSEDED)
        rollout = Rollout(
            tool=name,
            base=base,
            candidate=newest_number,
            model=validate_model_name(request.model, actor.permissions),
            started_by=actor.name,
        )
        _set_percent(actor, rollout, request.percent)
        return rollout


def set_rollout_percent(*, actor: Actor, rollout: Rollout, percent: int) -> None:
    with _lock_running_rollout(rollout):
        _set_percent(actor, rollout, percent)


def release_rollout(*, actor: Actor, rollout: Rollout) -> None:
    with _lock_running_rollout(rollout):
        if rollout.tool == RANKING:
            publish_ranking(actor=actor, number=rollout.candidate)
        else:
            tools.publish_version(actor=actor, name=rollout.tool, number=rollout.candidate, revision=None)
        end_rollout(actor=actor, rollout=rollout, state=State.RELEASED)


def end_rollout(*, actor: Actor, rollout: Rollout, state: str, reason: str = "") -> None:
    with begin_configuration_change():
        if not get_running_rollouts().filter(pk=rollout.pk).update(state=state, reason=reason, ended_at=timezone.now()):
            raise Conflict(_("This rollout has ended."))
        _record_rollout_change(actor, rollout, "rollout ended", {"as": state, "reason": reason})


def get_call_outcomes(calls: QuerySet[Call]) -> QuerySet[Call, tuple[Any, ...]]:
    return calls.values_list("error_code", Case(When(attempts__gt=0, then=F("upstream_ms"))))


@contextmanager
def _lock_running_rollout(rollout: Rollout) -> Iterator[None]:
    with begin_configuration_change():
        rollout.refresh_from_db(from_queryset=Rollout.objects.select_for_update())
        if rollout.state != State.RUNNING or get_live_version_number(rollout.tool) != rollout.base:
            raise Conflict(_("This rollout has ended."))
        yield


def _set_percent(actor: Actor, rollout: Rollout, percent: int) -> None:
    if percent:
        _validate_candidate(actor, rollout)
    if percent and not rollout.arms:
        recent_calls = Call.objects.filter(tool=rollout.tool, version=rollout.base).order_by("-id")[:_EARLIER_CALLS]
        arms = Arms()
        arms.earlier.add_calls(get_call_outcomes(recent_calls))
        arms.earlier.bad_feedback = Feedback.objects.filter(
            is_good=False, call_id__in=recent_calls.values("id")
        ).count()
        rollout.arms, rollout.canary_since = msgspec.to_builtins(arms), timezone.now()
    rollout.percent = percent
    rollout.save()
    _record_rollout_change(actor, rollout, "canary set" if percent else "shadowed", {"percent": percent})


def _validate_candidate(actor: Actor, rollout: Rollout) -> None:
    """Run the publication checks on the candidate, because a canary serves it to agents."""
    if rollout.tool != RANKING:
        tool = Tool.get_by_name(rollout.tool, actor.permissions)
        version = tools.get_version(tool, rollout.candidate)
        raise_if_any(validate_tool(version.spec, actor.permissions))
        tools.run_publish_checks(actor, tool, version)
    elif RankingVersion.objects.get(number=rollout.candidate).spec.model != get_live_ranking().spec.model:
        raise Conflict(_("A change of embedding model can be evaluated and shadowed, but it has no canary."))


def _record_rollout_change(actor: Actor, rollout: Rollout, action: str, detail: dict[str, Any]) -> None:
    kind, name = ("tool", rollout.tool) if rollout.tool else ("ranking", DEFAULT_NAME)
    record_change(actor=actor, action=action, kind=kind, name=name, after={"candidate": rollout.candidate, **detail})
