"""Forwards a call to the worker that runs its stdio server process, at most once.

The request is an expiring Valkey key. The receiver takes it with GETDEL and the sender withdraws it with DEL, so
exactly one of them succeeds, and a withdrawn request has provably not run.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, cast

import msgspec
import redis.asyncio

from toolhub.common.encryption import decrypt_value, encrypt_value
from toolhub.common.errors import Unavailable
from toolhub.common.ids import generate_id
from toolhub.execution.coordination.completion_notifier import CompletionNotifier
from toolhub.execution.coordination.valkey import translate_valkey_errors
from toolhub.upstreams.mcp.binding import McpRequest, Server
from toolhub.upstreams.mcp.operations import Exchange
from toolhub.upstreams.mcp.pool import run_exchange, start_exchange
from toolhub.upstreams.mcp.sessions import SessionLost
from toolhub.upstreams.mcp.stdio_backend import StdioBackend
from toolhub.upstreams.outcomes import NoResponseError, UpstreamResponse

_POLL_S = 0.25
# A worker that has not taken a request after this long counts as lost. It is at most half of the call's timeout.
_PICKUP_TIMEOUT_S = 3.0
_STOPPED_TTL_S = 24 * 3600
_INBOX_TTL_S = 10
_REPLY_TTL_S = 60
_NO_SERVER = Server("", "", (), False, None)


class _RelayedCall(msgspec.Struct):
    process_id: str
    tool: str | None
    arguments: dict[str, Any]
    headers: dict[str, str]
    write: bool
    timeout_s: float


class _RelayedResult(msgspec.Struct):
    """Both fields are None if the process does not exist any more."""

    reply: UpstreamResponse | None = None
    # The keyword arguments of NoReply.
    failure: dict[str, Any] | None = None


class StdioRelay:
    def __init__(self, valkey: redis.asyncio.Redis, notifier: CompletionNotifier) -> None:
        self.address = generate_id()
        self._valkey, self._notifier = valkey, notifier
        self._is_stopped = False

    async def forward_call(self, address: str, process_id: str, exchange: Exchange) -> UpstreamResponse:
        request, relay_id = exchange.request, generate_id()
        remaining_s = exchange.deadline - asyncio.get_running_loop().time()
        # The receiver times out first, so that it can report whether the call was sent.
        timeout_s = remaining_s - min(remaining_s / 10, 0.5)
        call = _RelayedCall(process_id, request.tool, request.arguments, request.headers, exchange.write, timeout_s)
        with translate_valkey_errors():
            if await self._valkey.exists(_build_key("stopped", address)):
                raise SessionLost
            await self._valkey.set(
                _build_key("call", relay_id), encrypt_value(call), px=max(int(remaining_s * 1000), 1)
            )
        exchange.sent = True
        result = await self._wait_for_result(address, relay_id, min(remaining_s / 2, _PICKUP_TIMEOUT_S))
        if result.reply:
            return result.reply
        if result.failure is None:
            raise SessionLost
        exchange.sent = result.failure["sent"]
        raise NoResponseError(**result.failure)

    async def serve_calls(self, backend: StdioBackend, spawn: Callable[[Coroutine[Any, Any, None]], object]) -> None:
        """Serve forwarded calls until Valkey is unavailable. No command is sent to Valkey while idle."""
        with self._notifier.watch_call(self.address) as notified:
            while True:
                await notified.wait()
                notified.clear()
                if self._is_stopped:
                    continue
                with translate_valkey_errors():
                    while relay_ids := await self._valkey.spop(_build_key("inbox", self.address), 100):
                        for relay_id in cast(list[bytes], relay_ids):
                            spawn(self._serve_call(backend, relay_id.decode()))

    async def stop_serving(self) -> None:
        """Mark this relay as stopped, so that other workers replace its processes without waiting for the pickup
        timeout.
        """
        self._is_stopped = True
        with suppress(Unavailable), translate_valkey_errors():
            await self._valkey.set(_build_key("stopped", self.address), 1, ex=_STOPPED_TTL_S)

    async def _wait_for_result(self, address: str, relay_id: str, pickup_timeout_s: float) -> _RelayedResult:
        """Poll for the result, also during a Valkey outage, because the call may be running. The caller applies the
        deadline.
        """
        loop, is_taken = asyncio.get_running_loop(), False
        withdraw_at = loop.time() + pickup_timeout_s
        call_key, inbox_key = _build_key("call", relay_id), _build_key("inbox", address)
        with self._notifier.watch_call(relay_id) as notified:
            while True:
                notified.clear()
                with suppress(Unavailable), translate_valkey_errors():
                    if ciphertext := await self._valkey.getdel(_build_key("result", relay_id)):
                        return msgspec.convert(decrypt_value(cast(bytes, ciphertext).decode()), _RelayedResult)
                    if not is_taken and loop.time() < withdraw_at:
                        transaction = self._valkey.pipeline()
                        transaction.sadd(inbox_key, relay_id)
                        transaction.expire(inbox_key, _INBOX_TTL_S)
                        await transaction.execute()
                        await self._notifier.notify_completion(address)
                    elif not is_taken:
                        if await self._valkey.delete(call_key):
                            return _RelayedResult()
                        is_taken = True
                with suppress(TimeoutError):
                    await asyncio.wait_for(notified.wait(), min(pickup_timeout_s / 2, _POLL_S))

    async def _serve_call(self, backend: StdioBackend, relay_id: str) -> None:
        key = _build_key("call", relay_id)
        with translate_valkey_errors():
            transaction = self._valkey.pipeline()
            transaction.pttl(key)
            transaction.getdel(key)
            ttl_ms, ciphertext = await transaction.execute()
        if not ciphertext:
            return
        call = msgspec.convert(decrypt_value(ciphertext.decode()), _RelayedCall)
        request = McpRequest(_NO_SERVER, call.tool, call.arguments, call.headers)
        exchange = start_exchange(request, write=call.write, timeout_s=min(call.timeout_s, ttl_ms / 1000))
        result = _RelayedResult()
        try:
            result.reply = await run_exchange(exchange, backend.call_process(call.process_id, exchange))
        except NoResponseError as failure:
            fields = {name: getattr(failure, name) for name in ("sent", "timed_out", "transient", "detail")}
            result.failure = {"message": str(failure), **fields}
        except SessionLost:
            pass
        with translate_valkey_errors():
            await self._valkey.set(_build_key("result", relay_id), encrypt_value(result), ex=_REPLY_TTL_S)
        await self._notifier.notify_completion(relay_id)


def _build_key(kind: str, name: str) -> str:
    return f"toolhub:relay:{kind}:{name}"
