"""JSON-RPC messages and MCP's version negotiation, for both transports.

The SDK's client is not used: it resends `tools/call` by itself, accepts a response with another request's id, and
numbers its requests from 1, which collides when several processes use one session.
"""

import asyncio
import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import msgspec
from django.utils.translation import gettext as _
from mcp.types import (
    CLIENT_CAPABILITIES_META_KEY,
    CLIENT_INFO_META_KEY,
    METHOD_NOT_FOUND,
    PROTOCOL_VERSION_META_KEY,
    UNSUPPORTED_PROTOCOL_VERSION,
)
from mcp.types.version import (
    HANDSHAKE_PROTOCOL_VERSIONS,
    LATEST_HANDSHAKE_VERSION,
    LATEST_MODERN_VERSION,
    MODERN_PROTOCOL_VERSIONS,
)

from toolhub.common.exact_json import ExactDecoder, decode_json, encode_json
from toolhub.upstreams.http.transport import MAX_RESPONSE_BYTES, build_too_large_error
from toolhub.upstreams.outcomes import CredentialsRejected, NoResponseError

_CLIENT_INFO = {"name": "toolhub", "version": "1"}
# Some servers of the handshake revisions never answer `server/discover`.
_DISCOVER_TIMEOUT_S = 10


class RpcError(msgspec.Struct, omit_defaults=True):
    code: int
    message: str = ""
    data: Any = None


class Message(msgspec.Struct):
    id: str | int | None = None
    method: str = ""
    result: msgspec.Raw = msgspec.Raw()
    error: RpcError | None = None


_MESSAGE_DECODER = ExactDecoder(Message)


class RpcResponse(NamedTuple):
    """`result` and `error` are both None if the server sent no response to the request."""

    result: dict[str, Any] | None = None
    error: RpcError | None = None
    status: int = 200
    retry_after_s: float | None = None
    # The response has the request's id, so the request reached the server's JSON-RPC layer.
    has_request_id: bool = False

    @property
    def error_code(self) -> int | None:
        return self.error.code if self.error else None


class Channel(Protocol):
    # The negotiated protocol revision. Empty during `initialize`.
    version: str

    async def send_request(
        self, method: str, params: dict[str, Any], headers: Mapping[str, str] | None = None
    ) -> RpcResponse:
        """Send the request once. Raise NoResponseError if there is no usable response."""

    async def send_message(self, message: dict[str, Any]) -> None:
        """Sends a notification or a response."""


def build_request(method: str, params: dict[str, Any], version: str) -> dict[str, Any]:
    if version in MODERN_PROTOCOL_VERSIONS:
        meta = {
            PROTOCOL_VERSION_META_KEY: version,
            CLIENT_INFO_META_KEY: _CLIENT_INFO,
            CLIENT_CAPABILITIES_META_KEY: {},
        }
        params = params | {"_meta": params.get("_meta", {}) | meta}
    # Random, because the id must be unique among all processes that use the session.
    return {"id": secrets.token_hex(12), "method": method, "params": params}


def build_cancellation(request_id: str) -> dict[str, Any]:
    return {"method": "notifications/cancelled", "params": {"requestId": request_id}}


def respond_to_server_request(request: Message) -> dict[str, Any]:
    """Toolhub declares no client capabilities, so it implements only `ping`."""
    if request.method == "ping":
        return {"id": request.id, "result": {}}
    return {"id": request.id, "error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}}


def encode_message(message: dict[str, Any]) -> bytes:
    return encode_json({"jsonrpc": "2.0", **message})


def decode_message(data: bytes | str) -> Message | None:
    """Returns None if `data` is not a JSON-RPC message."""
    text = data if isinstance(data, str) else data.decode(errors="replace")
    try:
        return _MESSAGE_DECODER.decode(text)
    except msgspec.DecodeError, RecursionError:
        return None


def read_response(message: Message | None, request_id: str) -> RpcResponse | None:
    """Returns None unless `message` is the response to `request_id`, or an error for a request that was not parsed."""
    if message is None or message.method:
        return None
    if message.error and message.id in (request_id, None):
        return RpcResponse(error=message.error, has_request_id=message.id is not None)
    if message.id != request_id:
        return None
    if len(message.result) > MAX_RESPONSE_BYTES:
        raise build_too_large_error()
    try:
        result = decode_json(bytes(message.result))
    except msgspec.DecodeError, RecursionError:
        result = None
    return RpcResponse(result if isinstance(result, dict) else None, has_request_id=True)


async def negotiate_version(channel: Channel, *, expects_handshake: bool) -> None:
    """Sets `channel.version`. With `expects_handshake`, `initialize` is tried before `server/discover`."""
    if not expects_handshake and await _discover_version(channel):
        return
    channel.version = ""
    params = {"protocolVersion": LATEST_HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": _CLIENT_INFO}
    response = await channel.send_request("initialize", params)
    if response.result and (version := response.result.get("protocolVersion")) in HANDSHAKE_PROTOCOL_VERSIONS:
        channel.version = str(version)
        await channel.send_message({"method": "notifications/initialized"})
        return
    if response.status in (401, 403):
        message = _("The service refused Toolhub's credentials (status {status}).")
        raise CredentialsRejected(message.format(status=response.status), response.status)
    may_be_modern = expects_handshake or response.error_code == UNSUPPORTED_PROTOCOL_VERSION
    if not (may_be_modern and await _discover_version(channel)):
        raise build_handshake_error(_describe_handshake_failure(response), response.status)


def build_handshake_error(detail: str, status: int | None = None) -> NoResponseError:
    return NoResponseError(
        _("No MCP session could be opened with the service."), sent=False, detail=detail, status=status
    )


async def _discover_version(channel: Channel) -> bool:
    channel.version, supported = LATEST_MODERN_VERSION, None
    with suppress(TimeoutError):
        async with asyncio.timeout(_DISCOVER_TIMEOUT_S):
            supported = ((await channel.send_request("server/discover", {})).result or {}).get("supportedVersions")
    common_versions = [
        version for version in MODERN_PROTOCOL_VERSIONS if isinstance(supported, list) and version in supported
    ]
    channel.version = common_versions[-1] if common_versions else ""
    return bool(common_versions)


def _describe_handshake_failure(response: RpcResponse) -> str:
    if response.status >= 300:
        return f"status {response.status}"
    if response.error:
        return f"error {response.error.code}: {response.error.message}"[:300]
    if response.result and "protocolVersion" in response.result:
        return f"protocolVersion {response.result['protocolVersion']}"[:300]
    return _("Its answer is not an MCP message. Check the address.")
