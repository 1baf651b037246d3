"""The source kind of MCP servers, over streamable HTTP or stdio."""

from collections.abc import Set
from typing import TYPE_CHECKING

from msgspec.structs import replace

from toolhub.upstreams.base import SourceKind, UpstreamCall
from toolhub.upstreams.endpoint import Endpoint
from toolhub.upstreams.mcp.binding import START_TIMEOUT_S, McpBinding, McpRequest, SessionOptions, build_server
from toolhub.upstreams.outcomes import UpstreamResponse
from toolhub.upstreams.settings import BaseSourceSpec

if TYPE_CHECKING:
    from toolhub.upstreams.clients import UpstreamClients


class McpKind(SourceKind[None, McpBinding, McpRequest]):
    name = "mcp"
    binding_type = McpBinding
    shared_fields = frozenset({"url", "headers", "query", "auth"})
    address_field = "url"
    has_sessions = has_form = lists_tools = returns_mcp_content = True

    def get_shared_fields(self, source: BaseSourceSpec) -> Set[str]:
        return {"command", "env", "cwd", "sandbox"} if source.command else self.shared_fields

    def build_request(self, call: UpstreamCall[McpBinding]) -> McpRequest:
        source, scope = call.source, call.session
        assert scope is not None
        server = session_server = build_server(source.name, call.endpoint, call.context)
        if "call.id" in call.context or call.endpoint.unresolved:
            # An HTTP session survives the rotation of a referenced secret. A process must restart to get the new value.
            session_server = build_server(
                source.name, call.endpoint.unresolved or call.endpoint, {**call.context, "call.id": "-"}
            )._replace(program=server.program)
        if scope.connection_id:
            # `session_server` only selects the session, so this header is never sent.
            session_server = session_server._replace(headers=(*session_server.headers, ("", scope.connection_id)))
        options = SessionOptions(
            session_server, scope.owner, source.session_idle_s, source.max_processes, scope.report_loss
        )
        return McpRequest(server, call.binding.name, call.arguments, {}, options)

    async def send_request(
        self, clients: UpstreamClients, endpoint: Endpoint, request: McpRequest, *, write: bool, timeout_s: float
    ) -> UpstreamResponse:
        response, session_ids = await clients.mcp.send_request(request, write=write, timeout_s=timeout_s)
        return replace(response, secrets=tuple(session_ids)) if session_ids else response

    async def list_tools(self, clients: UpstreamClients, source_name: str, endpoint: Endpoint) -> UpstreamResponse:
        request = McpRequest(build_server(source_name, endpoint, {}), None, {}, {})
        return (await clients.send_attempt(self, endpoint, request, write=False, timeout_s=START_TIMEOUT_S))[0]

    def get_route(self, binding: McpBinding) -> object:
        return binding.name

    def describe_binding(self, binding: McpBinding) -> str:
        return f"tools/call {binding.name}"
