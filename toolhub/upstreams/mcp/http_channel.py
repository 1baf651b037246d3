"""MCP's streamable HTTP transport, over Toolhub's guarded connections."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, suppress
from typing import Any

import aiohttp
import httpx2
import msgspec
from mcp.shared.inbound import encode_header_value
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from yarl import URL

from toolhub.upstreams.http.transport import (
    MAX_RESPONSE_BYTES,
    TRANSPORT_ERRORS,
    Transport,
    build_connect_timeout,
    build_too_large_error,
    parse_retry_after,
    read_bytes,
    translate_transport_error,
)
from toolhub.upstreams.mcp.messages import (
    RpcResponse,
    build_cancellation,
    build_request,
    decode_message,
    encode_message,
    read_response,
    respond_to_server_request,
)
from toolhub.upstreams.mcp.operations import Exchange
from toolhub.upstreams.outcomes import NoResponseError

_EVENT_STREAM = "text/event-stream"
_MAX_REDIRECTS = 5
_MAX_FAILED_RESUMPTIONS = 2
_CLEANUP_TIMEOUT_S = 5


class HttpSession(msgspec.Struct, frozen=True):
    """The result of a handshake. Any process can continue the session with it."""

    version: str = ""
    # Empty if the server is stateless.
    id: str = ""
    # The target of a redirect. Without a query, the source's own query applies.
    url: str = ""


class HttpChannel:
    def __init__(self, transport: Transport, exchange: Exchange, session: HttpSession) -> None:
        request = exchange.request
        self.version, self._session_id, self._redirect_url = session.version, session.id, session.url
        # The id of a `tools/call` request that has no response yet.
        self.pending_call_id = ""
        self._client = transport.get_session(allow_private=request.server.allow_private, write=True)
        self._url = URL(request.server.url, encoded=True)
        self._headers = {name.lower(): value for name, value in request.server.headers}
        if authorization := request.headers.get("authorization"):
            self._headers["authorization"] = authorization
        self._write, self._timeout_s, self._deadline = exchange.write, exchange.timeout_s, exchange.deadline

    @property
    def session(self) -> HttpSession:
        return HttpSession(self.version, self._session_id, self._redirect_url)

    async def send_request(
        self, method: str, params: dict[str, Any], headers: Mapping[str, str] | None = None
    ) -> RpcResponse:
        request, headers = build_request(method, params, self.version), dict(headers or {})
        is_call = method == "tools/call"
        if self.version in MODERN_PROTOCOL_VERSIONS:
            headers["mcp-method"] = method
            if is_call:
                headers["mcp-name"] = encode_header_value(params["name"])
        elif is_call:
            self.pending_call_id = request["id"]
        try:
            # A write follows no redirect. The handshake or the ping before it has found the final URL.
            async with await self._post_message(request, headers, follow=not (is_call and self._write)) as response:
                if method == "initialize" and response.ok:
                    self._session_id = response.headers.get("mcp-session-id", "")
                rpc_response = await self._read_response(response, request["id"])
        except TRANSPORT_ERRORS as error:
            raise translate_transport_error(error, self._timeout_s) from None
        self.pending_call_id = ""
        return rpc_response

    async def send_message(self, message: dict[str, Any]) -> None:
        try:
            (await self._post_message(message, {}, follow=True)).release()
        except TRANSPORT_ERRORS as error:
            raise NoResponseError(str(translate_transport_error(error, self._timeout_s)), sent=True) from None

    async def cancel_call(self) -> None:
        with suppress(NoResponseError, TimeoutError):
            async with asyncio.timeout(_CLEANUP_TIMEOUT_S):
                self._deadline = float("inf")
                await self.send_message(build_cancellation(self.pending_call_id))

    async def delete_session(self) -> None:
        with suppress(*TRANSPORT_ERRORS):
            async with asyncio.timeout(_CLEANUP_TIMEOUT_S):
                self._deadline = float("inf")
                (await self._send_http_request("DELETE", {})).release()

    async def _post_message(
        self, message: dict[str, Any], headers: dict[str, str], *, follow: bool
    ) -> aiohttp.ClientResponse:
        body = encode_message(message)
        response = await self._send_http_request("POST", headers, body)
        for _hop in range(_MAX_REDIRECTS if follow else 0):
            if response.status not in (307, 308) or not (target := _find_redirect_target(response)):
                break
            response.release()
            self._redirect_url = str(target.with_query(None) if target.query == self._url.query else target)
            response = await self._send_http_request("POST", headers, body)
        return response

    async def _send_http_request(
        self, method: str, headers: dict[str, str], body: bytes | None = None
    ) -> aiohttp.ClientResponse:
        url = self._url
        if self._redirect_url:
            query = "" if "?" in self._redirect_url or not url.raw_query_string else f"?{url.raw_query_string}"
            url = URL(self._redirect_url + query, encoded=True)
        protocol = {
            "accept": f"application/json, {_EVENT_STREAM}",
            "content-type": "application/json" if body else "",
            "mcp-protocol-version": self.version,
            "mcp-session-id": self._session_id,
        }
        remaining_s = min(self._deadline - asyncio.get_running_loop().time(), 12)
        return await self._client.request(
            method,
            url,
            headers=self._headers | headers | {name: value for name, value in protocol.items() if value},
            data=body,
            allow_redirects=False,
            timeout=build_connect_timeout(max(round(remaining_s, 2), 0.01)),
        )

    async def _read_response(self, response: aiohttp.ClientResponse, request_id: str) -> RpcResponse:
        if response.status < 300 and response.content_type == _EVENT_STREAM:
            return await self._read_stream(response, request_id)
        message = decode_message(await read_bytes(response, MAX_RESPONSE_BYTES))
        retry_after_s = parse_retry_after(response.headers.get("Retry-After", "")) if response.status >= 300 else None
        rpc_response = read_response(message, request_id) or RpcResponse()
        return rpc_response._replace(status=response.status, retry_after_s=retry_after_s)

    async def _read_stream(self, response: aiohttp.ClientResponse, request_id: str) -> RpcResponse:
        """A stream that ends early is resumed with GET and `Last-Event-ID`. The request is never posted again."""
        last_event_id, delay_s, failure_count = "", 1.0, 0
        while failure_count <= _MAX_FAILED_RESUMPTIONS:
            failure_count += 1
            with suppress(*TRANSPORT_ERRORS):
                if last_event_id:
                    await asyncio.sleep(delay_s)
                    response = await self._send_http_request("GET", {"last-event-id": last_event_id})
                async with response, aclosing(_read_events(response)) as events:
                    async for event in events:
                        last_event_id, failure_count = event.id or last_event_id, 0
                        delay_s = delay_s if event.retry is None else max(event.retry / 1000, 0.05)
                        message = decode_message(event.data) if event.event == "message" else None
                        if rpc_response := read_response(message, request_id):
                            return rpc_response
                        if message and message.method and message.id is not None:
                            await self.send_message(respond_to_server_request(message))
            if not last_event_id:
                break
        raise translate_transport_error(aiohttp.ServerDisconnectedError(), self._timeout_s)


async def _read_events(response: aiohttp.ClientResponse) -> AsyncGenerator[httpx2.ServerSentEvent]:
    async def read_chunks() -> AsyncIterator[bytes]:
        byte_count = 0
        while chunk := await response.content.readany():
            byte_count += len(chunk)
            if byte_count > MAX_RESPONSE_BYTES:
                raise build_too_large_error()
            yield chunk

    if response.ok and response.content_type == _EVENT_STREAM:
        headers, request = {"content-type": _EVENT_STREAM}, httpx2.Request("GET", "/")
        stream = httpx2.Response(200, headers=headers, content=read_chunks(), request=request)
        async for event in httpx2.EventSource(stream, max_event_size=None):
            yield event


def _find_redirect_target(response: aiohttp.ClientResponse) -> URL | None:
    """Returns a target in the same origin, or on the same host's default HTTPS port."""
    source = response.url
    target = source.join(URL(response.headers.get("Location", "")))
    origins = [(source.scheme, source.port), *([("https", 443)] if source.is_default_port() else ())]
    is_allowed = target.host == source.host and (target.scheme, target.port) in origins and not target.user
    return target if is_allowed and target != source else None
