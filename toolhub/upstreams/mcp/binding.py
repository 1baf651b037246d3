"""Maps a Toolhub tool to a tool of an MCP server."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from toolhub.common.specs import SpecStruct
from toolhub.upstreams.endpoint import Endpoint, Program
from toolhub.upstreams.http.requests import build_source_headers, build_source_query

# Long enough for a package runner to download the server first.
START_TIMEOUT_S = 120


class McpBinding(SpecStruct, kw_only=True, frozen=True):
    name: Annotated[str, Meta(min_length=1, max_length=256)]
    # The rest of the server's tool definition, such as annotations. It is stored so that any change is reviewed.
    declared: dict[str, Any] = {}


class Server(NamedTuple):
    """A source's address and credentials, with its templates rendered for one call."""

    source: str
    url: str
    headers: tuple[tuple[str, str], ...]
    allow_private: bool
    program: Program | None


class SessionOptions(NamedTuple):
    # The server without `{call.id}`. Calls with different credentials never use the same session.
    server: Server
    # Identifies the conversation that owns the session. Empty for `session: shared`.
    owner: tuple[object, ...]
    idle_timeout_s: float
    max_processes: int
    # None if the model does not read this call's reply. The loss is then reported to a later call.
    report_loss: Callable[[], None] | None


class McpRequest(NamedTuple):
    server: Server
    # None requests `tools/list`.
    tool: str | None
    arguments: dict[str, Any]
    headers: dict[str, str]
    # Required for a call. The list of tools is read in a temporary session.
    session: SessionOptions | None = None


def build_server(source: str, endpoint: Endpoint, context: Mapping[str, Any]) -> Server:
    query = build_source_query(endpoint, context)
    url = f"{endpoint.url}?{query}" if query else endpoint.url
    headers = tuple(build_source_headers(endpoint, context).items())
    return Server(source, url, headers, endpoint.allow_private_network, endpoint.program)
