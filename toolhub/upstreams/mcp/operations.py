"""`tools/call` and `tools/list` over any channel, and what a response proves about the call's effect."""

from dataclasses import dataclass, field
from typing import Any

from django.utils.translation import gettext as _
from mcp.shared.inbound import find_invalid_x_mcp_header, mcp_param_headers, x_mcp_header_map
from mcp.types import HEADER_MISMATCH, INVALID_PARAMS, METHOD_NOT_FOUND, PARSE_ERROR, UNSUPPORTED_PROTOCOL_VERSION
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from toolhub.common.exact_json import to_builtins
from toolhub.upstreams.http.decoding import is_too_deep
from toolhub.upstreams.http.transport import build_too_large_error, classify_status, translate_transport_error
from toolhub.upstreams.mcp.binding import McpRequest
from toolhub.upstreams.mcp.messages import Channel, RpcResponse
from toolhub.upstreams.outcomes import AttemptResult, NoResponseError, UpstreamResponse

MAX_TOOLS = 20_000
_RESULT_FIELDS = ("content", "structuredContent", "isError")
_MISSING_CLIENT_CAPABILITY = -32021
# By the specification, a server sends these before it runs the tool. Any other error may follow the tool's effect.
_REJECTION_CODES = frozenset(
    {
        PARSE_ERROR,
        METHOD_NOT_FOUND,
        INVALID_PARAMS,
        HEADER_MISMATCH,
        _MISSING_CLIENT_CAPABILITY,
        UNSUPPORTED_PROTOCOL_VERSION,
    }
)

# For each argument path, the suffix of the `Mcp-Param-` header that mirrors it.
type HeaderMap = dict[tuple[str, ...], str]


@dataclass
class Exchange:
    """The progress of one attempt."""

    request: McpRequest
    write: bool
    timeout_s: float
    # On the event loop's clock.
    deadline: float
    # True once the tool may have run. Handshakes and pings do not set it.
    sent: bool = False
    session_ids: list[str] = field(default_factory=list)

    def build_timeout_error(self) -> NoResponseError:
        return NoResponseError(
            str(translate_transport_error(TimeoutError(), self.timeout_s)), sent=self.sent, timed_out=True
        )


async def call_tool(channel: Channel, exchange: Exchange, header_map: HeaderMap | None = None) -> RpcResponse:
    """`header_map` is the tool's cached map. It is updated if the server reports a header mismatch."""
    request = exchange.request
    headers = mcp_param_headers(header_map, request.arguments) if header_map else {}
    response = await _send_call(channel, exchange, headers)
    if header_map is None or response.error_code != HEADER_MISMATCH or channel.version not in MODERN_PROTOCOL_VERSIONS:
        return response
    listing = await list_tools(channel)
    tools = listing.data if listing.verdict == "ok" else ()
    schema = next((t.get("inputSchema") for t in tools if isinstance(t, dict) and t.get("name") == request.tool), None)
    if schema is None or find_invalid_x_mcp_header(schema):
        return response
    header_map.clear()
    header_map.update(x_mcp_header_map(schema))
    # Resend only if the schema confirms that the first request had the wrong headers.
    corrected = mcp_param_headers(header_map, request.arguments)
    return response if corrected == headers else await _send_call(channel, exchange, corrected)


async def list_tools(channel: Channel) -> UpstreamResponse:
    tools: list[Any] = []
    cursors: set[str] = set()
    params: dict[str, Any] = {}
    while len(tools) <= MAX_TOOLS and len(cursors) <= MAX_TOOLS:
        response = await channel.send_request("tools/list", params)
        if response.error or response.status >= 300:
            return build_upstream_response(response, write=False)
        page = response.result or {}
        if not isinstance(page.get("tools"), list):
            raise NoResponseError(_("The service did not answer with a list of tools."), sent=True, transient=False)
        tools += page["tools"]
        cursor = page.get("nextCursor")
        if not isinstance(cursor, str) or cursor in cursors:
            return UpstreamResponse("ok", tools)
        cursors.add(cursor)
        params = {"cursor": cursor}
    raise NoResponseError(
        _("The service lists more than {limit:,} tools.").format(limit=MAX_TOOLS), sent=True, transient=False
    )


def build_upstream_response(response: RpcResponse, *, write: bool) -> UpstreamResponse:
    if response.error or response.status >= 300:
        if response.error and is_too_deep(response.error.data):
            raise build_too_large_error()
        data = {"error": to_builtins(response.error)} if response.error else None
        status = response.status if response.status >= 300 else None
        return UpstreamResponse(_classify_error(response, write=write), data, status, response.retry_after_s)
    raw = response.result or {}
    if raw.get("resultType") == "input_required":
        message = _("The tool asks for more input, which Toolhub cannot give it.")
        return UpstreamResponse("refused", {"error": {"message": message}})
    result = {name: raw[name] for name in _RESULT_FIELDS if name in raw}
    if not result or raw.get("resultType", "complete") != "complete":
        raise NoResponseError(_("The service's reply is not the result of this call."), sent=True)
    if is_too_deep(result):
        raise build_too_large_error()
    return UpstreamResponse("refused" if result.get("isError") else "ok", result)


def _classify_error(response: RpcResponse, *, write: bool) -> AttemptResult:
    status_result = classify_status(response.status)
    if status_result == "ok":
        return "refused" if response.error_code in _REJECTION_CODES else "failed"
    if status_result != "refused" or not write or response.status == 403 or response.error_code in _REJECTION_CODES:
        return status_result
    # Servers send 400 and 404 for an unknown session, and also for a failure after the tool has run.
    return "failed" if response.status in (400, 404) or response.has_request_id else "refused"


async def _send_call(channel: Channel, exchange: Exchange, headers: dict[str, str]) -> RpcResponse:
    request = exchange.request
    params: dict[str, Any] = {"name": request.tool, "arguments": request.arguments}
    if trace := {name: request.headers[name] for name in ("traceparent", "tracestate") if name in request.headers}:
        params["_meta"] = trace
    exchange.sent = True
    try:
        response = await channel.send_request("tools/call", params, request.headers | headers)
    except NoResponseError as failure:
        exchange.sent = failure.sent
        raise
    if response.status < 500 and response.error_code in _REJECTION_CODES:
        exchange.sent = False
    return response
