"""Queries the queue of open calls: its size, the next calls to run, and stalled calls."""

import time
from collections import Counter
from datetime import timedelta

from toolhub.common.batching import Batcher
from toolhub.execution.models import CallStage
from toolhub.execution.storage.database import Database

MAX_TIME_IN_QUEUE = timedelta(hours=1)
# Time for a worker that met its deadline to commit the result.
LEASE_GRACE = timedelta(seconds=3)
_RECOUNT_S = 0.1

_COUNT = "SELECT stage, source, count(*) FROM execution_opencall WHERE stage IN ('queued', 'held') GROUP BY 1, 2"
_NEXT = """
    SELECT id::text FROM execution_opencall
    WHERE stage = 'queued' AND source = %s AND due_at <= now() AND id <> ALL(%s::uuid[]) ORDER BY id LIMIT %s
"""
_STALLED_SOURCES = (
    "SELECT DISTINCT source FROM execution_opencall WHERE stage = 'queued' AND due_at < now() - interval '0.5 s'"
)
_TO_CLOSE = """
    SELECT id::text FROM execution_opencall c
    WHERE stage = 'closing' OR stage = 'queued' AND queued_at < now() - %s OR stage = 'sending' AND due_at < now() - %s
        OR stage = 'queued' AND EXISTS (
            SELECT FROM execution_killswitch k
            WHERE (k.scope, k.name) IN (('agent', c.agent), ('tool', c.tool), ('source', c.source))
                OR k.scope = 'writes' AND c.write
        )
    LIMIT 1000
"""
_REQUEUE = """
    UPDATE execution_opencall SET stage = 'queued', fence = NULL, due_at = now(), attempts = attempts + 1
    WHERE id = %s AND fence = %s
"""
_POSTPONE = (
    "UPDATE execution_opencall SET due_at = now() + make_interval(secs => %s) WHERE id = %s AND stage = 'queued'"
)


class Backlog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._sizes: Counter[tuple[str, str]] = Counter()
        self._counted_at = float("-inf")
        self._counts = Batcher(self._refresh_sizes)

    async def reserve_capacity(self, stage: CallStage, source: str, limit: int) -> bool:
        """Count one more call, or return False if `limit` is reached.

        The size is the last database count plus this process's calls. A stale count is refreshed before returning
        False.
        """
        age_s = time.monotonic() - self._counted_at
        if age_s > 1 or (self._sizes[stage, source] >= limit and age_s > _RECOUNT_S):
            await self._counts.submit_item(None)
        if self._sizes[stage, source] >= limit:
            return False
        self._sizes[stage, source] += 1
        return True

    async def fetch_next_ids(self, source: str, count: int, excluded_ids: list[str]) -> list[str]:
        return [pk for (pk,) in await self._database.fetch_rows(_NEXT, [source, excluded_ids, count])]

    async def find_stalled_sources(self) -> list[str]:
        return [source for (source,) in await self._database.fetch_rows(_STALLED_SOURCES)]

    async def find_calls_to_close(self) -> list[str]:
        """Return the ids of calls that were not approved, expired in the queue, match a kill switch, or lost their
        worker.
        """
        return [pk for (pk,) in await self._database.fetch_rows(_TO_CLOSE, [MAX_TIME_IN_QUEUE, LEASE_GRACE])]

    async def requeue_call(self, call_id: str, fence: str | None) -> None:
        await self._database.fetch_rows(_REQUEUE, [call_id, fence])

    async def defer_call(self, call_id: str, delay_s: float) -> None:
        await self._database.fetch_rows(_POSTPONE, [delay_s, call_id])

    async def _refresh_sizes(self, batch: list[None]) -> list[None]:
        self._sizes = Counter(
            {(stage, source): size for stage, source, size in await self._database.fetch_rows(_COUNT)}
        )
        self._counted_at = time.monotonic()
        return batch
