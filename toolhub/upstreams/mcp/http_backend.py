"""Calls to streamable HTTP servers, stateless or with sessions."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Coroutine
from typing import Any, NamedTuple

import msgspec
from mcp.types import HEADER_MISMATCH, INVALID_PARAMS, METHOD_NOT_FOUND, UNSUPPORTED_PROTOCOL_VERSION
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from toolhub.common.scrubbing import DISTINCTIVE_LENGTH
from toolhub.upstreams.http.transport import Transport
from toolhub.upstreams.mcp.binding import Server, SessionOptions
from toolhub.upstreams.mcp.http_channel import HttpChannel, HttpSession
from toolhub.upstreams.mcp.messages import RpcResponse, negotiate_version
from toolhub.upstreams.mcp.operations import Exchange, HeaderMap, build_upstream_response, call_tool, list_tools
from toolhub.upstreams.mcp.sessions import (
    SessionLost,
    SessionRouter,
    SessionStore,
    StoredSession,
    get_options,
    get_session_ttl_s,
)
from toolhub.upstreams.outcomes import UpstreamResponse

_MAX_STATELESS_SERVERS = 4096
# Past this, the least recently used session is left to the server's own idle timeout.
_MAX_TRACKED_SESSIONS = 10_000
_MAX_EXPIRIES_PER_SWEEP = 200


class _TrackedSession(NamedTuple):
    options: SessionOptions
    session: StoredSession
    # Holds the credentials for the DELETE request, which are not stored.
    channel: HttpChannel
    expires_at: float


class HttpBackend:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._stateless: dict[Server, HttpSession] = {}
        self._handshake_urls: set[str] = set()
        self._header_maps: dict[tuple[str, str | None], HeaderMap] = defaultdict(dict)
        self._tracked: dict[str, _TrackedSession] = {}
        self._cleanups: set[asyncio.Task[None]] = set()

    async def send_call(self, router: SessionRouter, exchange: Exchange) -> UpstreamResponse:
        server = get_options(exchange).server
        if session := self._stateless.get(server):
            response = await self._call_tool(self._open_channel(exchange, session), exchange)
            if response.status not in (307, 308) and not _suggests_stale_session(response):
                return build_upstream_response(response, write=exchange.write)
            # The server may have been replaced by one with another protocol revision or address.
            self._stateless.pop(server, None)
            if exchange.write and response.error_code != UNSUPPORTED_PROTOCOL_VERSION:
                return build_upstream_response(response, write=True)
            if handle := await self.open_session(exchange):
                self.discard_session(handle, exchange)
            elif self._stateless[server] == session:
                return build_upstream_response(response, write=exchange.write)
        if server not in self._stateless and (routed_response := await router.route_call(self, exchange)):
            return routed_response
        channel = self._open_channel(exchange, self._stateless[server])
        return build_upstream_response(await self._call_tool(channel, exchange), write=exchange.write)

    async def list_tools(self, exchange: Exchange) -> UpstreamResponse:
        session = await self._negotiate_session(exchange)
        try:
            return await list_tools(self._open_channel(exchange, session))
        finally:
            if session.id:
                self.discard_session(session, exchange)

    async def open_session(self, exchange: Exchange) -> HttpSession | None:
        server = get_options(exchange).server
        if server not in self._stateless:
            session = await self._negotiate_session(exchange)
            if session.id:
                return session
            _insert_bounded(self._stateless, server, session, _MAX_STATELESS_SERVERS)
        return None

    def discard_session(self, handle: HttpSession, exchange: Exchange) -> None:
        self._start_cleanup(self._open_channel(exchange, handle).delete_session())

    async def send_in_session(self, session: StoredSession, exchange: Exchange, *, is_new: bool) -> UpstreamResponse:
        channel = self._open_channel(exchange, msgspec.convert(session.handle, HttpSession))
        expires_at = time.monotonic() + 1.1 * get_session_ttl_s(exchange)
        tracked = _TrackedSession(get_options(exchange)._replace(report_loss=None), session, channel, expires_at)
        _insert_bounded(self._tracked, session.revision, tracked, _MAX_TRACKED_SESSIONS)
        # No response to a write proves that its session was unknown, so the session is checked before it is sent.
        if exchange.write and not is_new:
            await _require_session(channel)
        response = await self._call_tool(channel, exchange)
        if not exchange.write and not is_new and _suggests_stale_session(response):
            await _require_session(channel)
        return build_upstream_response(response, write=exchange.write)

    async def close_idle_sessions(self, store: SessionStore) -> None:
        now = time.monotonic()
        expired_sessions = [tracked for tracked in self._tracked.values() if tracked.expires_at < now]
        for options, session, channel, _expires_at in expired_sessions[:_MAX_EXPIRIES_PER_SWEEP]:
            self._tracked.pop(session.revision, None)
            if await store.expire_session(options, session):
                self._start_cleanup(channel.delete_session())

    async def close(self) -> None:
        """Leaves stored sessions open, for other processes and for this one's successor."""
        if self._cleanups:
            await asyncio.wait(self._cleanups)

    async def _negotiate_session(self, exchange: Exchange) -> HttpSession:
        url, channel = exchange.request.server.url.partition("?")[0], self._open_channel(exchange, HttpSession())
        await negotiate_version(channel, expects_handshake=url in self._handshake_urls)
        if channel.version in MODERN_PROTOCOL_VERSIONS:
            self._handshake_urls.discard(url)
        else:
            self._handshake_urls.add(url)
        return channel.session

    def _open_channel(self, exchange: Exchange, session: HttpSession) -> HttpChannel:
        # Masking an id such as "1" would change ordinary values in the result.
        if len(session.id) >= DISTINCTIVE_LENGTH:
            exchange.session_ids.append(session.id)
        return HttpChannel(self._transport, exchange, session)

    async def _call_tool(self, channel: HttpChannel, exchange: Exchange) -> RpcResponse:
        try:
            return await call_tool(
                channel, exchange, self._header_maps[exchange.request.server.source, exchange.request.tool]
            )
        except asyncio.CancelledError:
            if channel.pending_call_id:
                self._start_cleanup(channel.cancel_call())
            raise

    def _start_cleanup(self, cleanup: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(cleanup)
        self._cleanups.add(task)
        task.add_done_callback(self._cleanups.discard)


def _suggests_stale_session(response: RpcResponse) -> bool:
    """The specification prescribes 404 for an unknown session. Many servers send 400."""
    is_about_request = response.error_code in (INVALID_PARAMS, METHOD_NOT_FOUND, HEADER_MISMATCH)
    return response.status in (400, 404) and not is_about_request


async def _require_session(channel: HttpChannel) -> None:
    if _suggests_stale_session(await channel.send_request("ping", {})):
        raise SessionLost


def _insert_bounded[K, V](entries: dict[K, V], key: K, value: V, max_count: int) -> None:
    entries.pop(key, None)
    entries[key] = value
    if len(entries) > max_count:
        del entries[next(iter(entries))]
