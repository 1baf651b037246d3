"""The configuration at one generation, as the call path reads it."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from approvals.specs import PolicySpec
from registry.compiled import CompiledSource, CompiledTool
from registry.selectors import SelectorIndex
from registry.specs import ResultContract, ToolSpec
from toolhub.access.grants import GrantSet, RoleDenial, RoleGrant
from toolhub.access.specs import AgentSpec, IdentityProviderSpec, RoleSpec, Total, UserSpec
from toolhub.common.scrubbing import normalize_field_name
from toolhub.discovery.specs import LiveRanking
from toolhub.execution.domain.plan_tools import PLAN_GRANTS, PLAN_SOURCE, PLAN_TOOLS
from toolhub.policy.evaluator import BoundPolicy
from toolhub.policy.specs import BusinessPolicySpec
from toolhub.redaction.rules import RedactionRules, mask_value
from toolhub.redaction.specs import RedactionPolicySpec


class AgentEntry(NamedTuple):
    id: int
    spec: AgentSpec


class UserEntry(NamedTuple):
    id: int
    spec: UserSpec


class KeyEntry(NamedTuple):
    id: int
    agent_id: int
    subject: str
    may_confirm: bool
    expires_at: datetime | None
    revoked: bool


class Canary(NamedTuple):
    id: int
    percent: int
    since: datetime
    candidate: CompiledTool | LiveRanking


# The key of the ranking settings' canary. No tool can have this name.
RANKING = ""


@dataclass
class Snapshot:
    generation: int = -1
    sources: dict[str, CompiledSource] = field(default_factory=dict)
    tools: dict[str, CompiledTool] = field(default_factory=dict)
    roles: dict[str, RoleSpec] = field(default_factory=dict)
    approval_policies: dict[str, PolicySpec] = field(default_factory=dict)
    policies: dict[str, BusinessPolicySpec] = field(default_factory=dict)
    redaction_policies: dict[str, RedactionPolicySpec] = field(default_factory=dict)
    identity_providers: dict[str, IdentityProviderSpec] = field(default_factory=dict)
    agents: dict[str, AgentEntry] = field(default_factory=dict)
    keys: dict[str, KeyEntry] = field(default_factory=dict)
    users: dict[str, UserEntry] = field(default_factory=dict)
    revoked_consents: frozenset[str] = frozenset()
    # The Unix timestamp of the last restore from a backup, or 0.
    restored_at: int = 0
    ranking: LiveRanking = field(default_factory=LiveRanking)
    switches: frozenset[tuple[str, str]] = frozenset()
    canaries: dict[str, Canary] = field(default_factory=dict)
    # The names of the canaries whose candidates replace the live versions in this snapshot.
    variant: tuple[str, ...] = ()
    _variants: dict[tuple[str, ...], Snapshot] = field(default_factory=dict, init=False)

    _grant_sets: dict[int, GrantSet] = field(default_factory=dict, init=False)
    _grants: dict[tuple[int, int], list[RoleGrant]] = field(default_factory=dict, init=False)
    _denials: dict[tuple[int, int], list[RoleDenial]] = field(default_factory=dict, init=False)
    _approval_policies: dict[int, list[PolicySpec]] = field(default_factory=dict, init=False)
    _policies: dict[tuple[int, int], list[BoundPolicy]] = field(default_factory=dict, init=False)
    _redactions: dict[tuple[int, int | None], RedactionRules] = field(default_factory=dict, init=False)
    _visible: dict[tuple[int, frozenset[str] | None], list[str]] = field(default_factory=dict, init=False)
    _totals: dict[tuple[int, int], dict[tuple[str, str], Total]] = field(default_factory=dict, init=False)

    @cached_property
    def agents_by_id(self) -> dict[int, AgentEntry]:
        return {agent.id: agent for agent in self.agents.values()}

    @cached_property
    def revoked_keys(self) -> frozenset[int]:
        return frozenset(key.id for key in self.keys.values() if key.revoked)

    @cached_property
    def secret_names(self) -> frozenset[str]:
        return frozenset(
            normalize_field_name(name) for tool in self.tools.values() for name in tool.spec.secret_parameters
        )

    @cached_property
    def credential_attributes(self) -> frozenset[str]:
        """The subject attributes that any source or tool sends as a credential."""
        candidates = (c.candidate for c in self.canaries.values() if isinstance(c.candidate, CompiledTool))
        targets: list[CompiledSource | CompiledTool] = [*self.sources.values(), *self.tools.values(), *candidates]
        return frozenset(name for target in targets for name in target.credential_attributes)

    @cached_property
    def prerequisites(self) -> dict[str, list[str]]:
        """The tools that others depend on, each with the fields of its result that they need."""
        required_fields: dict[str, list[str]] = {}
        for tool in self.tools.values():
            for dependency in tool.spec.depends_on:
                required_fields.setdefault(dependency.tool, []).extend(filter(None, [dependency.output_field]))
        return required_fields

    @cached_property
    def conditional_sources(self) -> frozenset[str]:
        """The sources that have a tool which sends an entity tag, as in If-Match."""
        return frozenset(tool.spec.source for tool in self.tools.values() if tool.sends_entity_tag)

    def substitute_candidates(self, *candidates: CompiledTool | LiveRanking) -> Snapshot:
        tools = {tool.name: tool for tool in candidates if isinstance(tool, CompiledTool)}
        ranking = next((candidate for candidate in candidates if isinstance(candidate, LiveRanking)), self.ranking)
        return dataclasses.replace(self, tools=self.tools | tools, ranking=ranking)

    def get_canary_variant(self, names: tuple[str, ...]) -> Snapshot:
        if names and names not in self._variants:
            variant = self.substitute_candidates(*(self.canaries[name].candidate for name in names))
            variant.variant = names
            self._variants = dict([*self._variants.items(), (names, variant)][-32:])
        return self._variants[names] if names else self

    def get_authorized_user(self, name: str, agent_id: int, consent_id: str) -> UserEntry | None:
        """Return the user `name`, or None if they may no longer act as the agent under the consent."""
        user, agent = self.users.get(name), self.agents_by_id.get(agent_id)
        is_allowed = user and agent and consent_id not in self.revoked_consents and agent.spec.allows_sign_in(user.spec)
        return user if is_allowed else None

    def get_tool(self, name: str) -> CompiledTool | None:
        return PLAN_TOOLS.get(name) or self.tools.get(name)

    def get_source(self, tool: CompiledTool) -> CompiledSource | None:
        return PLAN_SOURCE if tool.name in PLAN_TOOLS else self.sources.get(tool.spec.source)

    def get_result_contract(self, tool: CompiledTool) -> ResultContract | None:
        contract = tool.spec.result
        if contract and contract.fields and (required_fields := self.prerequisites.get(tool.name)):
            return ResultContract(fields=[*contract.fields, *required_fields], max_items=contract.max_items)
        return contract

    def get_secret_names(self, tool: CompiledTool) -> frozenset[str]:
        """Return the secret parameter names of `tool` and of its fallback, which receives the same arguments."""
        if tool.name in PLAN_TOOLS:
            return self.secret_names
        fallback = self.tools.get(tool.spec.fallback.tool or "") if tool.spec.fallback else None
        return frozenset(
            map(
                normalize_field_name,
                [*tool.spec.secret_parameters, *(fallback.spec.secret_parameters if fallback else ())],
            )
        )

    def get_grants(self, agent: AgentEntry, tool: CompiledTool, roles: list[str] | None) -> list[RoleGrant]:
        """Filter by `roles` after selecting the effective grants, so that dropping a role never exposes a
        wider grant.
        """
        if tool.name in PLAN_TOOLS:
            return PLAN_GRANTS
        effective_grants = self._grants.get((agent.id, tool.version_id))
        if effective_grants is None:
            effective_grants = self._get_grant_set(agent).get_effective_grants(tool.spec)
            if effective_grants:
                self._grants[agent.id, tool.version_id] = effective_grants
        return effective_grants if roles is None else [held for held in effective_grants if held.role in roles]

    def get_denials(self, agent: AgentEntry, tool: CompiledTool) -> list[RoleDenial]:
        """Return the deny rules of all roles of `agent`. A host that drops a role must not drop its deny rules."""
        key = agent.id, tool.version_id
        if key not in self._denials:
            self._denials[key] = [] if tool.name in PLAN_TOOLS else self._get_grant_set(agent).get_denials(tool.spec)
        return self._denials[key]

    def iter_visible_tools(
        self, agent: AgentEntry, roles: list[str] | None
    ) -> Iterator[tuple[CompiledTool, list[RoleGrant]]]:
        return ((tool, grants) for tool in self.tools.values() if (grants := self.get_grants(agent, tool, roles)))

    def list_visible_names(self, agent: AgentEntry, roles: list[str] | None) -> list[str]:
        key = agent.id, None if roles is None else frozenset(roles).intersection(agent.spec.roles)
        if (names := self._visible.get(key)) is None:
            names = [tool.name for tool, _grants in self.iter_visible_tools(agent, roles)]
            self._visible = dict([*self._visible.items(), (key, names)][-256:])
        return names

    @cached_property
    def catalogue_id(self) -> int:
        """The same for snapshots with the same tool versions. Erasure may remove examples from a version."""
        return hash(tuple((tool.version_id, len(tool.spec.examples)) for tool in self.tools.values()))

    def get_approval_policies(self, tool: CompiledTool) -> list[PolicySpec]:
        if tool.version_id not in self._approval_policies:
            self._approval_policies[tool.version_id] = (
                [] if tool.name in PLAN_TOOLS else self._approval_policy_index.find_matches(tool.spec)
            )
        return self._approval_policies[tool.version_id]

    def get_policies(self, agent: AgentEntry, tool: CompiledTool) -> list[BoundPolicy]:
        key = agent.id, tool.version_id
        if key not in self._policies:
            specs = [] if tool.name in PLAN_TOOLS else self._policy_index.find_matches(tool.spec)
            policies = (BoundPolicy(spec, tool.name, tool.spec) for spec in specs if spec.covers_agent(agent.spec))
            self._policies[key] = [policy for policy in policies if policy.rules]
        return self._policies[key]

    def get_redaction(self, agent: AgentEntry, tool: CompiledTool | None) -> RedactionRules:
        key = agent.id, tool.version_id if tool else None
        if (rules := self._redactions.get(key)) is None:
            policies = [policy for policy in self.redaction_policies.values() if policy.covers_agent(agent.spec)]
            rules = self._redactions[key] = (
                RedactionRules(policies, tool.spec, self._list_inner_tools(agent, tool))
                if tool
                else RedactionRules(policies, None)
            )
        return rules

    def mask_text(self, agent: AgentEntry, text: str) -> str:
        """Mask a text that is stored outside a call's record, such as a search query or a comment."""
        masked_text: str = mask_value(self.get_redaction(agent, None).record, text)
        return masked_text

    def _list_inner_tools(self, agent: AgentEntry, tool: CompiledTool) -> list[ToolSpec]:
        if tool.name in PLAN_TOOLS:
            return [visible_tool.spec for visible_tool, _grants in self.iter_visible_tools(agent, None)]
        names = [action.tool for step in tool.spec.steps for action in (step, step.compensate) if action]
        names.append(tool.spec.fallback.tool if tool.spec.fallback else None)
        return [self.tools[name].spec for name in names if name in self.tools]

    def get_totals(self, agent: AgentEntry, tool: CompiledTool) -> dict[tuple[str, str], Total]:
        """Return the totals that apply, keyed by the declaring role or policy and the total's name."""
        key = agent.id, tool.version_id
        if key not in self._totals:
            owners = [
                *((f"role {held.role}", held.grant.totals) for held in self.get_grants(agent, tool, None)),
                *((f"role {held.role}", held.denial.totals) for held in self.get_denials(agent, tool)),
                *((f"policy {policy.name}", policy.totals) for policy in self.get_approval_policies(tool)),
            ]
            self._totals[key] = {(owner, name): total for owner, totals in owners for name, total in totals.items()}
        return self._totals[key]

    @cached_property
    def _approval_policy_index(self) -> SelectorIndex[PolicySpec]:
        return SelectorIndex((policy.selector, policy) for policy in self.approval_policies.values())

    @cached_property
    def _policy_index(self) -> SelectorIndex[BusinessPolicySpec]:
        return SelectorIndex((policy.selector, policy) for policy in self.policies.values())

    def _get_grant_set(self, agent: AgentEntry) -> GrantSet:
        if agent.id not in self._grant_sets:
            self._grant_sets[agent.id] = GrantSet(self.roles[name] for name in dict.fromkeys(agent.spec.roles))
        return self._grant_sets[agent.id]
