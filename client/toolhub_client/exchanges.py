"""Each operation as a generator of requests and delays, so that the sync and async clients share one implementation."""

import random
import time
from collections.abc import Generator
from typing import Any, NamedTuple
from urllib.parse import quote
from uuid import uuid4

import httpx

from toolhub_client.exact_json import decode_json, encode_json
from toolhub_client.replies import Format, Reply, ToolhubError, Turn

TRIES = 5
# Toolhub deduplicates a write without an Idempotency-Key for ten minutes. A later resend could run it twice.
RESEND_WINDOW_S = 300.0
MAY_HAVE_RUN = "The call may have run. Check its outcome before sending it again."
_LONG_POLL_TIMEOUT_S = 30.0
_TRANSIENT_STATUSES = (502, 503, 504)


class Request(NamedTuple):
    method: str
    url: str
    params: dict[str, Any] | None = None
    content: bytes | None = None
    headers: dict[str, str] | None = None


Outcome = httpx.Response | httpx.TransportError | None
# Yields a request or a delay in seconds, and receives the outcome.
type Exchange[T] = Generator[Request | float, Outcome, T]


def tools(format: str, options: dict[str, bool]) -> Exchange[list[Any]]:
    definitions: list[Any] = []
    query: dict[str, Any] | None = {"format": format, **options}
    while query:
        page = yield from _send_with_retries(Request("GET", "/api/v1/tools", query))
        definitions += page["tools"]
        # Use only the query of `next`: behind a proxy, its scheme and host may be wrong.
        query = dict(httpx.URL(page["next"]).params) if page["next"] else None
    return definitions


def search(query: str, format: str, options: dict[str, Any]) -> Exchange[list[Any]]:
    response_body = yield from _send_with_retries(
        _build_post_request("/api/v1/tools/search", {"query": query, "format": format, **options}, None)
    )
    return list(response_body["tools"])


def call(tool: str, arguments: Any, request: str | None, idempotency_key: str | None) -> Exchange[Reply]:
    body = {"tool": tool, "arguments": arguments, "request": request}
    return Reply.from_json((yield from _send_with_retries(_build_post_request("/api/v1/calls", body, idempotency_key))))


def follow_up(reply: Reply, verb: str) -> Exchange[Reply]:
    return Reply.from_json(
        (yield from _send_with_retries(_build_post_request(f"/api/v1/calls/{reply.id}/{verb}", {}, None)))
    )


def turn(format: Format, message: Any, request: str | None, built_ins: bool) -> Exchange[Turn]:
    body = {"format": format, "message": message, "request": request, "built_ins": built_ins}
    response_body = yield from _send_with_retries(_build_post_request("/api/v1/turns", body, None))
    return Turn(response_body["messages"], [Reply.from_json(reply) for reply in response_body["calls"]])


def wait(reply: Reply, timeout_s: float | None) -> Exchange[Reply]:
    deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
    while reply.status == "pending" and (remaining_s := deadline - time.monotonic()) > 0:
        request = Request(
            "GET", f"/api/v1/calls/{reply.id}", {"wait": round(min(remaining_s, _LONG_POLL_TIMEOUT_S), 3)}
        )
        reply = Reply.from_json((yield from _send_with_retries(request)))
    return reply


def conversation(name: str) -> Exchange[dict[str, Any]]:
    response_body: dict[str, Any] = yield from _send_with_retries(
        Request("GET", f"/api/v1/conversations/{quote(name, safe='')}")
    )
    return response_body


def list_connections() -> Exchange[list[dict[str, Any]]]:
    return list((yield from _send_with_retries(Request("GET", "/api/v1/connections")))["connections"])


def store_connection(
    source: str, access_token: str, refresh_token: str | None, expires_in: float | None
) -> Exchange[dict[str, Any]]:
    body = {"access_token": access_token, "refresh_token": refresh_token, "expires_in": expires_in}
    request = _build_post_request(f"/api/v1/connections/{quote(source, safe='')}", body, None)
    return dict((yield from _send_with_retries(request._replace(method="PUT"))))


def complete_connection(code: str) -> Exchange[dict[str, Any]]:
    request = _build_post_request("/api/v1/connections/complete", {"code": code}, None)
    return dict((yield from _send_with_retries(request)))


def remove_connection(source: str) -> Exchange[None]:
    yield from _send_with_retries(Request("DELETE", f"/api/v1/connections/{quote(source, safe='')}"))


def _build_post_request(path: str, body: dict[str, Any], idempotency_key: str | None) -> Request:
    content = encode_json({name: value for name, value in body.items() if value is not None}).encode()
    headers = {"Content-Type": "application/json", "Toolhub-Request-Id": str(uuid4())} | (
        {"Idempotency-Key": idempotency_key} if idempotency_key else {}
    )
    return Request("POST", path, content=content, headers=headers)


def _send_with_retries(request: Request) -> Exchange[Any]:
    """Send `request`, retrying transient failures.

    No Idempotency-Key is generated: Toolhub deduplicates writes by their arguments, and a new key would hide a
    model's retries.
    """
    is_post = request.method == "POST"
    has_resend_deadline = is_post and "Idempotency-Key" not in (request.headers or {})
    # Unlike the monotonic clock, the wall clock includes time during which the machine is suspended.
    started_at, may_have_run, outcome = time.time(), False, None
    for attempt_index in range(TRIES):
        if attempt_index:
            yield 0.25 * 2**attempt_index * random.uniform(0.5, 1)
            if has_resend_deadline and time.time() - started_at > RESEND_WINDOW_S:
                break
        outcome = yield request
        may_have_run |= is_post and was_possibly_sent(outcome)
        if isinstance(outcome, httpx.Response) and outcome.status_code not in _TRANSIENT_STATUSES:
            break
    if not isinstance(outcome, httpx.Response):
        message = f"Toolhub did not answer: {outcome!r}. {MAY_HAVE_RUN}"
        raise ToolhubError(message if may_have_run else f"Toolhub could not be reached: {outcome}") from outcome
    if not outcome.is_success:
        raise ToolhubError(detail_of(outcome), outcome.status_code)
    return None if outcome.status_code == 204 else decode_json(outcome.content)


def was_possibly_sent(outcome: object) -> bool:
    return not isinstance(outcome, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout)


def detail_of(response: httpx.Response) -> str:
    is_problem = response.headers.get("content-type", "").startswith("application/problem+json")
    return str(response.json()["detail"]) if is_problem else f"Toolhub answered with status {response.status_code}."
