"""Batches concurrent requests into one round trip."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import accumulate

from django.utils.translation import gettext as _

from toolhub.common.errors import Unavailable

MAX_ITEMS = 256
MAX_BYTES = 16 * 1024 * 1024
MAX_PENDING_ITEMS = 20_000
DEFERRED_FLUSH_DELAY_S = 0.004


class Batcher[Item, Result]:
    """Batches without delay: items that arrive during one round trip are sent together in the next.

    `flush` returns one result for each item, in order.
    """

    def __init__(
        self,
        flush: Callable[[list[Item]], Awaitable[Sequence[Result]]],
        *,
        get_size: Callable[[Item], int] = lambda item: 0,
    ) -> None:
        self._flush = flush
        self._get_size = get_size
        self._pending: list[tuple[Item, asyncio.Future[Result]]] = []
        self._task: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def submit_item(self, item: Item) -> asyncio.Future[Result]:
        if len(self._pending) >= MAX_PENDING_ITEMS:
            raise Unavailable(_("Toolhub is overloaded. Try again shortly."))
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._pending.append((item, future))
        self._start_draining()
        return future

    def submit_deferred(self, item: Item) -> None:
        """Queue `item` for the next batch and discard its result. Flush after DEFERRED_FLUSH_DELAY_S if no batch
        starts.
        """
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        future.cancel()
        self._pending.append((item, future))
        if self._timer is None:
            self._timer = future.get_loop().call_later(DEFERRED_FLUSH_DELAY_S, self._start_draining)

    def _start_draining(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._task is None and self._pending:
            self._task = asyncio.get_running_loop().create_task(self._drain_queue())

    async def _drain_queue(self) -> None:
        try:
            while self._pending:
                sizes = accumulate(self._get_size(item) for item, _future in self._pending[:MAX_ITEMS])
                item_count = max(1, sum(size <= MAX_BYTES for size in sizes))
                batch, self._pending = self._pending[:item_count], self._pending[item_count:]
                await self._flush_batch(batch)
        finally:
            self._task = None

    async def _flush_batch(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        try:
            results = await self._flush([item for item, _future in batch])
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, Unavailable):
                # Bisect the batch, so that one invalid item does not fail the others.
                await self._flush_batch(batch[: len(batch) // 2])
                await self._flush_batch(batch[len(batch) // 2 :])
                return
            for _item, future in batch:
                if not future.done():
                    future.set_exception(Unavailable(str(error)) if isinstance(error, Unavailable) else error)
        else:
            for (_item, future), result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)
