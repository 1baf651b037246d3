"""Specifications of roles, agents, users and teams."""

from typing import Annotated, Literal

from msgspec import Meta

from registry.selectors import Selector, SelectorSpec
from registry.specs import Money
from toolhub.common.permissions import Verb
from toolhub.common.scrubbing import normalize_field_name
from toolhub.common.specs import Count, Label, Name, RuleText, ShortText, Spec, SpecStruct


class Lookup(SpecStruct, kw_only=True, frozen=True):
    tool: Name
    arguments: dict[str, RuleText] = {}


class Total(SpecStruct, kw_only=True, frozen=True):
    """The count of calls in a time window or, if `sum` is set, the sum of that expression over them."""

    sum: RuleText | None = None
    per: RuleText = "subject.id"
    within_s: Annotated[int, Meta(ge=1, le=366 * 86_400)]


Totals = Annotated[dict[Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")], Total], Meta(max_length=10)]


def list_total_variables(totals: Totals) -> tuple[str, ...]:
    return tuple(f"totals.{name}" for name in totals)


class Grant(Selector, kw_only=True, frozen=True):
    parameters: list[Label] | None = None
    fixed: dict[str, RuleText] = {}
    lookup: Lookup | None = None
    totals: Totals = {}
    require: RuleText | None = None
    require_result: RuleText | None = None
    hide_fields: list[Label] = []
    message: ShortText = ""

    @property
    def rule_variables(self) -> tuple[str, ...]:
        return (("lookup",) if self.lookup else ()) + (list_total_variables(self.totals) if self.totals else ())

    @property
    def limits_parameters(self) -> bool:
        return self.parameters is not None or bool(self.fixed)

    @property
    def has_conditions(self) -> bool:
        return bool(self.require or self.require_result or self.hide_fields) or self.limits_parameters

    def is_parameter_allowed(self, name: str) -> bool:
        # Some services read tenantId as tenant_id.
        is_fixed = any(normalize_field_name(name) == normalize_field_name(fixed) for fixed in self.fixed)
        return not is_fixed and (self.parameters is None or name in self.parameters)


class Denial(Selector, kw_only=True, frozen=True):
    totals: Totals = {}
    when: RuleText | None = None
    message: ShortText = ""


class RoleSpec(Spec, kw_only=True, frozen=True):
    description: ShortText = ""
    grants: list[Grant] = []
    deny: list[Denial] = []

    def list_references(self) -> list[str]:
        lookup_references = (f"tool:{grant.lookup.tool}" for grant in self.grants if grant.lookup)
        return sorted(
            {*lookup_references, *(name for entry in (*self.grants, *self.deny) for name in entry.list_references())}
        )


class AgentScopedSpec(SelectorSpec, kw_only=True, frozen=True):
    """Covers the selected tools for every agent or, if `roles` or `agents` is set, for those that either one names."""

    description: ShortText = ""
    roles: list[Name] = []
    agents: list[Name] = []

    def covers_agent(self, agent: AgentSpec) -> bool:
        return not (self.roles or self.agents) or agent.name in self.agents or bool({*self.roles} & {*agent.roles})

    def list_references(self) -> list[str]:
        holders = [*(f"role:{name}" for name in self.roles), *(f"agent:{name}" for name in self.agents)]
        return [*self.selector.list_references(), *holders]


class TokenPrice(SpecStruct, kw_only=True, frozen=True):
    """Prices per million tokens."""

    input: Money
    output: Money


class OAuthSignIn(SpecStruct, kw_only=True, frozen=True):
    groups: Annotated[list[Name], Meta(min_length=1)]


class IdentityProviderSpec(Spec, kw_only=True, frozen=True):
    description: ShortText = ""
    issuer: Annotated[str, Meta(min_length=1, max_length=2000)]
    audience: Annotated[str, Meta(min_length=1, max_length=2000)]
    jwks_url: ShortText = ""
    subject_claim: Label = "sub"
    # By subject attribute: the claim that supplies its value.
    attributes: Annotated[dict[Name, Label], Meta(max_length=50)] = {}
    allow_private_network: bool = False

    @property
    def attribute_claims(self) -> list[tuple[str, str]]:
        """For templates, in which `attributes.items` would resolve to an attribute named `items`."""
        return list(self.attributes.items())


class AgentSpec(Spec, kw_only=True, frozen=True):
    description: ShortText = ""
    roles: list[Name] = []
    owner: Name | None = None
    identity_provider: Name | None = None
    rate_limit: Count | None = None
    subject_rate_limit: Count | None = None
    max_calls_per_conversation: Count | None = None
    max_cost_per_conversation: Money | None = None
    max_cost_per_day: Money | None = None
    max_repeated_failures: Count = 5
    webhook: Name | None = None
    # The host's page that receives the one-time code at the end of a connect flow.
    connect_return_url: ShortText | None = None
    # The language of the messages that the agent's model reads.
    language: Literal["en", "zh-hans"] = "en"
    tool_list: Literal["all", "search"] = "all"
    token_prices: dict[str, TokenPrice] = {}
    on_anomaly: Literal["alert", "throttle", "suspend"] = "alert"
    throttled_rate_limit: Count = 10
    oauth: OAuthSignIn | None = None

    def allows_sign_in(self, user: UserSpec) -> bool:
        return self.oauth is not None and user.active and not set(self.oauth.groups).isdisjoint(user.groups)

    def list_references(self) -> list[str]:
        targets = [*(("role", name) for name in self.roles), ("user", self.owner), ("channel", self.webhook)]
        targets.append(("identity_provider", self.identity_provider))
        return [f"{kind}:{name}" for kind, name in targets if name]


class UserSpec(Spec, kw_only=True, frozen=True):
    email: Annotated[str, Meta(max_length=254, extra_json_schema={"format": "email"})] | None = None
    groups: list[Name] = []
    # The subject ids, in addition to `name`, that identify this user in host applications.
    subjects: list[Annotated[str, Meta(min_length=1, max_length=256)]] = []
    active: bool = True


class TeamGrant(SpecStruct, kw_only=True, frozen=True):
    sources: list[Label] = []
    tools: list[Name] = []
    rights: Annotated[list[Verb], Meta(min_length=1)]


class TeamSpec(Spec, kw_only=True, frozen=True):
    """The permissions of the group with this name."""

    description: ShortText = ""
    grants: list[TeamGrant] = []

    def list_references(self) -> list[str]:
        sources = {f"source:{name}" for grant in self.grants for name in grant.sources if name != "*"}
        return sorted(sources | {f"tool:{name}" for grant in self.grants for name in grant.tools})
