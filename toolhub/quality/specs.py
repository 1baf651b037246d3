"""Input schemas for regression set cases, reviews, models, runs and rollouts."""

from typing import Annotated, Any, Literal

from django.utils.translation import gettext as _
from msgspec import Meta

from registry.specs import Money
from toolhub.common.errors import Invalid, Problem
from toolhub.common.specs import Label, Name, ShortText, Spec, SpecStruct
from toolhub.gateway.vendors.registry import DEFAULT_CHAT_FORMAT, ChatFormatName

RequestText = Annotated[str, Meta(max_length=20_000)]
Expect = Literal["tool", "no_tool", "ask"]
Percent = Literal[0, 5, 20, 50, 100]
Cause = Literal["description", "schema", "search", "rule", "upstream", "model"]


class Step(SpecStruct, kw_only=True, frozen=True):
    tool: Label
    # The arguments that must have these values. Other arguments are unconstrained.
    arguments: dict[str, Any] | None = None
    # The stubbed result that the model receives for this call.
    result: Any = None
    # The expected outcome of the rules. None accepts any outcome except "refused".
    outcome: Literal["allowed", "held", "refused"] | None = None


class ItemSpec(SpecStruct, kw_only=True, frozen=True):
    request: RequestText = ""
    expect: Expect = "tool"
    steps: Annotated[list[Step], Meta(max_length=20)] = []
    # A similar tool that must rank below the expected tool.
    instead_of: Label | None = None
    # If None, every tool is visible and no rule applies.
    agent: Name | None = None
    subject: Annotated[str, Meta(max_length=256)] = ""
    subject_origin: Annotated[str, Meta(max_length=256)] = ""
    attributes: dict[str, Any] = {}

    def validate_expectation(self) -> ItemSpec:
        if bool(self.steps) != (self.expect == "tool"):
            raise Invalid(Problem((), _("Name a tool, or else set “expect” to no_tool or ask.")))
        if not (self.request.strip() or any(step.arguments is not None for step in self.steps)):
            raise Invalid(Problem(("request",), _("is required.")))
        return self


class Answer(SpecStruct, kw_only=True, frozen=True):
    """The expected behavior in a bad case."""

    request: RequestText = ""
    # An "undecided" answer is incomplete and cannot be added to a set or to a tool's examples.
    expect: Literal[Expect, "undecided"] = "tool"
    tool: Name | None = None
    arguments: dict[str, Any] | None = None


class Review(SpecStruct, kw_only=True, frozen=True):
    """A partial update of a bad case. Omitted fields are unchanged."""

    assignee: Annotated[str, Meta(max_length=64)] | None = None
    cause: Literal[Cause, ""] | None = None
    answer: Answer | None = None
    state: Literal["open", "fixed", "dismissed"] | None = None


class SetSettings(Spec, kw_only=True, frozen=True):
    pass_percent: Annotated[float, Meta(ge=0, le=100)] = 100


class Sample(SpecStruct, kw_only=True, frozen=True):
    size: Annotated[int, Meta(ge=1, le=1000)] = 50
    agent: Name | None = None
    tool: Name | None = None


class ModelSpec(Spec, kw_only=True, frozen=True):
    source: Name
    model: Label
    format: ChatFormatName = DEFAULT_CHAT_FORMAT
    description: ShortText = ""
    # Prices are per million tokens.
    input_price: Money = 0.0
    output_price: Money = 0.0

    def list_references(self) -> list[str]:
        return [f"source:{self.source}"]


class RunRequest(SpecStruct, kw_only=True, frozen=True):
    # If None, `tool` is evaluated on its own example requests.
    set: Name | None = None
    # Use all drafts. If `tool` is set, only that tool's draft is used.
    draft: bool = False
    tool: Name | None = None
    model: Name | None = None


class RolloutRequest(SpecStruct, kw_only=True, frozen=True):
    # If None, the rollout applies to the ranking settings.
    tool: Name | None = None
    # 0 means shadow mode.
    percent: Percent = 0
    model: Name | None = None


class Steer(SpecStruct, kw_only=True, frozen=True):
    percent: Percent


class OverrideRequest(SpecStruct, kw_only=True, frozen=True):
    tool: Name
    reason: Annotated[str, Meta(pattern=r"\S", max_length=2000)]
