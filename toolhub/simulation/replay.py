"""Reports which recorded calls a configuration change would decide differently."""

import dataclasses
from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any

import msgspec
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from approvals import policies as approval_policies
from approvals.kinds import APPROVAL_POLICIES
from audit.records import INTERNAL_ENTRY_POINTS
from registry.selectors import Catalogue, ValidationResult, get_catalogue
from toolhub.access.kinds import ROLES
from toolhub.access.roles import validate_role
from toolhub.common.errors import Forbidden, raise_if_any
from toolhub.common.kinds import Kind
from toolhub.common.permissions import Permissions
from toolhub.common.specs import Spec
from toolhub.execution.coordination.worker_requests import run_on_worker
from toolhub.execution.domain.snapshot import Snapshot
from toolhub.execution.models import CallEntry
from toolhub.execution.runtime.snapshot_cache import load_snapshot_in_transaction
from toolhub.execution.storage.scans import iter_record_batches
from toolhub.policy.services import POLICIES, validate_policy
from toolhub.policy.traces import PolicyTrace
from toolhub.simulation.recorded_inputs import AuditLogInputs, LookupLoader
from toolhub.simulation.simulator import Simulator

DEFAULT_CALLS = 100_000
REPLAY_DRAFT = "execution.replay_draft"
_MAX_EXAMPLES = 3
_MAX_CHANGES = 100


class Shift(msgspec.Struct):
    agent: str
    tool: str
    before: str
    after: str
    why: str
    count: int = 0
    examples: list[str] = []
    # How the draft's business policies evaluate the first of `examples`.
    policies: list[PolicyTrace] = []


class Replay(msgspec.Struct):
    calls: int = 0
    changed: int = 0
    since: datetime | None = None
    # The most frequent first.
    shifts: list[Shift] = []


# Each kind's `section` is also its field in a Snapshot.
REPLAYABLE_KINDS: dict[Kind, Callable[[Any, Catalogue], ValidationResult]] = {
    ROLES: validate_role,
    APPROVAL_POLICIES: approval_policies.validate_policy,
    POLICIES: validate_policy,
}


def replay_on_worker(kind: Kind, spec: Spec, permissions: Permissions) -> Replay:
    """Replay recorded calls on a worker against `spec`, an unsaved role or policy."""
    raise_if_any(REPLAYABLE_KINDS[kind](spec, get_catalogue()).errors)
    if "see_payloads" not in permissions.global_verbs:
        raise Forbidden(_("A replay reads arguments and results, which you may not see."))
    return run_on_worker(REPLAY_DRAFT, Replay, section=kind.section, document=spec.to_document())


def replay_draft(section: str, document: dict[str, Any]) -> Replay:
    live = load_snapshot_in_transaction()
    [spec] = (kind.spec.load(document) for kind in REPLAYABLE_KINDS if kind.section == section)
    draft = dataclasses.replace(live, **{section: getattr(live, section) | {spec.name: spec}})
    return replay_calls(live, draft, CallEntry.objects.all())


def replay_calls(before: Snapshot, after: Snapshot, calls: QuerySet[CallEntry], limit: int = DEFAULT_CALLS) -> Replay:
    """Evaluate each call under both `before` and `after`, so that unrelated changes since the call do not appear."""
    result, simulators = Replay(), (Simulator(before), Simulator(after))
    changes: dict[tuple[str, ...], Shift] = {}
    is_affected = cache(
        lambda agent, tool: _get_decision_inputs(before, agent, tool) != _get_decision_inputs(after, agent, tool)
    )
    calls = calls.exclude(door__in=INTERNAL_ENTRY_POINTS).filter(replay_of=None).exclude(tool="")
    if first_id := calls.order_by("-id").values_list("id", flat=True)[limit - 1 : limit].first():
        calls = calls.filter(id__gte=first_id)
    for batch in iter_record_batches(calls):
        result.calls, result.since = result.calls + len(batch), result.since or batch[0].metadata.at
        batch = [record for record in batch if is_affected(record.metadata.agent, record.metadata.tool)]
        loader = LookupLoader([record.metadata.id for record in batch])
        for record in batch:
            metadata, inputs = record.metadata, AuditLogInputs(loader, record.metadata.id)
            old_result, new_result = (simulator.evaluate_call(record, inputs) for simulator in simulators)
            # A call that cannot be evaluated must not be reported as unchanged.
            if old_result.summary != new_result.summary or new_result.needs_redacted_value:
                cause = (new_result.monitored_violations if new_result.summary == "flagged" else new_result.decisions)[
                    -1
                ]
                key = (metadata.agent, metadata.tool, old_result.summary, new_result.summary, cause.by)
                change = changes.get(key) or changes.setdefault(key, Shift(*key))
                change.count += 1
                change.examples = [metadata.id, *change.examples[: _MAX_EXAMPLES - 1]]
                change.policies = new_result.build_traces()
    result.changed = sum(change.count for change in changes.values())
    result.shifts = sorted(changes.values(), key=lambda change: -change.count)[:_MAX_CHANGES]
    return result


def _get_decision_inputs(snapshot: Snapshot, agent_name: str, tool_name: str) -> object:
    """Return all configuration that determines the decision on this agent's calls to this tool."""
    agent, tool = snapshot.agents.get(agent_name), snapshot.tools.get(tool_name)
    if agent is None or tool is None:
        return None
    totals = snapshot.get_totals(agent, tool)
    # A total links this tool's calls to those of other tools, whose configuration may have changed.
    return (
        totals and id(snapshot),
        agent.spec,
        tool.spec,
        snapshot.get_grants(agent, tool, None),
        snapshot.get_denials(agent, tool),
        snapshot.get_approval_policies(tool),
        [policy.spec for policy in snapshot.get_policies(agent, tool)],
    )
