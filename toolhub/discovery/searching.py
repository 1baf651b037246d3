"""Selects the tools to offer for a query. Each process has one `Searcher`, which runs in a thread."""

import math
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal, NamedTuple

import numpy as np

from registry.compiled import CompiledTool
from registry.specs import ToolSpec
from toolhub.common.memory import release_free_memory
from toolhub.common.strict_json import escape_unstorable
from toolhub.discovery.embedders import Embedder, get_embedder
from toolhub.discovery.embedding import check_dimensions, get_serving_model
from toolhub.discovery.index import Scores, SearchIndex, VectorIndex
from toolhub.discovery.models import EmbeddingState
from toolhub.discovery.specs import NO_MODEL, EmbeddingModel, RankingSpec
from toolhub.discovery.tokenization import compute_non_latin_ratio, split_sentences
from toolhub.discovery.vectors import ModelUnavailable, Vectors

DEFAULT_LIMIT = 15
_MAX_SENTENCES = 8
_MAX_CACHED_INDEXES = 3
_REFRESH_INTERVAL_S = 0.25
_MODEL_TIMEOUT_S = 3
_FAILURE_BACKOFF_S = 10

Reason = Literal["match", "dependency", "pinned"]


class Offer(NamedTuple):
    tool: CompiledTool
    reason: Reason
    score: float
    semantic_score: float
    lexical_score: float
    examples: float


class SearchResult(NamedTuple):
    offers: list[Offer]
    pending_embeddings: int
    words_only: bool


class SearchQuery(NamedTuple):
    query: str
    limit: int = DEFAULT_LIMIT
    category: str | None = None
    tags: Collection[str] = ()


class CatalogueId(NamedTuple):
    # Equal for identical sets of tools.
    identity: int = 0
    generation: int = 0


