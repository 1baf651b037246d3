"""Publishes call ids to Celery. The calls are already committed, so the sweep recovers a lost message."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

from celery import current_app
from kombu.exceptions import OperationalError
from redis import RedisError

from toolhub.common.batching import Batcher

RUN_CALLS = "execution.run_calls"

logger = logging.getLogger(__name__)


def send_to_workers(call_ids: list[str]) -> None:
    try:
        current_app.send_task(RUN_CALLS, args=[call_ids], argsrepr="", kwargsrepr="", retry=False, ignore_result=True)
    except OperationalError, RedisError, OSError:
        logger.warning("Publishing %d calls to the broker failed. The sweep will run them.", len(call_ids))


class Dispatcher:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "dispatch")
        self._messages = Batcher(self._send_batch)

    def dispatch_call(self, call_id: str) -> None:
        self._messages.submit_item(call_id)

    async def _send_batch(self, call_ids: list[str]) -> list[None]:
        await asyncio.get_running_loop().run_in_executor(self._thread, send_to_workers, call_ids)
        return [None] * len(call_ids)
