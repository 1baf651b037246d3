"""Evaluates cases against one configuration snapshot, without sending requests to a tool's upstream."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from typing import Any

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from audit.consumers import fetch_rows
from audit.models import Instance
from audit.reason_codes import ReasonCode
from audit.records import CallMetadata, Payload, build_decision
from registry.compiled import CompiledTool
from registry.models import ToolVersion
from toolhub.common.errors import Conflict, Invalid, raise_if_any
from toolhub.common.ids import generate_id
from toolhub.discovery.embedders import get_embedder
from toolhub.discovery.embedding import embed_passages
from toolhub.discovery.models import RankingVersion
from toolhub.discovery.searching import DEFAULT_LIMIT, CatalogueId, Searcher, SearchQuery
from toolhub.discovery.specs import NO_MODEL, LiveRanking
from toolhub.discovery.texts import build_passages
from toolhub.discovery.vectors import ModelUnavailable
from toolhub.execution.domain.requests import AuditRecord, Caller
from toolhub.execution.domain.snapshot import RANKING, Snapshot
from toolhub.execution.pipeline.steps.argument_repair import apply_defaults, coerce_to_schema
from toolhub.execution.pipeline.steps.arguments import parse_arguments
from toolhub.execution.runtime.snapshot_cache import load_snapshot_in_transaction
from toolhub.execution.storage.database import run_orm
from toolhub.gateway.listing import build_caller_definition
from toolhub.quality.specs import ItemSpec
from toolhub.simulation.simulator import SimulationResult, Simulator


def get_live_snapshot() -> Snapshot:
    return _load_cached_snapshot(Instance.objects.get().generation)


@lru_cache(maxsize=1)
def _load_cached_snapshot(generation: int) -> Snapshot:
    # Use a separate connection, so that the read is consistent regardless of the caller's transaction.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run_orm, _read_snapshot).result()


@transaction.atomic
def _read_snapshot() -> Snapshot:
    fetch_rows("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    return load_snapshot_in_transaction()


def apply_drafts(snapshot: Snapshot, drafts: Mapping[str, int], *, without_examples: str = "") -> Snapshot:
    candidates: list[CompiledTool | LiveRanking] = []
    for name, number in drafts.items():
        versions = RankingVersion.objects.all() if name == RANKING else ToolVersion.objects.filter(tool__name=name)
        if (version := versions.filter(number=number).first()) is None:
            raise Conflict(_("“{name}” has no version {number}.").format(name=name, number=number))
        if isinstance(version, RankingVersion):
            candidates.append(LiveRanking(number, version.spec))
        elif name == without_examples:
            # Use a distinct id, because a tool's search texts are cached by version id.
            candidates.append(CompiledTool(-version.pk, number, version.definition | {"examples": []}, []))
        else:
            candidates.append(CompiledTool(version.pk, number, version.definition, []))
    return snapshot.substitute_candidates(*candidates)


class EvaluationContext:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    @cached_property
    def _searcher(self) -> Searcher:
        model = self.snapshot.ranking.spec.model
        if model.name == NO_MODEL:
            return Searcher(lambda: None)
        get_embedder(model)
        embed_passages(model, [text for tool in self.snapshot.tools.values() for text in build_passages(tool.spec)])
        return Searcher(lambda: model)

    def get_visible_tools(self, agent_name: str | None) -> list[str]:
        if agent_name is None:
            return list(self.snapshot.tools)
        agent = self.snapshot.agents.get(agent_name)
        return self.snapshot.list_visible_names(agent, None) if agent else []

    def search_tools(self, agent_name: str | None, query: str) -> list[str]:
        """Return the ranked tool names for `query`.

        Raise ModelUnavailable if embedding fails, because a keyword-only ranking would look like a regression.
        """
        tools, spec = self.snapshot.tools, self.snapshot.ranking.spec
        search_result = self._searcher.search_tools(
            tools, CatalogueId(), self.get_visible_tools(agent_name), spec, SearchQuery(query)
        )
        if self._searcher.is_failing:
            raise ModelUnavailable(_("The embedding model does not answer."))
        return [offer.tool.name for offer in search_result.offers]

    def get_tool_definitions(self, item: ItemSpec) -> list[dict[str, Any]]:
        """Return the tool definitions that a host would send: all visible tools up to DEFAULT_LIMIT, else search
        results.
        """
        names = self.get_visible_tools(item.agent)
        names = names if len(names) <= DEFAULT_LIMIT else self.search_tools(item.agent, item.request)
        agent, tools = self.snapshot.agents.get(item.agent or ""), [self.snapshot.tools[name] for name in names]
        if agent:
            return [
                build_caller_definition(self.snapshot, Caller(agent=agent, entry_point="rest"), tool) for tool in tools
            ]
        return [
            {"name": t.name, "description": t.spec.description, "parameters": t.spec.parameters, "depends_on": []}
            for t in tools
        ]

    def simulate_call(self, item: ItemSpec, tool: str, arguments: Any) -> SimulationResult:
        """Validate `arguments` against the tool's schema and, if `item` has an agent, evaluate the rules."""
        if tool not in self.snapshot.tools:
            return SimulationResult("hidden", [build_decision("refused", ReasonCode.UNKNOWN_TOOL)])
        try:
            parsed_arguments = parse_arguments(arguments, [])
            if item.agent is None:
                validator = self.snapshot.tools[tool].validator
                parsed_arguments = coerce_to_schema(
                    parsed_arguments, validator.shape, [], convert=not validator.is_valid(parsed_arguments)
                )
                raise_if_any(validator.find_problems(apply_defaults(parsed_arguments, validator.shape)))
                return SimulationResult("allowed", [])
        except Invalid as error:
            return SimulationResult("invalid", [build_decision("refused", ReasonCode.SCHEMA, detail=str(error))])
        metadata = CallMetadata(
            id=generate_id(),
            at=timezone.now(),
            door="rest",
            agent=item.agent,
            agent_id=0,
            subject=item.subject,
            subject_origin=item.subject_origin,
            tool=tool,
        )
        record = AuditRecord(metadata, Payload(arguments_sent=parsed_arguments, subject_attributes=item.attributes))
        return Simulator(self.snapshot).evaluate_call(record)
