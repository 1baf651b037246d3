"""Notifies waiters in all processes that a call has finished. Waiters also poll, so a lost message is tolerated."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import redis.asyncio

from toolhub.common.batching import Batcher
from toolhub.common.errors import Unavailable
from toolhub.execution.coordination.valkey import translate_valkey_errors

_CHANNEL = "toolhub:finished"


class CompletionNotifier:
    def __init__(self, valkey: redis.asyncio.Redis) -> None:
        self._valkey = valkey
        self._watchers: dict[str, set[asyncio.Event]] = {}
        self._notifications = Batcher(self._publish_batch)
        self.is_listening = False

    @contextmanager
    def watch_call(self, call_id: str) -> Iterator[asyncio.Event]:
        event = asyncio.Event()
        watchers = self._watchers.setdefault(call_id, set())
        watchers.add(event)
        try:
            yield event
        finally:
            watchers.discard(event)
            if not watchers:
                del self._watchers[call_id]

    async def notify_completion(self, call_id: str) -> None:
        self._wake_waiters(call_id)
        with suppress(Unavailable):
            await self._notifications.submit_item(call_id)

    def wake_all_waiters(self) -> None:
        for call_id in self._watchers:
            self._wake_waiters(call_id)

    async def listen_for_completions(self) -> None:
        """Receive notifications until the connection is lost."""
        try:
            with translate_valkey_errors():
                async with self._valkey.pubsub(ignore_subscribe_messages=True) as subscription:
                    await subscription.subscribe(_CHANNEL)
                    self.is_listening = True
                    while True:
                        if message := await subscription.get_message(timeout=30):
                            for call_id in message["data"].decode().split():
                                self._wake_waiters(call_id)
        finally:
            self.is_listening = False

    def _wake_waiters(self, call_id: str) -> None:
        for event in self._watchers.get(call_id, ()):
            event.set()

    async def _publish_batch(self, call_ids: list[str]) -> list[None]:
        with translate_valkey_errors():
            await self._valkey.publish(_CHANNEL, " ".join(call_ids))
        return [None] * len(call_ids)
