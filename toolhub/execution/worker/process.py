"""A worker's event loop. It runs in a thread next to Celery's consumer, so slow upstreams block no threads."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from functools import partial

import uvloop

from approvals.decisions import expire_overdue_requests
from approvals.notices import send_due_notices
from toolhub.execution.coordination.valkey import translate_valkey_errors
from toolhub.execution.pipeline.pipeline import Pipeline
from toolhub.execution.runtime.runtime import Runtime
from toolhub.execution.storage.database import run_orm_in_thread
from toolhub.execution.worker.delivery import DeliveryWorker

HEARTBEAT_KEY = "toolhub:worker"
SWEEP_INTERVAL_S = 0.5
_HEARTBEAT_TTL_MS = 3000
_HAS_PENDING_REQUEST = "SELECT 1 FROM approvals_approvalrequest WHERE state = 'pending' AND {} <= now() LIMIT 1"


class WorkerLoop:
    _pipeline: Pipeline

    def start(self, extend: Callable[[Pipeline], object]) -> None:
        """Start the event loop. `extend` registers the tasks of a higher-level package."""
        self._loop = uvloop.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="calls", daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._start_runtime(extend), self._loop).result()

    def submit_calls(self, call_ids: list[str]) -> None:
        self._loop.call_soon_threadsafe(self._submit_calls, call_ids)

    def drain_calls(self) -> None:
        """Stop claiming calls, and wait until the in-flight calls have finished."""
        asyncio.run_coroutine_threadsafe(self._pipeline.runtime.stop(), self._loop).result()

    async def _start_runtime(self, extend: Callable[[Pipeline], object]) -> None:
        runtime = Runtime()
        self._pipeline = Pipeline(runtime, in_worker=True)
        await runtime.start()
        extend(self._pipeline)
        # Not Celery tasks, because they must work when the broker has lost its messages. Each has its own asyncio
        # task, so that one that raises or blocks delays no other.
        for sweep in (
            self._expire_requests,
            self._send_notices,
            self._close_calls,
            self._resume_polling,
            self._write_heartbeat,
            DeliveryWorker(runtime.stores, runtime.clients, runtime.tasks).start_deliveries,
        ):
            runtime.tasks.schedule_periodic_task(SWEEP_INTERVAL_S, partial(self._run_unless_stopping, sweep))

    def _submit_calls(self, call_ids: list[str]) -> None:
        for call_id in call_ids:
            self._pipeline.runner.submit_call(call_id)

    async def _run_unless_stopping(self, sweep: Callable[[], Awaitable[None]]) -> None:
        if not self._pipeline.runtime.tasks.is_stopping:
            await sweep()

    async def _expire_requests(self) -> None:
        if await self._pipeline.runtime.stores.database.fetch_rows(_HAS_PENDING_REQUEST.format("expires_at")):
            await run_orm_in_thread(expire_overdue_requests)

    async def _send_notices(self) -> None:
        if await self._pipeline.runtime.stores.database.fetch_rows(_HAS_PENDING_REQUEST.format("notify_at")):
            await run_orm_in_thread(send_due_notices)

    async def _close_calls(self) -> None:
        self._submit_calls(await self._pipeline.runtime.stores.backlog.find_calls_to_close())

    async def _resume_polling(self) -> None:
        for source in await self._pipeline.runtime.stores.backlog.find_stalled_sources():
            self._pipeline.runner.start_polling(source)

    async def _write_heartbeat(self) -> None:
        with translate_valkey_errors():
            await self._pipeline.runtime.coordination.valkey.set(HEARTBEAT_KEY, 1, px=_HEARTBEAT_TTL_MS)


worker_loop = WorkerLoop()
