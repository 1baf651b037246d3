"""Derives the narrowest role that allows an agent's recorded successful calls."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

import msgspec
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _
from msgspec.structs import replace

from audit.reason_codes import ReasonCode
from audit.records import RULE_ENTRY_POINTS
from registry.compiled import CompiledTool
from registry.graphs import Step
from registry.selectors import get_catalogue
from toolhub.access.grants import GrantSet, RoleGrant
from toolhub.access.models import Agent
from toolhub.access.roles import describe_grant_mismatch, validate_role
from toolhub.access.specs import Denial, Grant, RoleSpec
from toolhub.common.documents import to_yaml
from toolhub.common.errors import Invalid, NotFound, Problem
from toolhub.common.exact_json import encode_json
from toolhub.common.ids import compute_min_id
from toolhub.common.permissions import Permissions
from toolhub.execution.domain.plan_tools import PLAN_TOOLS, Plan
from toolhub.execution.domain.requests import AuditRecord
from toolhub.execution.domain.snapshot import AgentEntry, Snapshot
from toolhub.execution.models import CallEntry
from toolhub.execution.runtime.snapshot_cache import load_snapshot_in_transaction
from toolhub.execution.storage.scans import iter_record_batches
from toolhub.simulation.recorded_inputs import AuditLogInputs, LookupLoader
from toolhub.simulation.simulator import Simulator

DEFAULT_DAYS, MAX_DAYS = 30, 3650
_STRING_OR_ARGS = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|(?<![\w.])args\b""")


class UnusedGrant(msgspec.Struct):
    role: str
    number: int
    grant: Grant

    def format_grant(self) -> str:
        return encode_json(self.grant.to_document()).decode()


class RoleSuggestion(msgspec.Struct):
    days: int
    call_count: int
    role: RoleSpec
    unused_grants: list[UnusedGrant]
    # What to check before the role replaces the agent's roles.
    warnings: list[str]
    # A document for `toolhub apply`.
    yaml: str


class _ToolUsage:
    """The grants and parameters that the calls to one tool need. Its size does not depend on the number of calls."""

    def __init__(self, tool: CompiledTool, grants: list[RoleGrant]) -> None:
        self.tool, self._shape = tool, tool.validator.shape
        # A grant that does not fit the tool's schema refuses all of its calls.
        self.grants = [
            held
            for held in grants
            if held.grant.fixed.keys() <= self._shape.properties.keys()
            and not describe_grant_mismatch(held.grant, tool.spec)
            and self._list_required_parameters(held.grant) <= self._list_allowed_parameters(held.grant)
        ]
        # By index in `grants`: the parameters that were passed, or None if they cannot be listed.
        self.parameters: dict[int, set[str] | None] = {}

    def add_parameters(self, names: Collection[str] | None, indexes: Collection[int] = ()) -> None:
        """Without `indexes`, the grant that allows the call is unknown, so every grant counts as used."""
        for index in indexes or range(len(self.grants)):
            seen = self.parameters.get(index, set())
            if seen is None or names is None or not self._shape.properties.keys() >= set(names):
                self.parameters[index] = None
            else:
                self.parameters[index] = seen.union(names)

    @property
    def is_complete(self) -> bool:
        """Whether no further call can add a grant or a declared parameter."""
        return all(map(self._has_all_parameters, range(len(self.grants))))

    def build_grant(self, index: int) -> Grant:
        grant, seen, schema = self.grants[index].grant, self.parameters[index], self.tool.spec.parameters
        # The scan may have stopped before a call that passed an undeclared parameter.
        is_open = schema.get("additionalProperties", False) is not False or "patternProperties" in schema
        parameters: list[str] | None = None
        if grant.parameters is not None or not (seen is None or (is_open and self._has_all_parameters(index))):
            allowed = self._list_allowed_parameters(grant)
            parameters = sorted(allowed if seen is None else allowed & (seen | self._list_required_parameters(grant)))
        grant = replace(grant, tools=[self.tool.name], sources=[], categories=[], tags=[], parameters=parameters)
        return _relax_argument_types(grant)

    def _has_all_parameters(self, index: int) -> bool:
        if index not in self.parameters:
            return False
        seen = self.parameters[index]
        return seen is None or seen >= self._list_allowed_parameters(self.grants[index].grant)

    def _list_allowed_parameters(self, grant: Grant) -> set[str]:
        return set(filter(grant.is_parameter_allowed, self._shape.properties))

    def _list_required_parameters(self, grant: Grant) -> set[str]:
        return (self._shape.properties.keys() & self._shape.required) - {*self._shape.defaults, *grant.fixed}