class Searcher:
    def __init__(self, get_model: Callable[[], EmbeddingModel | None] = get_serving_model) -> None:
        self._get_model = get_model
        self._lock = threading.Lock()
        self._indexes: dict[int, SearchIndex] = {}
        self._generation = 0
        # The next index reuses the vectors of unchanged tools from this one.
        self._latest_vector_index: VectorIndex | None = None
        self._model: EmbeddingModel | None = None
        self._refreshed_at = self._failed_at = -math.inf
        self._loader = ThreadPoolExecutor(1, "model")
        self._loading: tuple[EmbeddingModel, Future[Embedder], float] | None = None

    def search_tools(
        self,
        tools: Mapping[str, CompiledTool],
        catalogue: CatalogueId,
        visible: Sequence[str],
        spec: RankingSpec,
        request: SearchQuery,
    ) -> SearchResult:
        """Only the tools in `visible` are ranked, offered or counted."""
        names = (
            [name for name in visible if _matches_filters(tools[name].spec, request)]
            if request.category or request.tags
            else visible
        )
        if not visible:
            return SearchResult([], 0, False)
        index, vector_index = self._get_index(tools, catalogue)
        allowed = np.fromiter(map(index.positions.__getitem__, names), np.intp, len(names))
        sentences = split_sentences(request.query)
        parts = [request.query, *sentences[:_MAX_SENTENCES]] if sentences[1:] else [request.query]
        needs_embedding = spec.multilingual or any(compute_non_latin_ratio(part) < 0.5 for part in parts)
        vectors = self._embed_query(vector_index, parts) if vector_index and needs_embedding and names else None
        scores = (
            index.score_tools(
                parts, (vector_index, vectors) if vector_index and vectors is not None else None, allowed, spec
            )
            if names
            else None
        )
        pending = (
            int(vector_index.is_pending[allowed].sum())
            if vector_index
            else 0
            if spec.model.name == NO_MODEL
            else len(names)
        )
        return SearchResult(
            _select_offers(tools, names, scores, set(visible), spec, request.limit),
            pending,
            bool(names) and vectors is None,
        )

    @property
    def is_failing(self) -> bool:
        return time.monotonic() - self._failed_at < _FAILURE_BACKOFF_S

    def _get_index(
        self, tools: Mapping[str, CompiledTool], catalogue: CatalogueId
    ) -> tuple[SearchIndex, VectorIndex | None]:
        with self._lock:
            index = self._indexes.pop(catalogue.identity, None)
            if index is None and catalogue.generation > self._generation:
                # Only a canary needs a second index. Indexes of earlier generations would only waste memory.
                self._indexes.clear()
            index = index or SearchIndex(list(tools.values()))
            self._generation = max(self._generation, catalogue.generation)
            self._indexes = dict([*self._indexes.items(), (catalogue.identity, index)][-_MAX_CACHED_INDEXES:])
            if is_due := time.monotonic() - self._refreshed_at > _REFRESH_INTERVAL_S:
                self._model, self._refreshed_at = self._get_model(), time.monotonic()
            if self._model is None:
                return index, None
            if index.vector_index is None or index.vector_index.model != self._model:
                index.vector_index, is_due = VectorIndex(self._model, index.texts, self._latest_vector_index), True
                self._latest_vector_index = index.vector_index
            if is_due and index.vector_index.is_pending.any():
                index.vector_index.load_pending_vectors()
                release_free_memory()
            return index, index.vector_index

    def _embed_query(self, vector_index: VectorIndex, parts: list[str]) -> Vectors | None:
        """Return None while the model is loading or failing. The search then uses only lexical scores."""
        model = vector_index.model
        if self.is_failing and self._loading and self._loading[0] == model:
            return None
        if (
            self._loading is None
            or self._loading[0] != model
            or (self._loading[1].done() and self._loading[1].exception())
        ):
            self._loading = model, self._loader.submit(get_embedder, model), time.monotonic() + _MODEL_TIMEOUT_S
        try:
            embedder = self._loading[1].result(max(0, self._loading[2] - time.monotonic()))
            vectors = embedder([model.query_prefix + part for part in parts], timeout_s=_MODEL_TIMEOUT_S)
            if vectors.shape[1] != vector_index.base_vectors.shape[1]:
                check_dimensions(model, vectors)
                return None
        except TimeoutError:
            return None
        except ModelUnavailable as error:
            self._failed_at = time.monotonic()
            # Resetting done_generation makes the worker retry the model and clear the error on success.
            EmbeddingState.objects.update(error=escape_unstorable(str(error)), done_generation=-1)
            return None
        return vectors


def _matches_filters(spec: ToolSpec, request: SearchQuery) -> bool:
    return request.category in (None, spec.category) and (
        not request.tags or any(tag in spec.tags for tag in request.tags)
    )


def _select_offers(
    tools: Mapping[str, CompiledTool],
    names: Sequence[str],
    scores: Scores | None,
    visible: set[str],
    spec: RankingSpec,
    limit: int,
) -> list[Offer]:
    """Return at most `limit` offers: matches by score, each followed by its dependencies, then pinned tools."""
    pinned = [name for name in spec.pinned if name in visible][: max(0, limit - 1) if names else limit]
    offers: dict[str, Offer] = {}
    for position in np.argsort(-scores.total, kind="stable")[: 3 * limit] if scores else ():
        group = [name for name in _expand_dependencies(tools, names[position], visible) if name not in offers]
        remaining_slots = limit - len({*offers, *pinned})
        new = [name for name in group if name not in pinned]
        if scores and (len(new) <= remaining_slots or not offers):
            for name in (name for name in group if name not in new[remaining_slots:]):
                is_match = name == names[position]
                offers[name] = Offer(
                    tools[name],
                    "match" if is_match else "dependency",
                    *(float(component[position]) * is_match for component in scores),
                )
    return [*offers.values(), *(Offer(tools[name], "pinned", 0, 0, 0, 0) for name in pinned if name not in offers)]


def _expand_dependencies(tools: Mapping[str, CompiledTool], name: str, visible: set[str]) -> list[str]:
    group = [name]
    for member in group:
        group += [
            dependency.tool
            for dependency in tools[member].spec.depends_on
            if dependency.tool in visible and dependency.tool not in group
        ]
    return group


searcher = Searcher()
