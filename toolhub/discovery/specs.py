"""Specs for the ranking settings."""

import hashlib
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta
from msgspec.structs import replace

from toolhub.common.specs import Label, Name, Spec, SpecStruct
from toolhub.common.templating import as_text

DEFAULT_NAME = "default"
DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
NO_MODEL = "none"
Fraction = Annotated[float, Meta(ge=0, le=1)]


class EmbeddingModel(SpecStruct, kw_only=True, frozen=True):
    # A Hugging Face repository, a directory, or, if `source` is set, the endpoint's model name.
    name: Annotated[str, Meta(min_length=1, max_length=500)] = DEFAULT_MODEL
    file: Label = "onnx/model_quantized.onnx"
    source: Name | None = None
    pooling: Literal["mean", "first"] = "mean"
    query_prefix: Annotated[str, Meta(max_length=200)] = ""
    tool_prefix: Annotated[str, Meta(max_length=200)] = ""

    @property
    def key(self) -> str:
        """Equal for models whose vectors are comparable."""
        return hashlib.sha256(as_text(replace(self, query_prefix="")).encode()).hexdigest()[:16]


class RankingSpec(Spec, kw_only=True, frozen=True):
    model: EmbeddingModel = EmbeddingModel()
    multilingual: bool = False
    meaning_weight: Fraction = 0.68
    examples_margin: Fraction = 0.15
    pinned: Annotated[list[Name], Meta(max_length=10, extra_json_schema={"uniqueItems": True})] = []

    def list_references(self) -> list[str]:
        return [
            *(f"tool:{name}" for name in self.pinned),
            *([f"source:{self.model.source}"] if self.model.source else []),
        ]


class LiveRanking(NamedTuple):
    # 0 means the default settings, before any version was saved.
    number: int = 0
    spec: RankingSpec = RankingSpec(name=DEFAULT_NAME)
