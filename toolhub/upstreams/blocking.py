"""Blocking requests to a source on Toolhub's own behalf, for synchronous code such as jobs."""

import asyncio
import threading
from collections.abc import Mapping
from functools import cache
from types import MappingProxyType
from typing import Any

import uvloop
from django.utils.translation import gettext as _
from msgspec.structs import replace

from toolhub.common.scrubbing import Scrubber
from toolhub.upstreams.clients import UpstreamClients
from toolhub.upstreams.endpoint import Endpoint
from toolhub.upstreams.http.binding import HttpBinding
from toolhub.upstreams.http.kind import HttpKind
from toolhub.upstreams.http.requests import build_request
from toolhub.upstreams.outcomes import NoResponseError, UpstreamResponse


def post_json(
    endpoint: Endpoint,
    path: str,
    body: dict[str, Any],
    *,
    timeout_s: float,
    headers: Mapping[str, str] = MappingProxyType({}),
) -> UpstreamResponse:
    """Raise NoResponseError if the source returns no usable response."""
    try:
        request = build_request(endpoint, HttpBinding(method="POST", path=path), body, {})
    except KeyError:
        raise NoResponseError(
            _("This source's headers need a subject or a call, and here there is none."), sent=False, transient=False
        ) from None
    request = request._replace(headers={**headers, **request.headers})
    loop, clients = _get_loop_and_clients()
    attempt = clients.send_attempt(HttpKind(), endpoint, request, write=True, timeout_s=timeout_s)
    response, credentials = asyncio.run_coroutine_threadsafe(attempt, loop).result()
    return replace(response, data=Scrubber(credentials).scrub_value(response.data))


@cache
def _get_loop_and_clients() -> tuple[asyncio.AbstractEventLoop, UpstreamClients]:
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sources", daemon=True).start()
    return loop, UpstreamClients()
