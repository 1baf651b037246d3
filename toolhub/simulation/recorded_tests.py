"""Converts a recorded call into a test of a business policy."""

import dataclasses
from typing import Any

from django.utils.translation import gettext as _
from msgspec.structs import replace

from audit.records import RULE_ENTRY_POINTS
from registry.selectors import SelectorIndex, get_catalogue
from toolhub.access.models import Agent
from toolhub.common.actors import Actor
from toolhub.common.errors import Forbidden, Invalid, Problem
from toolhub.common.permissions import Permissions
from toolhub.execution.domain.requests import AuditRecord
from toolhub.execution.models import CallEntry
from toolhub.execution.runtime.snapshot_cache import load_snapshot_in_transaction
from toolhub.execution.storage.scans import iter_record_batches
from toolhub.policy.evaluator import covers_tool
from toolhub.policy.graph import HISTORY, LOOKUPS
from toolhub.policy.inputs import InputError, LookupRequest
from toolhub.policy.models import BusinessPolicy
from toolhub.policy.services import add_test
from toolhub.policy.specs import BusinessPolicySpec, PolicyTest
from toolhub.policy.traces import convert_to_json
from toolhub.simulation.recorded_inputs import AuditLogInputs, LookupLoader
from toolhub.simulation.simulator import Simulator


class _MaskedInputs(AuditLogInputs):
    def find_lookup(self, request: LookupRequest) -> AuditRecord | None:
        """Drop the unmasked result, because a test is stored and exported as plaintext."""
        record = super().find_lookup(request)
        return record and AuditRecord(record.metadata, replace(record.payload, encrypted_data=""))


def list_covering_policies(entry: CallEntry, permissions: Permissions) -> list[BusinessPolicy]:
    """Return the policies that cover `entry` now, or none if its payload is erased or hidden from `permissions`."""
    if entry.redact_for_permissions(permissions).payload.is_erased or entry.door in RULE_ENTRY_POINTS:
        return []
    policies = list(BusinessPolicy.filter_permitted(permissions))
    agent = Agent.objects.filter(name=entry.agent).first()
    if not (policies and agent and (tool := get_catalogue().tools.get(entry.tool))):
        return []
    return [
        policy
        for policy in SelectorIndex((policy.spec.selector, policy) for policy in policies).find_matches(tool)
        if policy.spec.covers_agent(agent.spec) and any(covers_tool(rule, tool.name) for rule in policy.spec.rules)
    ]


def add_recorded_test(*, actor: Actor, entry: CallEntry, policy_name: str) -> PolicyTest:
    if entry.redact_for_permissions(actor.permissions).hides_payload:
        raise Forbidden(_("A test copies the call's arguments, which you may not see."))
    policy = BusinessPolicy.get_by_name(policy_name, actor.permissions)
    [[record]] = iter_record_batches(CallEntry.objects.filter(pk=entry.pk))
    test = _build_test(record, policy.spec)
    add_test(actor=actor, policy=policy, test=test)
    return test


def _build_test(record: AuditRecord, spec: BusinessPolicySpec) -> PolicyTest:
    metadata, payload = record
    if payload.is_erased:
        raise _build_error(_("Its arguments have been erased."))
    snapshot = dataclasses.replace(load_snapshot_in_transaction(), policies={spec.name: spec})
    inputs = _MaskedInputs(LookupLoader([metadata.id]), metadata.id)
    simulation = Simulator(snapshot).evaluate_call(record, inputs, use_recorded_totals=True)
    if simulation.needs_redacted_value:
        raise _build_error(_("Its rules read a value that the audit log masks or omits."))
    if not simulation.policies:
        message = _("With the current configuration, it does not reach the policy {policy} (outcome: {outcome}).")
        raise _build_error(message.format(policy=spec.name, outcome=simulation.outcome))
    [result] = simulation.policies
    for rule in result.rules:
        if isinstance(rule.error, InputError):
            message = _("The rule “{name}” needs an input that is unavailable. {why}")
            raise _build_error(message.format(name=rule.rule.name, why=rule.error))
    values = {reference: value for reference, value in result.values.items() if not isinstance(value, Exception)}
    agent = snapshot.agents[metadata.agent].spec
    document: dict[str, Any] = {
        "name": f"{metadata.tool} call {metadata.id}",
        "tool": metadata.tool,
        "arguments": payload.arguments_sent if payload.arguments is None else payload.arguments,
        "subject": payload.subject_attributes | ({"id": metadata.subject} if metadata.subject else {}),
        "agent": {"name": agent.name, "owner": agent.owner or "", "roles": agent.roles},
        "now": metadata.at,
        "lookups": {reference.name: value for reference, value in values.items() if reference.root == LOOKUPS},
        # A call that named no tool has an empty name, which a test does not accept.
        "history": [call | {"tool": call["tool"] or "?"} for call in values.get(HISTORY, [])],
        "expect": {"decision": result.decision, "violations": [rule.rule.name for rule in result.violations]},
    }
    return PolicyTest.parse(convert_to_json(document))


def _build_error(reason: str) -> Invalid:
    return Invalid(Problem((), _("This call cannot become a test. {reason}").format(reason=reason)))
