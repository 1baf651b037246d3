"""The asyncio tasks of a process that belong to no request."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context
from typing import TYPE_CHECKING, Any

from toolhub.common.errors import ToolhubError, Unavailable
from toolhub.execution.storage.database import StatementFailed

if TYPE_CHECKING:
    pass


logger = logging.getLogger(__name__)


class BackgroundTasks:
    def __init__(self) -> None:
        self.is_stopping = False
        self._background_tasks: set[asyncio.Task[Any]] = set()
        self._periodic_tasks: list[asyncio.Task[None]] = []

    def spawn_task[T](self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run `coroutine` in a task that survives a client disconnect and that shutdown waits for."""
        # An empty context, so that the task inherits neither the request's language nor its database connection.
        task = asyncio.get_running_loop().create_task(coroutine, context=Context())
        self._background_tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    async def run_shielded[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        return await asyncio.shield(self.spawn_task(coroutine))

    def schedule_periodic_task(self, interval_s: float, function: Callable[[], Awaitable[object]]) -> None:
        self._periodic_tasks.append(asyncio.create_task(_run_periodically(interval_s, function)))

    async def drain_tasks(self) -> None:
        """Wait for the spawned tasks, then cancel the periodic ones."""
        while self._background_tasks:
            await asyncio.wait(self._background_tasks)
        for task in self._periodic_tasks:
            task.cancel()
        await asyncio.wait(self._periodic_tasks, timeout=1)

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        self._background_tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, StatementFailed):
            logger.error("PostgreSQL refused a statement: %s", error)
        elif error and not isinstance(error, ToolhubError):
            logger.error("Unexpected failure", exc_info=error)


async def _run_periodically(interval_s: float, function: Callable[[], Awaitable[object]]) -> None:
    is_failing = False
    while True:
        try:
            await function()
            is_failing = False
        except Unavailable as error:
            if not is_failing:
                logger.warning("%s", error)
            is_failing = True
        except Exception:
            logger.exception("Unexpected failure")
        await asyncio.sleep(interval_s)
