"""Finds pairs of semantically similar tools that are offered to the same agent."""

from functools import cache
from itertools import islice

import msgspec
import numpy as np

from registry.compiled import CompiledTool
from registry.models import Tool
from toolhub.access.grants import GrantSet
from toolhub.access.models import Agent, Role
from toolhub.discovery.embedding import get_serving_model
from toolhub.discovery.index import VectorIndex
from toolhub.discovery.lint.findings import LintTarget
from toolhub.discovery.lint.similarity import SimilarityIndex
from toolhub.discovery.rankings import get_live_ranking
from toolhub.discovery.texts import get_tool_texts
from toolhub.discovery.tokenization import compute_non_latin_ratio

MAX_PAIRS = 50
_MIN_SIMILARITY = 0.7
_MAX_NEIGHBORS = 10


class Pair(msgspec.Struct):
    tools: tuple[str, str]
    descriptions: tuple[str, str]
    # Whether each description names the other tool.
    points_to_other: tuple[bool, bool]
    # Null if only lexical similarity was computed.
    similarity: float | None
    agents: list[str]


def find_confusable_pairs() -> list[Pair]:
    """Return pairs without cross-references first, then by descending similarity."""
    live = Tool.objects.filter(live__isnull=False).values_list("live_id", "live__number", "live__definition")
    tools = [CompiledTool(pk, number, definition, []) for pk, number, definition in live]
    lint_targets = {tool.name: LintTarget.from_spec(tool.spec) for tool in tools}
    similarity_index = SimilarityIndex(lint_targets.values())
    similarities: dict[tuple[str, str], float | None] = {
        (name, other.name): None
        for name, tool in lint_targets.items()
        for other in similarity_index.find_neighbors(tool)[:_MAX_NEIGHBORS]
        if name < other.name
    }
    similarities |= _find_semantic_pairs(tools)
    roles = {role.name: role.spec for role in Role.objects.all()}
    grants = {agent.name: GrantSet(roles[name] for name in agent.spec.roles) for agent in Agent.objects.all()}
    specs = {tool.name: tool.spec for tool in tools}
    get_granted_agents = cache(
        lambda name: {agent for agent, grant_set in grants.items() if grant_set.get_effective_grants(specs[name])}
    )

    def get_cross_references(names: tuple[str, str]) -> tuple[bool, bool]:
        one, other = (lint_targets[name] for name in names)
        return one.has_reference_to(other), other.has_reference_to(one)

    ordered = sorted(
        similarities,
        key=lambda names: (sum(get_cross_references(names)), -(similarities[names] or _MIN_SIMILARITY), names),
    )
    pairs = (
        Pair(
            (one, other),
            (specs[one].description, specs[other].description),
            get_cross_references((one, other)),
            similarities[one, other],
            sorted(agents),
        )
        for one, other in ordered
        if (agents := get_granted_agents(one) & get_granted_agents(other))
    )
    return list(islice(pairs, MAX_PAIRS))


def _find_semantic_pairs(tools: list[CompiledTool]) -> dict[tuple[str, str], float]:
    if (model := get_serving_model()) is None:
        return {}
    vector_index, similarities = VectorIndex(model, list(map(get_tool_texts, tools)), None), {}
    vector_index.load_pending_vectors()
    if not get_live_ranking().spec.multilingual:
        vector_index.base_vectors[
            [row for row, tool in enumerate(tools) if compute_non_latin_ratio(tool.spec.description) > 0.3]
        ] = 0
    for start in range(0, len(tools), 500):
        for row, scores in enumerate(
            vector_index.base_vectors[start : start + 500] @ vector_index.base_vectors.T, start
        ):
            neighbors = np.flatnonzero(scores >= _MIN_SIMILARITY)
            for other in neighbors[np.argsort(-scores[neighbors])][: _MAX_NEIGHBORS + 1]:
                if other != row:
                    first, second = sorted([tools[row].name, tools[other].name])
                    similarities[first, second] = round(float(scores[other]), 2)
    return similarities
