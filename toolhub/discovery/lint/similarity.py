"""Finds tools with similar names and first sentences."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from toolhub.common.characters import convert_identifier_to_words
from toolhub.discovery.lint.findings import LintTarget
from toolhub.discovery.tokenization import split_sentences, tokenize_text

_SYNONYMS = {
    "search": "search query find lookup look seek 搜索 查询 查找 检索",
    "get": "get fetch retrieve read show give return 获取 读取",
    "create": "create add make new 创建 新增",
    "delete": "delete remove 删除",
    "update": "update edit modify change set 更新 修改",
    "list": "list 列出",
}
_VERB_BY_TERM = {term: verb for verb, words in _SYNONYMS.items() for term in tokenize_text(words)}
_MIN_SIMILARITY = 0.6
_MAX_NEIGHBORS = 30
# A description with at most this many terms is too short to distinguish its tool.
_MAX_VAGUE_TERMS = 3


class SimilarityIndex:
    def __init__(self, tools: Iterable[LintTarget]) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self.names = {name for tool in self.tools.values() for name in (tool.name, tool.unprefixed_name)}
        self._sorted_tools = sorted(self.tools.values(), key=lambda tool: tool.name)
        term_sets = list(map(_extract_summary_terms, self._sorted_tools))
        postings: dict[str, list[int]] = defaultdict(list)
        for row, summary_terms in enumerate(term_sets):
            for term in summary_terms:
                postings[term].append(row)
        self._postings = {term: np.array(rows) for term, rows in postings.items()}
        self._sizes = np.array(list(map(len, term_sets)), dtype=int)
        self._has_verb = self._count_shared_terms(_SYNONYMS) > 0

    def find_neighbors(self, tool: LintTarget) -> list[LintTarget]:
        """Return up to _MAX_NEIGHBORS similar tools, most similar first."""
        summary_terms = _extract_summary_terms(tool)
        shared = self._count_shared_terms(summary_terms)
        similarity = shared / np.maximum(self._sizes + len(summary_terms) - shared, 1)
        if "search" in summary_terms and len(summary_terms) <= _MAX_VAGUE_TERMS:
            similarity = np.maximum(
                similarity, _MIN_SIMILARITY * self._count_shared_terms(["search"]) * (self._sizes <= _MAX_VAGUE_TERMS)
            )
        if verbs := summary_terms & _SYNONYMS.keys():
            # Models rarely confuse tools with different verbs, such as “create” and “delete”.
            similarity[self._has_verb & (self._count_shared_terms(verbs) == 0)] = 0
        similar_rows = np.flatnonzero(similarity >= _MIN_SIMILARITY)
        closest = (
            self._sorted_tools[row]
            for row in similar_rows[np.argsort(-similarity[similar_rows], kind="stable")[: _MAX_NEIGHBORS + 1]]
        )
        return [other for other in closest if other.name != tool.name][:_MAX_NEIGHBORS]

    def _count_shared_terms(self, terms: Iterable[str]) -> NDArray[np.int64]:
        """Return, for each tool, how many of `terms` it contains."""
        counts = np.zeros(len(self._sizes), dtype=np.int64)
        for term in terms:
            counts[self._postings.get(term, [])] += 1
        return counts


def _extract_summary_terms(tool: LintTarget) -> frozenset[str]:
    first_sentence = next(iter(split_sentences(tool.description)), tool.description)
    return frozenset(
        _VERB_BY_TERM.get(term, term)
        for term in tokenize_text(f"{convert_identifier_to_words(tool.unprefixed_name)} {first_sentence[:300]}")
    )
