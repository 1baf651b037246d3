"""The schema of approval policies."""

from typing import Annotated

from msgspec import Meta, field

from registry.selectors import SelectorSpec
from toolhub.access.models import REVIEWERS
from toolhub.access.specs import Lookup, Totals, list_total_variables
from toolhub.common.specs import Name, RuleText, ShortText, SpecStruct

END_USER = "user"
DEFAULT_EXPIRY_S = 24 * 3600


DEFAULT_REMINDER_S = 4 * 3600
Seconds = Annotated[int, Meta(ge=1, le=30 * 24 * 3600)]


class Stage(SpecStruct, kw_only=True, frozen=True):
    by: Name
    quorum: Annotated[int, Meta(ge=1, le=20)] = 1
    when: RuleText | None = None
    escalate_to: Name | None = None
    escalate_after_s: Seconds = 3600


class Impact(SpecStruct, kw_only=True, frozen=True):
    preview: Lookup | None = None
    value: RuleText
    text: Annotated[str, Meta(min_length=1, max_length=300)]


ONE_REVIEWER = Stage(by=REVIEWERS)


class PolicySpec(SelectorSpec, kw_only=True, frozen=True):
    totals: Totals = {}
    impact: Impact | None = None
    when: RuleText | None = None
    summary: ShortText = ""
    stages: Annotated[list[Stage], Meta(min_length=1, max_length=10)] = field(default_factory=lambda: [ONE_REVIEWER])
    expires_in_s: Seconds = DEFAULT_EXPIRY_S
    remind_every_s: Seconds = DEFAULT_REMINDER_S

    @property
    def preview(self) -> Lookup | None:
        return self.impact.preview if self.impact else None

    @property
    def impact_variables(self) -> tuple[str, ...]:
        return list_total_variables(self.totals) + (("preview",) if self.preview else ())

    @property
    def rule_variables(self) -> tuple[str, ...]:
        return self.impact_variables + (("impact",) if self.impact else ())

    @property
    def holds_every_call(self) -> bool:
        return not self.when and any(not stage.when for stage in self.stages)

    def list_references(self) -> list[str]:
        return sorted({*self.selector.list_references(), *([f"tool:{self.preview.tool}"] if self.preview else [])})
