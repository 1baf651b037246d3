"""The schema of redaction policies."""

from typing import Annotated, Literal

from msgspec import Meta, field

from toolhub.access.specs import AgentScopedSpec
from toolhub.common.specs import Label
from toolhub.redaction.detection.names import Detector

Action = Literal["mask", "tokenize", "block"]
Target = Literal["results", "audit", "arguments"]
PatternName = Annotated[str, Meta(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,63}$")]


class RedactionPolicySpec(AgentScopedSpec, kw_only=True, frozen=True):
    # If `detectors`, `fields` and `patterns` are all empty, every detector runs.
    detectors: list[Detector] = []
    fields: Annotated[list[Label], Meta(max_length=200)] = []
    patterns: Annotated[dict[PatternName, Annotated[str, Meta(max_length=1000)]], Meta(max_length=50)] = {}
    action: Action = "mask"
    applies_to: Annotated[list[Target], Meta(min_length=1)] = field(default_factory=lambda: ["results", "audit"])
    detokenize_for: list[Label] = []

    def list_references(self) -> list[str]:
        return [*super().list_references(), *(f"tool:{name}" for name in self.detokenize_for if "*" not in name)]
