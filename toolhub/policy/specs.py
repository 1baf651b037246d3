"""The schema of business policies and of their tests."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from toolhub.access.specs import AgentScopedSpec, Lookup
from toolhub.common.specs import Label, Name, RuleText, ShortText, SpecStruct

Identifier = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")]
PolicyDecision = Literal["allow", "deny", "require_approval"]


class PolicyLookup(Lookup, kw_only=True, frozen=True):
    for_each: RuleText | None = None


class PolicyRule(SpecStruct, kw_only=True, frozen=True):
    name: Name
    # Names or patterns that narrow the policy's selection for this rule.
    tools: list[Label] = []
    when: RuleText | None = None
    require: RuleText
    message: ShortText = ""
    on_violation: Literal["deny", "require_approval"] = "deny"


class HistoryCall(SpecStruct, kw_only=True, frozen=True):
    tool: Label
    arguments: dict[str, Any] = {}
    status: Literal["success", "empty", "error", "pending"] = "success"
    result: Any = None
    at: Label | None = None


class Expectation(SpecStruct, kw_only=True, frozen=True):
    decision: PolicyDecision
    # The names of all violated rules, in any order. If unset, they are not compared.
    violations: list[Name] | None = None


class TrialCall(SpecStruct, kw_only=True, frozen=True):
    """A call with the values of its lookups, which a policy can evaluate without an instance."""

    tool: Name
    arguments: dict[str, Any] = {}
    subject: dict[str, Any] = {}
    agent: dict[str, Any] = {}
    now: Label | None = None
    lookups: dict[str, Any] = {}
    history: list[HistoryCall] = []


class PolicyTest(TrialCall, kw_only=True, frozen=True):
    name: Annotated[str, Meta(min_length=1, max_length=200)]
    expect: Expectation


class BusinessPolicySpec(AgentScopedSpec, kw_only=True, frozen=True):
    mode: Literal["enforce", "monitor"] = "enforce"
    lookups: Annotated[dict[Identifier, PolicyLookup], Meta(max_length=30)] = {}
    # A string is an expression, and any other value is a constant.
    variables: Annotated[dict[Identifier, Any], Meta(max_length=50)] = {}
    rules: Annotated[list[PolicyRule], Meta(min_length=1, max_length=100)]
    tests: Annotated[list[PolicyTest], Meta(max_length=500)] = []

    def list_references(self) -> list[str]:
        return sorted({*super().list_references(), *(f"tool:{lookup.tool}" for lookup in self.lookups.values())})