class _UsageScanner:
    def __init__(self, snapshot: Snapshot, agent: AgentEntry) -> None:
        # Policies do not affect which grant allows a call.
        self._snapshot, self._agent = dataclasses.replace(snapshot, policies={}, approval_policies={}), agent
        self.usages: dict[str, _ToolUsage] = {}

    def scan_calls(self, calls: QuerySet[CallEntry]) -> None:
        for name in calls.order_by("tool").values_list("tool", flat=True).distinct():
            if name in PLAN_TOOLS:
                self._scan_plans(calls.filter(tool=name))
            elif (usage := self._get_usage(name)) and usage.grants:
                self._scan_tool(usage, calls.filter(tool=name))
                self._add_steps(usage.tool.spec.steps)

    def _get_usage(self, name: str) -> _ToolUsage | None:
        if name not in self.usages and (tool := self._snapshot.tools.get(name)):
            self.usages[name] = _ToolUsage(tool, self._snapshot.get_grants(self._agent, tool, None))
        return self.usages.get(name)

    def _scan_tool(self, usage: _ToolUsage, calls: QuerySet[CallEntry]) -> None:
        for batch in iter_record_batches(calls):
            loader = LookupLoader([record.metadata.id for record in batch])
            for record in batch:
                if record.payload.is_erased:
                    usage.add_parameters(None)
                else:
                    usage.add_parameters(record.payload.passed, self._find_allowing_grants(usage, record, loader))
                if usage.is_complete:
                    return

    def _find_allowing_grants(self, usage: _ToolUsage, record: AuditRecord, loader: LookupLoader) -> list[int]:
        """Simulate the call, because the recorded grant number is stale once the role has been edited."""
        if len(usage.grants) == 1:
            return [0]
        inputs = AuditLogInputs(loader, record.metadata.id)
        result = Simulator(self._snapshot).evaluate_call(record, inputs, use_recorded_totals=True)
        allowing = [d.params for d in result.decisions if d.outcome == "allowed" and d.reason is ReasonCode.GRANT]
        return [index for index, held in enumerate(usage.grants) if held.params in allowing]

    def _scan_plans(self, calls: QuerySet[CallEntry]) -> None:
        for batch in iter_record_batches(calls):
            for record in batch:
                # An erased plan is known only by the records of its steps.
                with suppress(msgspec.ValidationError):
                    self._add_steps(Plan.load(record.payload.arguments).steps)

    def _add_steps(self, steps: list[Step]) -> None:
        """A workflow is refused unless all of its tools are granted, including those that never ran."""
        for action in (action for step in steps for action in (step, step.compensate) if action and action.tool):
            if usage := self._get_usage(action.tool or ""):
                usage.add_parameters([*action.arguments, *getattr(action, "bind", ())])


def _relax_argument_types(grant: Grant) -> Grant:
    """A rule for several tools may test `has(args.NAME)` for a parameter that this tool lacks.

    Validation rejects that in a grant for this tool alone. `dyn(args)` has the same value, but no schema to check.
    """
    if not validate_role(RoleSpec(name="draft", grants=[grant]), get_catalogue()).errors:
        return grant
    rules = {
        field: _STRING_OR_ARGS.sub(lambda match: match[1] or "dyn(args)", rule)
        for field in ("require", "require_result")
        if (rule := getattr(grant, field))
    }
    return replace(grant, **rules)


def parse_days(text: str | None) -> int:
    if not text:
        return DEFAULT_DAYS
    if not (re.fullmatch(r"[0-9]{1,4}", text) and 1 <= int(text) <= MAX_DAYS):
        raise Invalid(Problem(("days",), _("must be an integer from 1 to {limit}.").format(limit=MAX_DAYS)))
    return int(text)


