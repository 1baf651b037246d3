"""Scores tools against a query by semantic and lexical similarity."""

from collections.abc import Sequence
from itertools import batched
from typing import Any, NamedTuple

import bm25s
import numpy as np
from numpy.typing import NDArray

from audit.consumers import fetch_rows
from registry.compiled import CompiledTool
from toolhub.discovery.specs import EmbeddingModel, RankingSpec
from toolhub.discovery.texts import ToolTexts, get_tool_texts
from toolhub.discovery.tokenization import compute_non_latin_ratio, tokenize_text
from toolhub.discovery.vectors import Vectors, normalize_vectors

Positions = NDArray[np.intp]
# In a tool's vector, the tool's own text has the weight of this many examples.
_BASE_WEIGHT = 2


class Scores(NamedTuple):
    """Each array has one score from 0 to 1 per allowed tool, in the order of `allowed`."""

    total: Vectors
    semantic: Vectors
    lexical: Vectors
    # The part of `total` contributed by the tool's examples.
    examples: Vectors


class LexicalIndex:
    def __init__(self, documents: list[list[str]]) -> None:
        self._bm25 = bm25s.BM25(k1=1.2, b=0.5)
        self._bm25.index([terms or [""] for terms in documents], show_progress=False)
        self._size = len(documents)

    def compute_scores(self, parts: list[list[str]]) -> Vectors:
        indexed_terms = [[term for term in terms if term in self._bm25.vocab_dict] for terms in parts]
        return np.array(
            [self._bm25.get_scores(terms) if terms else np.zeros(self._size) for terms in indexed_terms],
            dtype=np.float32,
        )


class VectorIndex:
    """One model's vectors for the tools of an index. The row of a tool that is not yet embedded is zero."""

    def __init__(self, model: EmbeddingModel, texts: list[ToolTexts], previous: VectorIndex | None) -> None:
        self.model, self._texts = model, texts
        self.base_vectors = self.vectors_with_examples = np.zeros((len(texts), 0), dtype=np.float32)
        self.is_pending = np.ones(len(texts), dtype=bool)
        if previous and previous.model.key == model.key:
            previous_rows = {
                tuple(text.digests): row for row, text in enumerate(previous._texts) if not previous.is_pending[row]
            }
            for row, text in enumerate(texts):
                if (previous_row := previous_rows.get(tuple(text.digests))) is not None:
                    self._set_vectors(
                        row, previous.base_vectors[previous_row], previous.vectors_with_examples[previous_row]
                    )

    def load_pending_vectors(self) -> None:
        """Load the vectors that the worker has stored since the last call."""
        pending = np.flatnonzero(self.is_pending).tolist()
        for chunk in batched(pending, 500, strict=False):
            required_digests = [digest for row in chunk for digest in self._texts[row].digests]
            stored = {
                digest: np.frombuffer(raw, ">f4", offset=4)
                for digest, raw in fetch_rows(_SELECT_VECTORS, [self.model.key, required_digests])
            }
            for row in chunk:
                base_digest, *examples = digests = self._texts[row].digests
                if all(digest in stored for digest in digests):
                    self._set_vectors(
                        row,
                        stored[base_digest],
                        normalize_vectors(
                            _BASE_WEIGHT * stored[base_digest] + sum(stored[digest] for digest in examples)
                        ),
                    )

    def _set_vectors(self, row: int, base_vector: Any, with_examples: Any) -> None:
        if not self.base_vectors.size:
            self.base_vectors = np.zeros((len(self._texts), len(base_vector)), dtype=np.float32)
            self.vectors_with_examples = (
                self.base_vectors.copy() if any(text.digests[1:] for text in self._texts) else self.base_vectors
            )
        self.vectors_with_examples[row], self.base_vectors[row], self.is_pending[row] = (
            with_examples,
            base_vector,
            False,
        )


_SELECT_VECTORS = "SELECT digest, vector_send(vector) FROM discovery_embedding WHERE model = %s AND digest = ANY(%s)"


class SearchIndex:
    def __init__(self, tools: Sequence[CompiledTool]) -> None:
        self.tools, self.texts = tools, list(map(get_tool_texts, tools))
        self.positions = {tool.name: position for position, tool in enumerate(tools)}
        self.vector_index: VectorIndex | None = None
        self._has_examples = np.array([bool(text.digests[1:]) for text in self.texts])
        self._lexical_index = LexicalIndex([text.terms for text in self.texts])
        self._lexical_index_with_examples = (
            LexicalIndex([t.terms + t.example_terms for t in self.texts]) if self._has_examples.any() else None
        )

    def score_tools(
        self, parts: list[str], vectors: tuple[VectorIndex, Vectors] | None, allowed: Positions, spec: RankingSpec
    ) -> Scores:
        """`parts` holds the query, followed by its sentences if it has several."""
        terms = list(map(tokenize_text, parts))
        # An English-only model produces noise for non-Latin scripts.
        weights = np.array(
            [
                [spec.meaning_weight * (1 if spec.multilingual else max(0, 1 - 2 * compute_non_latin_ratio(part)))]
                for part in parts
            ]
        )

        def compute_hybrid_scores(lexical_index: LexicalIndex, with_examples: bool) -> tuple[Vectors, Vectors, Vectors]:
            semantic = lexical = _normalize_scores(lexical_index.compute_scores(terms)[:, allowed])
            if vectors and (has_vector := ~vectors[0].is_pending[allowed]).any():
                matrix = vectors[0].vectors_with_examples if with_examples else vectors[0].base_vectors
                # A tool that has no vector yet gets only its lexical score.
                semantic = lexical.copy()
                semantic[:, has_vector] = _normalize_scores((matrix @ vectors[1].T).T[:, allowed[has_vector]])
            return (
                _combine_part_scores(weights * semantic + (1 - weights) * lexical),
                _combine_part_scores(semantic),
                _combine_part_scores(lexical),
            )

        total, semantic, lexical = compute_hybrid_scores(self._lexical_index, False)
        boosted = total.copy()
        if self._lexical_index_with_examples and len(example_rows := np.flatnonzero(self._has_examples[allowed])):
            # Examples raise a tool's similarity to any query. Tools with examples are therefore reranked among
            # themselves, and outrank a tool without examples only by more than `examples_margin`.
            enriched = compute_hybrid_scores(self._lexical_index_with_examples, True)[0][example_rows]
            boosted[example_rows[np.argsort(-enriched, kind="stable")]] = np.sort(total[example_rows])[::-1]
            boosted[example_rows] = np.maximum(boosted[example_rows], enriched - spec.examples_margin) + enriched * 1e-4
        return Scores(boosted, semantic, lexical, boosted - total)


def _normalize_scores(scores: Vectors) -> Vectors:
    scaled: Vectors = (scores - scores.min(1, keepdims=True)) / np.maximum(np.ptp(scores, axis=1, keepdims=True), 1e-9)
    return scaled


def _combine_part_scores(scores: Any) -> Vectors:
    """Average the full query's score with the best sentence's, so that matching one sentence is sufficient."""
    combined: Vectors = (scores[0] + scores[1:].max(0)) / 2 if len(scores) > 1 else scores[0]
    return combined
