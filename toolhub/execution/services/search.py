"""Runs and records a tool search on behalf of an agent."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from typing import Any

from django.utils.translation import gettext as _

from toolhub.common.batching import Batcher
from toolhub.common.errors import Forbidden
from toolhub.common.ids import generate_id
from toolhub.common.templating import as_text
from toolhub.discovery.searching import CatalogueId, SearchQuery, SearchResult, searcher
from toolhub.execution.domain.requests import Caller
from toolhub.execution.domain.snapshot import AgentEntry, Snapshot
from toolhub.execution.runtime.coordination import Coordination
from toolhub.execution.runtime.stores import Stores
from toolhub.execution.storage.database import run_orm

_INSERT_SEARCHES = (
    "INSERT INTO discovery_search SELECT * FROM json_populate_recordset(NULL::discovery_search, %s::json)"
)


def search_snapshot(
    snapshot: Snapshot, agent: AgentEntry, roles: list[str] | None, request: SearchQuery
) -> SearchResult:
    catalogue = CatalogueId(snapshot.catalogue_id, snapshot.generation)
    return searcher.search_tools(
        snapshot.tools, catalogue, snapshot.list_visible_names(agent, roles), snapshot.ranking.spec, request
    )


class ToolSearchService:
    def __init__(self, stores: Stores, coordination: Coordination) -> None:
        self._stores = stores
        self._coordination = coordination
        self._records = Batcher(self._store_records)
        # A dedicated thread pool, so that a slow embeddings endpoint cannot starve calls of threads.
        self._executor = ThreadPoolExecutor(4, "search")

    async def run(self, caller: Caller, request: SearchQuery) -> tuple[Snapshot, SearchResult]:
        timestamp, snapshot = datetime.now(UTC), await self._stores.configuration.refresh_snapshot()
        snapshot = await self._coordination.canaries.apply_canaries(caller, snapshot)
        agent = snapshot.agents_by_id.get(caller.agent.id)
        if agent is None or ("agent", agent.spec.name) in snapshot.switches:
            raise Forbidden(_("An administrator has suspended you."))
        run_search = partial(run_orm, search_snapshot, snapshot, agent, caller.roles, request)
        search_result = await asyncio.get_running_loop().run_in_executor(self._executor, run_search)
        search_fields = {
            "agent": agent.spec.name,
            "subject": caller.subject,
            "conversation": caller.conversation,
            "query": snapshot.mask_text(agent, request.query),
        }
        offered = [offer.tool.name for offer in search_result.offers]
        await self._records.submit_item(
            {
                "id": generate_id(),
                "at": timestamp,
                "offered": offered,
                "ranking": snapshot.ranking.number,
                **search_fields,
            }
        )
        return snapshot, search_result

    async def _store_records(self, records: list[dict[str, Any]]) -> list[None]:
        await self._stores.database.fetch_rows(_INSERT_SEARCHES, [as_text(records)])
        return [None] * len(records)