def suggest_role(agent_name: str, days: int, permissions: Permissions) -> RoleSuggestion:
    Agent.get_by_name(agent_name, permissions)
    snapshot = load_snapshot_in_transaction()
    if (agent := snapshot.agents.get(agent_name)) is None:
        raise NotFound(_("There is no such {kind}.").format(kind=Agent._meta.verbose_name))
    calls = CallEntry.objects.filter(
        agent=agent_name, id__gte=compute_min_id(timezone.now() - timedelta(days=days)), status__in=("success", "empty")
    ).exclude(door__in=RULE_ENTRY_POINTS)
    scanner = _UsageScanner(snapshot, agent)
    scanner.scan_calls(calls)
    usages = [usage for _name, usage in sorted(scanner.usages.items())]
    roles = [snapshot.roles[name] for name in dict.fromkeys(agent.spec.roles)]
    _keep_grants_with_shared_totals(usages, roles)
    kept = [(usage.grants[index], usage.build_grant(index)) for usage in usages for index in sorted(usage.parameters)]
    role = _merge_roles(f"{agent_name[:56]}-minimal", roles, kept)
    used = {(held.role, held.number) for held, _grant in kept}
    unused_grants = [UnusedGrant(*held) for held in GrantSet(roles).all if (held.role, held.number) not in used]
    warnings, call_count = list(_iter_warnings(snapshot, agent, role)), calls.count()
    comments = [
        _("Successful calls of {agent} in the last {days} days: {count:,}.").format(
            agent=agent_name, days=days, count=call_count
        ),
        _("Apply this file, then make {role} the agent's only role.").format(role=role.name),
        *warnings,
        *(
            _("Never used: role {role}, grant {number}: {grant}").format(
                role=unused.role, number=unused.number, grant=unused.format_grant()
            )
            for unused in unused_grants
        ),
    ]
    # A line break would end the comment, and YAML rejects other unprintable characters.
    header = "".join(f"# {''.join(c if c.isprintable() else ' ' for c in comment)}\n" for comment in comments)
    document = header + to_yaml({"roles": [role.to_document()]})
    return RoleSuggestion(days, call_count, role, unused_grants, warnings, document)


def _keep_grants_with_shared_totals(usages: list[_ToolUsage], roles: list[RoleSpec]) -> None:
    """A call adds to the totals of all its tool's grants, so dropping one could loosen the limit of another rule."""
    used_grants = [usage.grants[index] for usage in usages for index in usage.parameters]
    totals = {(held.role, name) for held in used_grants for name in held.grant.totals}
    totals |= {(role.name, name) for role in roles for denial in role.deny for name in denial.totals}
    for usage in usages:
        for index, held in enumerate(usage.grants):
            if usage.parameters and any((held.role, name) in totals for name in held.grant.totals):
                usage.add_parameters((), [index])


def _list_entries(role: RoleSpec) -> list[Grant | Denial]:
    return [*role.grants, *role.deny]


def _merge_roles(name: str, roles: list[RoleSpec], grants: list[tuple[RoleGrant, Grant]]) -> RoleSpec:
    """A total's name is scoped to its role, so a name that several roles declare gets a suffix for each of them."""
    declared = {(role.name, total) for role in roles for entry in _list_entries(role) for total in entry.totals}
    counts = Counter(total for _role, total in declared)
    suffixed = (key for key in sorted(declared) if counts[key[1]] > 1)
    new_names: dict[tuple[str, str], str] = {}
    number = 0
    for role_name, total in suffixed:
        while (new_name := f"{total[:56]}_{(number := number + 1)}") in counts:
            pass
        new_names[role_name, total] = new_name

    def rename_totals[Entry: (Grant, Denial)](role_name: str, entry: Entry) -> Entry:
        def get_name(total: str) -> str:
            return new_names.get((role_name, total), total)

        rules: dict[str, Any] = {
            field: re.sub(r"""(?<![\w.])(totals\s*(?:\.\s*|\[\s*["']))(\w+)""", lambda m: m[1] + get_name(m[2]), rule)
            for field in ("require", "require_result", "when")
            if (rule := getattr(entry, field, None))
        }
        return replace(entry, totals={get_name(total): value for total, value in entry.totals.items()}, **rules)

    return RoleSpec(
        name=name,
        grants=[rename_totals(held.role, grant) for held, grant in grants],
        deny=[rename_totals(role.name, denial) for role in roles for denial in role.deny],
    )


def _iter_warnings(snapshot: Snapshot, agent: AgentEntry, role: RoleSpec) -> Iterator[str]:
    """Yield the effects of the role's new name, and anything that `toolhub apply` would reject."""
    reassigned_agent = replace(agent.spec, roles=[role.name])
    for policy in snapshot.policies.values():
        if policy.covers_agent(agent.spec) and not policy.covers_agent(reassigned_agent):
            message = _("First add {role} to the roles of the policy {policy}, or it will stop covering the agent.")
            yield message.format(role=role.name, policy=policy.name)
    for spec in (role, *snapshot.policies.values(), *snapshot.approval_policies.values()):
        if b"agent.roles" in encode_json(spec.to_document()):
            yield _("A rule of {name} reads agent.roles, whose value will change.").format(name=spec.name)
    if any(entry.totals for entry in _list_entries(role)) and role.name not in agent.spec.roles:
        yield _("The totals of a new role start at zero, and are not shared with other roles.")
    if len(agent.spec.roles) > 1:
        yield _("The role merges several roles, so a host can no longer select among them.")
    for problem in validate_role(role, get_catalogue()).errors:
        yield _("Correct this before applying: {problem}").format(problem=problem)
