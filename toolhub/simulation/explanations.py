"""Explains how the current configuration decides one recorded or hypothetical call."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from django.utils import timezone
from django.utils.translation import gettext as _

from audit import exported
from audit.records import CallMetadata, Decision, Payload
from registry.models import Tool
from registry.selectors import SelectorIndex
from toolhub.access.grants import GrantSet
from toolhub.access.models import Agent
from toolhub.common.errors import Forbidden
from toolhub.common.ids import generate_id
from toolhub.common.permissions import Permissions
from toolhub.common.specs import Name, ShortText, SpecStruct
from toolhub.execution.domain.plan_tools import PLAN_TOOLS
from toolhub.execution.domain.requests import AuditRecord
from toolhub.execution.domain.snapshot import Snapshot
from toolhub.execution.models import CallEntry
from toolhub.execution.runtime.snapshot_cache import load_snapshot_in_transaction
from toolhub.execution.storage.scans import iter_record_batches
from toolhub.policy.traces import PolicyTrace
from toolhub.simulation.recorded_inputs import AuditLogInputs, LookupLoader
from toolhub.simulation.simulator import Simulator


class Question(SpecStruct, kw_only=True, frozen=True):
    agent: Name
    tool: Name
    arguments: dict[str, Any] = {}
    subject: ShortText = ""
    subject_origin: ShortText = ""
    subject_attributes: dict[str, Any] = {}
    roles: list[Name] | None = None


class Explanation(msgspec.Struct):
    outcome: str
    stages: list[dict[str, Any]]
    hidden_fields: list[str]
    decisions: list[exported.Decision]
    # The agent's grants that match the tool but were not evaluated, each with the reason.
    passed_over: list[tuple[str, str]]
    policies: list[PolicyTrace]


class ExplainedCall(NamedTuple):
    explanation: Explanation
    # `explanation.decisions` with their reason codes.
    decisions: list[Decision]


def explain_hypothetical_call(question: Question, permissions: Permissions) -> ExplainedCall:
    """Totals include only this call, and no lookup or preview runs."""
    agent = Agent.get_by_name(question.agent, permissions)
    if question.tool not in PLAN_TOOLS:
        Tool.get_by_name(question.tool, permissions)
    metadata = CallMetadata(
        id=generate_id(),
        at=timezone.now(),
        door="console",
        agent=agent.name,
        agent_id=agent.pk,
        tool=question.tool,
        subject=question.subject,
        subject_origin=question.subject_origin,
    )
    payload = Payload(
        arguments_sent=question.arguments, subject_attributes=question.subject_attributes, roles=question.roles
    )
    return _build_explanation(AuditRecord(metadata, payload), None)


def explain_recorded_call(entry: CallEntry, permissions: Permissions) -> ExplainedCall:
    if entry.redact_for_permissions(permissions).hides_payload:
        raise Forbidden(_("An explanation reads the call's arguments, which you may not see."))
    call_id = str(entry.pk)
    [[record]] = iter_record_batches(CallEntry.objects.filter(pk=call_id))
    return _build_explanation(record, AuditLogInputs(LookupLoader([call_id]), call_id))


def _build_explanation(record: AuditRecord, inputs: AuditLogInputs | None) -> ExplainedCall:
    snapshot = load_snapshot_in_transaction()
    result = Simulator(snapshot).evaluate_call(record, inputs, use_recorded_totals=True)
    stages = [{"by": group, "quorum": quorum} for group, quorum in result.stages]
    skipped_grants = list(_iter_skipped_grants(snapshot, record))
    decisions = exported.export_decisions(result.decisions)
    explanation = Explanation(
        result.outcome, stages, list(result.hidden_fields), decisions, skipped_grants, result.build_traces()
    )
    return ExplainedCall(explanation, result.decisions)


def _iter_skipped_grants(snapshot: Snapshot, record: AuditRecord) -> Iterator[tuple[str, str]]:
    agent, tool = snapshot.agents.get(record.metadata.agent), snapshot.tools.get(record.metadata.tool)
    if agent is None or tool is None:
        return
    grants = GrantSet(snapshot.roles[name] for name in agent.spec.roles)
    effective_grants, roles = grants.get_effective_grants(tool.spec), record.payload.roles
    for held in SelectorIndex((held.grant, held) for held in grants.all).find_matches(tool.spec):
        if grants.is_denied_unconditionally(tool.spec):
            yield str(held), _("A deny rule beats it.")
        elif held not in effective_grants:
            yield str(held), _("Another grant names the tool exactly.")
        elif roles is not None and held.role not in roles:
            yield str(held), _("The host left this role out.")
