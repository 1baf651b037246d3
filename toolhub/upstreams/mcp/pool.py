"""Sends one attempt to an MCP server, over HTTP or stdio."""

import asyncio
from collections.abc import Awaitable

from toolhub.upstreams.endpoint import Program
from toolhub.upstreams.http.transport import Transport
from toolhub.upstreams.mcp.binding import McpRequest
from toolhub.upstreams.mcp.http_backend import HttpBackend
from toolhub.upstreams.mcp.operations import Exchange
from toolhub.upstreams.mcp.sessions import SessionBackends, SessionRouter
from toolhub.upstreams.mcp.stdio_backend import StdioBackend
from toolhub.upstreams.outcomes import NoResponseError, UpstreamResponse


class McpPool:
    def __init__(self, transport: Transport, backends: SessionBackends | None) -> None:
        self._store = backends.store if backends else None
        self._router = SessionRouter(backends.store) if backends else None
        self._http = HttpBackend(transport)
        self.stdio = StdioBackend(backends.relay if backends else None)

    async def send_request(
        self, request: McpRequest, *, write: bool, timeout_s: float
    ) -> tuple[UpstreamResponse, list[str]]:
        """Return the response and the ids of the sessions used, which are secrets."""
        exchange = start_exchange(request, write=write, timeout_s=timeout_s)
        return await run_exchange(exchange, self._dispatch_request(exchange)), exchange.session_ids

    async def close_unused_sessions(self, programs: dict[str, Program | None]) -> None:
        """`programs` has an entry for each MCP source."""
        self.stdio.stop_unused_processes(programs)
        if self._store:
            await self._http.close_idle_sessions(self._store)

    async def close(self) -> None:
        await asyncio.gather(self.stdio.close(), self._http.close())

    async def _dispatch_request(self, exchange: Exchange) -> UpstreamResponse:
        is_stdio = exchange.request.server.program is not None
        if exchange.request.tool is None:
            return await (self.stdio if is_stdio else self._http).list_tools(exchange)
        assert self._router is not None
        if not is_stdio:
            return await self._http.send_call(self._router, exchange)
        response = await self._router.route_call(self.stdio, exchange)
        assert response is not None
        return response


def start_exchange(request: McpRequest, *, write: bool, timeout_s: float) -> Exchange:
    return Exchange(request, write, timeout_s, asyncio.get_running_loop().time() + timeout_s)


async def run_exchange(exchange: Exchange, operation: Awaitable[UpstreamResponse]) -> UpstreamResponse:
    """Await `operation` until the deadline. A NoResponseError has `sent` set only if the tool may have run."""
    try:
        async with asyncio.timeout_at(exchange.deadline):
            return await operation
    except TimeoutError:
        raise exchange.build_timeout_error() from None
    except NoResponseError as failure:
        failure.sent = exchange.sent
        raise
