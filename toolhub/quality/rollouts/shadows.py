"""Evaluates a sample of live traffic against a candidate. It only reads records, so no call is delayed or repeated."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import lru_cache
from typing import Any

import msgspec
from django.utils import timezone
from django.utils.translation import gettext as _

from audit.consumers import try_advisory_lock
from audit.records import INTERNAL_ENTRY_POINTS
from toolhub.common.errors import ToolhubError
from toolhub.common.ids import compute_min_id
from toolhub.common.isolation import isolate_failure
from toolhub.common.permissions import ALL_PERMISSIONS
from toolhub.discovery.models import Search
from toolhub.discovery.recall import MAX_HIT_RANK
from toolhub.execution.domain.snapshot import RANKING
from toolhub.execution.models import CallEntry
from toolhub.quality.evaluation.chat import Chat
from toolhub.quality.evaluation.context import EvaluationContext, apply_drafts, get_live_snapshot
from toolhub.quality.language_models import validate_model_name
from toolhub.quality.models import LanguageModel, Rollout
from toolhub.quality.rollouts.lifecycle import get_running_rollouts
from toolhub.quality.specs import ItemSpec
from toolhub.simulation.replay import Shift, replay_calls

CALL_BATCH_SIZE, SEARCH_BATCH_SIZE, REQUEST_BATCH_SIZE = 200, 20, 5
# Model requests cost money, so the comparison of tool choices stops after this many.
MAX_REQUESTS = 200
_MAX_DECISION_CHANGES = 50
_COMMIT_DELAY = timedelta(seconds=1)


class ShadowComparison(msgspec.Struct):
    judged: int = 0
    changed: int = 0
    shifts: list[Shift] = []
    # Records with ids below this value have been processed.
    until: str = ""
    error: str = ""

    def add_changes(self, evaluated_count: int, changes: Iterable[Shift]) -> None:
        self.judged += evaluated_count
        changes_by_key = {msgspec.structs.astuple(change)[:5]: change for change in self.shifts}
        for change in changes:
            self.changed += change.count
            if (existing := changes_by_key.setdefault(msgspec.structs.astuple(change)[:5], change)) is not change:
                existing.count, existing.examples = (
                    existing.count + change.count,
                    [*change.examples, *existing.examples][:3],
                )
        self.shifts = sorted(changes_by_key.values(), key=lambda change: -change.count)[:_MAX_DECISION_CHANGES]


def evaluate_recent_traffic() -> None:
    for rollout in get_running_rollouts().filter(percent=0):
        _advance_comparison(
            rollout, "differences", _compare_searches if rollout.tool == RANKING else _compare_decisions
        )


def compare_choices() -> None:
    for rollout in get_running_rollouts().filter(percent=0).exclude(model=""):
        if rollout.choices.get("judged", 0) < MAX_REQUESTS:
            _advance_comparison(rollout, "choices", _compare_choices)


def _advance_comparison(
    rollout: Rollout, field: str, compare: Callable[[Rollout, ShadowComparison, dict[str, Any]], None]
) -> None:
    with (
        isolate_failure(f"Comparison of {field} for rollout {rollout.pk}"),
        try_advisory_lock(f"shadow {rollout.pk} {field}") as is_lock_acquired,
    ):
        if not is_lock_acquired:
            return
        rollout.refresh_from_db()
        comparison = msgspec.convert(getattr(rollout, field), ShadowComparison)
        since, until = (
            comparison.until or compute_min_id(rollout.started_at),
            compute_min_id(timezone.now() - _COMMIT_DELAY),
        )
        try:
            compare(rollout, comparison, {"id__gte": since, "id__lt": until})
            comparison.until, comparison.error = max(str(since), str(until)), ""
        except ToolhubError as error:
            comparison.until, comparison.error = str(until), str(error)
        Rollout.objects.filter(pk=rollout.pk).update(**{field: msgspec.to_builtins(comparison)})


def _get_contexts(rollout: Rollout) -> tuple[EvaluationContext, EvaluationContext]:
    return _build_cached_contexts(get_live_snapshot().generation, rollout.tool, rollout.candidate)


@lru_cache(maxsize=4)
def _build_cached_contexts(generation: int, name: str, candidate: int) -> tuple[EvaluationContext, EvaluationContext]:
    live = get_live_snapshot()
    return EvaluationContext(live), EvaluationContext(apply_drafts(live, {name: candidate}))


def _compare_decisions(rollout: Rollout, comparison: ShadowComparison, id_filters: dict[str, Any]) -> None:
    before, after = _get_contexts(rollout)
    result = replay_calls(
        before.snapshot, after.snapshot, CallEntry.objects.filter(tool=rollout.tool, **id_filters), CALL_BATCH_SIZE
    )
    comparison.add_changes(result.calls, result.shifts)


def _compare_searches(rollout: Rollout, comparison: ShadowComparison, id_filters: dict[str, Any]) -> None:
    for search in Search.objects.filter(**id_filters).exclude(query="").order_by("-id")[:SEARCH_BATCH_SIZE]:
        old, new = (
            context.search_tools(search.agent, search.query)[:MAX_HIT_RANK] for context in _get_contexts(rollout)
        )
        dropped_tools = [
            Shift(search.agent, name, _("offered"), _("not offered"), "", 1) for name in old if name not in new
        ]
        top_result_changes = (
            [Shift(search.agent, old[0], _("first"), _("behind {tool}").format(tool=new[0]), "", 1)]
            if new and old and old[0] != new[0]
            else []
        )
        comparison.add_changes(1, (top_result_changes or dropped_tools)[:1])


def _compare_choices(rollout: Rollout, comparison: ShadowComparison, id_filters: dict[str, Any]) -> None:
    contexts, model = (
        _get_contexts(rollout),
        LanguageModel.objects.get(name=validate_model_name(rollout.model, ALL_PERMISSIONS)).spec,
    )
    # A changed description can also attract calls meant for other tools, so sample all calls of these agents.
    agents = [
        name
        for name in contexts[0].snapshot.agents
        if not rollout.tool or rollout.tool in contexts[0].get_visible_tools(name)
    ]
    calls = CallEntry.objects.filter(agent__in=agents, **id_filters).exclude(door__in=INTERNAL_ENTRY_POINTS)[
        :CALL_BATCH_SIZE
    ]
    requests = {(call.agent, call.payload.request): call for call in calls if call.payload.request}
    for (agent, request_text), call in list(requests.items())[:REQUEST_BATCH_SIZE]:
        item = ItemSpec(request=request_text, agent=agent)
        old, new = (
            next(
                (
                    tool_call.name[:64]
                    for tool_call in Chat(
                        context.snapshot, model, context.get_tool_definitions(item), request_text
                    ).fetch_tool_calls()
                ),
                _("no tool"),
            )
            for context in contexts
        )
        comparison.add_changes(1, [Shift(agent, call.tool, old, new, "", 1, [str(call.pk)])] if old != new else [])
