"""Sends queued notifications from a worker's event loop. Each channel has its own task, so none blocks another."""

import asyncio

from toolhub.execution.runtime.background_tasks import BackgroundTasks
from toolhub.execution.runtime.stores import Stores
from toolhub.execution.storage.database import run_orm_in_thread
from toolhub.notifications.deliveries import claim_due_deliveries, record_delivery_results
from toolhub.notifications.sending import send_delivery
from toolhub.upstreams.clients import UpstreamClients

_DUE = "SELECT DISTINCT channel FROM notifications_delivery WHERE state = 'waiting' AND due_at <= now()"


class DeliveryWorker:
    def __init__(self, stores: Stores, clients: UpstreamClients, tasks: BackgroundTasks) -> None:
        self._stores = stores
        self._clients = clients
        self._tasks = tasks
        self._active_channels: set[str] = set()

    async def start_deliveries(self) -> None:
        for (channel,) in await self._stores.database.fetch_rows(_DUE):
            if channel not in self._active_channels:
                self._active_channels.add(channel)
                self._tasks.spawn_task(self._drain_channel(channel))

    async def _drain_channel(self, name: str) -> None:
        transport = self._clients.http
        try:
            while not self._tasks.is_stopping and (claim := await run_orm_in_thread(claim_due_deliveries, name)):
                channel, deliveries = claim
                results = await asyncio.gather(
                    *(send_delivery(transport, channel, delivery) for delivery in deliveries)
                )
                await run_orm_in_thread(record_delivery_results, deliveries, results)
        finally:
            self._active_channels.discard(name)
