"""Sends one HTTP request over pooled connections, to an address that `check_address` allows."""

import asyncio
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from email.utils import parsedate_to_datetime
from functools import cache, lru_cache, partial
from typing import Any

import aiohttp
from django.utils.translation import gettext as _
from yarl import URL

from toolhub.common.addresses import AddressRejected, check_address
from toolhub.upstreams.http.decoding import decode_body
from toolhub.upstreams.http.requests import UpstreamRequest
from toolhub.upstreams.outcomes import AttemptResult, NoResponseError, UpstreamResponse

MAX_RESPONSE_BYTES = 8 * 1024 * 1024
_MAX_REDIRECTS = 5
_REDIRECT_STATUSES = frozenset({301, 302, 303, 307, 308})
# Keyed by `write`. A write that reuses a connection while the server closes it has an unknown outcome. Common servers
# close idle connections after two seconds or more, so connections for writes expire sooner.
_KEEPALIVE_TIMEOUT_S = {True: 1.5, False: 15.0}
TRANSPORT_ERRORS = (AddressRejected, aiohttp.ClientError, OSError, ValueError)

ResponseReader = Callable[[aiohttp.ClientResponse], Awaitable[UpstreamResponse]]


class Transport:
    def __init__(self) -> None:
        self._sessions: dict[tuple[bool, bool], aiohttp.ClientSession] = {}

    async def send_request(
        self,
        request: UpstreamRequest,
        *,
        allow_private: bool,
        write: bool,
        timeout_s: float,
        read: ResponseReader | None = None,
    ) -> UpstreamResponse:
        session = self.get_session(allow_private=allow_private, write=write)
        try:
            async with asyncio.timeout(timeout_s):
                return await self._send_with_redirects(
                    session, request, write, build_connect_timeout(timeout_s), read or _read_response
                )
        except TRANSPORT_ERRORS as error:
            raise translate_transport_error(error, timeout_s) from None

    def get_session(self, *, allow_private: bool, write: bool) -> aiohttp.ClientSession:
        return self._sessions.get((allow_private, write)) or self._open_session(allow_private, write)

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    async def _send_with_redirects(
        self,
        session: aiohttp.ClientSession,
        request: UpstreamRequest,
        write: bool,
        timeout: aiohttp.ClientTimeout,
        read: ResponseReader,
    ) -> UpstreamResponse:
        method, url, body = request.method, URL(request.url, encoded=True), request.body
        for _hop in range(_MAX_REDIRECTS + 1):
            async with session.request(
                method, url, headers=request.headers, data=body, allow_redirects=False, timeout=timeout
            ) as response:
                if write or response.status not in _REDIRECT_STATUSES or "Location" not in response.headers:
                    return await read(response)
                target = url.join(URL(response.headers["Location"]))
                if (target.scheme, target.host, target.port) != (url.scheme, url.host, url.port):
                    raise NoResponseError(_("The service redirected to another host."), sent=True, transient=False)
                url = target
                if response.status < 307:
                    method, body = "GET", None
        raise NoResponseError(_("The service redirected too many times."), sent=True, transient=False)

    def _open_session(self, allow_private: bool, write: bool) -> aiohttp.ClientSession:
        connector = aiohttp.TCPConnector(
            limit=0,
            ssl=_get_tls_context(),
            keepalive_timeout=_KEEPALIVE_TIMEOUT_S[write],
            socket_factory=partial(_create_guarded_socket, allow_private=allow_private),
        )
        session = aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "Toolhub"},
            skip_auto_headers=["Content-Type"],
        )
        # By default, aiohttp resends PUT and DELETE after a disconnect. It has no public option to disable that.
        session._retry_connection = False
        self._sessions[allow_private, write] = session
        return session


def translate_transport_error(error: Exception, timeout_s: float) -> NoResponseError:
    match error:
        case AddressRejected():
            return NoResponseError(str(error), sent=False, transient=False)
        case aiohttp.InvalidURL():
            return NoResponseError(_("The service's address is not valid."), sent=False, transient=False)
        case aiohttp.ConnectionTimeoutError():
            return NoResponseError(_("The service did not accept a connection in time."), sent=False, timed_out=True)
        case aiohttp.ClientSSLError():
            return NoResponseError(_("No secure connection could be made to the service."), sent=False, transient=False)
        case aiohttp.ClientConnectorError():
            return NoResponseError(_("The service could not be reached."), sent=False)
        case TimeoutError():
            message = _("The service did not answer within {seconds:g} s.").format(seconds=round(timeout_s, 2))
            return NoResponseError(message, sent=True, timed_out=True)
    return NoResponseError(_("The connection to the service broke before it had answered."), sent=True)


def build_too_large_error(limit: int = MAX_RESPONSE_BYTES) -> NoResponseError:
    message = _("The service's reply is larger than {limit} MiB.").format(limit=limit >> 20)
    return NoResponseError(message, sent=True, transient=False)


async def read_bytes(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    while chunk := await response.content.readany():
        body += chunk
        if len(body) > limit:
            raise build_too_large_error(limit)
    return bytes(body)


def _create_guarded_socket(address_info: Any, *, allow_private: bool) -> socket.socket:
    family, kind, protocol, _name, address = address_info
    check_address(address[0], allow_private=allow_private)
    return socket.socket(family, kind, protocol)


@cache
def _get_tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()


@lru_cache(maxsize=256)
def build_connect_timeout(timeout_s: float) -> aiohttp.ClientTimeout:
    """Return a connect timeout below `get_attempt_timeout_s`, so that a request that was never sent is
    reported as unsent.
    """
    return aiohttp.ClientTimeout(connect=min(timeout_s * 0.9, 10.0), ceil_threshold=float("inf"))


async def _read_response(response: aiohttp.ClientResponse) -> UpstreamResponse:
    body = await read_bytes(response, MAX_RESPONSE_BYTES)
    media_type, charset = _parse_content_type(response.headers.get("Content-Type", ""))
    data, binary = decode_body(body, media_type, charset)
    result = classify_status(response.status)
    retry_after_s = None if result == "ok" else parse_retry_after(response.headers.get("Retry-After", ""))
    return UpstreamResponse(result, data, response.status, retry_after_s, binary, response.headers)


def _parse_content_type(header: str) -> tuple[str, str | None]:
    parsed = aiohttp.helpers.parse_mimetype(header)
    return header.partition(";")[0].strip().lower(), parsed.parameters.get("charset")


def classify_status(status: int) -> AttemptResult:
    if 200 <= status < 300:
        return "ok"
    if status == 401:
        return "unauthorized"
    if status in (408, 429):
        return "busy"
    # 307 and 308 ask the client to resend the request elsewhere. Other redirects often follow a completed write.
    return "refused" if 400 <= status < 500 or status in (307, 308) else "failed"


def parse_retry_after(header: str) -> float | None:
    try:
        seconds = float(header) if header.isdecimal() else parsedate_to_datetime(header).timestamp() - time.time()
        return min(max(0.0, seconds), 86_400.0)
    except ValueError, OverflowError:
        return None
