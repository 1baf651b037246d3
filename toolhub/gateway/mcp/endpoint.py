"""The MCP entry point. The SDK implements the protocol, and every call goes to the pipeline."""

import dataclasses
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from django.conf import settings
from django.http.request import split_domain_port, validate_host
from django.utils.translation import gettext as _
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from msgspec.structs import replace
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Scope, Send

from audit.models import ErrorCode
from toolhub.common import strict_json
from toolhub.common.errors import Forbidden, ToolhubError, Unavailable
from toolhub.common.exact_json import insert_placeholders, resolve_placeholders
from toolhub.execution.domain.languages import use_agent_language
from toolhub.execution.domain.requests import Caller, CallRequest
from toolhub.execution.pipeline.pipeline import Pipeline
from toolhub.execution.pipeline.scheduler import PipelineResult
from toolhub.execution.services import call_actions
from toolhub.execution.services.search import ToolSearchService
from toolhub.gateway import bodies, built_ins
from toolhub.gateway.faults import build_problem_response, record_fault, translate_statement_errors
from toolhub.gateway.identity import Authenticator, Credential, RawHeaders, build_caller_from_credential, read_caller
from toolhub.gateway.listing import fetch_tool_page
from toolhub.gateway.mcp import catalogue_tools, elicitation, tasks
from toolhub.gateway.mcp.authentication import authenticate_access_token
from toolhub.gateway.mcp.results import build_error_result, build_tool_result
from toolhub.gateway.tool_lists import get_guidance
from toolhub.gateway.vendors.definitions import to_mcp
from toolhub.oauth.access_tokens import ACCESS_TOKEN_PREFIX, build_challenge

ENTRY_POINT = "mcp"
REQUEST_KEY = "toolhub/request"
_CURSOR_PREFIX = "after:"
_LIST_CACHE_SIZE = 32

Context = ServerRequestContext[Any, Any]


class _AuthenticatedRequest(NamedTuple):
    credential: Credential
    headers: RawHeaders
    raw: bytes

    def read_caller(self) -> tuple[Caller, str]:
        return read_caller(self.credential, self.headers, ENTRY_POINT)


class McpEndpoint:
    def __init__(self, pipeline: Pipeline, authenticator: Authenticator, searches: ToolSearchService) -> None:
        self._searches = searches
        self._pipeline, self._runtime, self._authenticator = pipeline, pipeline.runtime, authenticator
        self._list_cache: dict[Hashable, dict[str, Any]] = {}
        server: Server[Any] = Server(
            "toolhub",
            version="1",
            instructions=get_guidance(),
            on_list_tools=self._handle_list_tools,
            on_call_tool=self._handle_call_tool,
            get_tool_input_schema=lambda name: None,
        )
        server.middleware = [_handle_request, self._cache_tool_lists]
        server.extensions[tasks.EXTENSION] = {}
        for method in ("tasks/get", "tasks/update", "tasks/cancel"):
            server.add_request_handler(method, tasks.TaskParams, self._handle_task_request)
        self._manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)

    def open(self) -> AbstractAsyncContextManager[None]:
        return self._manager.run()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            _check_origin(request.headers.get("origin"))
            credential = await translate_statement_errors(self._authenticate_request(request))
            raw = await bodies.read_bytes(request)
        except ToolhubError as error:
            response = build_problem_response(error)
            if error.http_status == 401:
                response.headers["WWW-Authenticate"] = build_challenge(has_token="authorization" in request.headers)
            return await response(scope, receive, send)
        except ClientDisconnect:
            return None
        unread: list[Message] = [{"type": "http.request", "body": raw}]

        async def replay_body() -> Message:
            return unread.pop() if unread else await receive()

        async def send_resolved(message: Message) -> None:
            await send({**message, "body": resolve_placeholders(message["body"])} if "body" in message else message)

        # The HTTP parser keeps trailing whitespace in a value, and the SDK compares values exactly.
        headers = [(name, value.strip()) for name, value in scope["headers"]]
        scope = {**scope, "headers": headers, "authenticated_request": _AuthenticatedRequest(credential, headers, raw)}
        return await self._manager.handle_request(scope, replay_body, send_resolved)

    async def _authenticate_request(self, request: Request) -> Credential:
        scheme, _space, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and token.strip().startswith(ACCESS_TOKEN_PREFIX):
            return await authenticate_access_token(self._runtime.stores.configuration, token.strip())
        return await self._authenticator.authenticate_agent(request.scope["headers"])

    async def _cache_tool_lists(self, ctx: Context, call_next: Callable[[Context], Awaitable[Any]]) -> Any:
        """Cache `tools/list` results, because building and validating a long list is much slower than sending it."""
        if ctx.method != "tools/list":
            return await call_next(ctx)
        snapshot, caller = (
            await self._runtime.stores.configuration.refresh_snapshot(),
            _get_authenticated_request(ctx).read_caller()[0],
        )
        request_key = repr([caller.roles, (ctx.params or {}).get("cursor"), ctx.protocol_version])
        variant = (await self._runtime.coordination.canaries.apply_canaries(caller, snapshot)).variant
        key = ((snapshot.generation, variant), datetime.now(UTC).date(), caller.agent.id, request_key)
        tool_list = self._list_cache.pop(key, None) or await call_next(ctx)
        self._list_cache = dict([*self._list_cache.items(), (key, tool_list)][-_LIST_CACHE_SIZE:])
        return dict(tool_list)

    async def _handle_list_tools(
        self, context: Context, params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        cursor = params and params.cursor
        if cursor and not cursor.startswith(_CURSOR_PREFIX):
            raise ToolhubError(_("This cursor did not come from Toolhub."))
        snapshot, http_request = (
            await self._runtime.stores.configuration.get_snapshot(),
            _get_authenticated_request(context),
        )
        caller = http_request.read_caller()[0]
        caller = replace(caller, agent=snapshot.agents_by_id.get(caller.agent.id, caller.agent))
        after = (cursor or "").removeprefix(_CURSOR_PREFIX)
        if caller.agent.spec.tool_list == "search":
            tools, last = catalogue_tools.list_definitions(snapshot, caller), None
        else:
            tools, last = await fetch_tool_page(
                self._runtime.stores, self._runtime.coordination, caller, after=after, with_built_ins=True
            )
        return types.ListToolsResult.model_validate(
            {"tools": insert_placeholders(list(map(to_mcp, tools))), "nextCursor": last and _CURSOR_PREFIX + last}
        )

    async def _handle_call_tool(self, context: Context, params: types.CallToolRequestParams) -> Any:
        try:
            if params.input_responses:
                await elicitation.wait_for_connection(self._runtime.stores.credentials.store, params)
            call_result = await translate_statement_errors(
                self._runtime.tasks.run_shielded(self._run_tool(_get_authenticated_request(context), params))
            )
        except ToolhubError as error:
            return build_error_result(str(error))
        if isinstance(call_result, str):
            return types.CallToolResult(content=[types.TextContent(text=call_result)])
        metadata, payload = call_result.record
        if metadata.error_code == ErrorCode.UNKNOWN_TOOL and params.name != catalogue_tools.CALL:
            raise MCPError(types.INVALID_PARAMS, payload.content, {"id": metadata.id, "code": metadata.error_code})
        if metadata.status == "pending" and tasks.is_extension_declared(context):
            return {"resultType": "task", **tasks.build_task_state(call_result)}
        return elicitation.build_elicitation(context, params, payload.error) or await self._build_result(call_result)

    async def _run_tool(
        self, http_request: _AuthenticatedRequest, params: types.CallToolRequestParams
    ) -> PipelineResult | str:
        request = CallRequest(tool=params.name, raw_body=http_request.raw)
        try:
            caller, idempotency_key = http_request.read_caller()
            arguments = _parse_arguments(http_request.raw)
        except ToolhubError as fault:
            caller = build_caller_from_credential(http_request.credential, ENTRY_POINT)
            return await record_fault(self._pipeline, caller, request, fault)
        if params.meta and isinstance(trace_parent := params.meta.get("traceparent"), str):
            caller = replace(caller, trace_parent=trace_parent)
        user_request = params.meta.get(REQUEST_KEY) if params.meta else None
        request = CallRequest(
            tool=params.name,
            arguments=arguments,
            request=user_request[: bodies.MAX_REQUEST_LENGTH] if isinstance(user_request, str) else "",
            idempotency_key=idempotency_key,
            raw_body=http_request.raw,
        )
        snapshot = await self._runtime.stores.configuration.get_snapshot()
        if catalogue_tools.is_catalogue_tool(caller, request.tool):
            if request.tool != catalogue_tools.CALL:
                return await catalogue_tools.query_catalogue(self._searches, snapshot, caller, request)
            try:
                request = catalogue_tools.unwrap_request(request)
            except ToolhubError as fault:
                return await record_fault(self._pipeline, caller, request, fault)
        if built_ins.is_built_in(snapshot, request.tool):
            # A shielded task does not inherit the language of the request.
            with use_agent_language(caller):
                return await built_ins.run_built_in(self._pipeline, caller, request)
        return await self._pipeline.run(caller, request)

    async def _handle_task_request(self, context: Context, params: tasks.TaskParams) -> dict[str, Any]:
        tasks.require_extension(context)
        caller, call_id = (
            _get_authenticated_request(context).read_caller()[0],
            call_actions.parse_call_id(params.task_id),
        )
        follow_up = call_actions.cancel_call if context.method == "tasks/cancel" else call_actions.get_call
        call_result = await translate_statement_errors(
            self._runtime.tasks.run_shielded(follow_up(self._pipeline, caller, call_id))
        )
        if context.method != "tasks/get":
            return {"resultType": "complete"}
        state = tasks.build_task_state(call_result)
        if state["status"] == "completed":
            state["result"] = (await self._build_result(call_result)).model_dump(
                by_alias=True, mode="json", exclude_none=True
            )
        return {"resultType": "complete", **state}

    async def _build_result(self, call_result: PipelineResult) -> types.CallToolResult:
        try:
            source = (await self._runtime.stores.configuration.get_snapshot()).sources.get(
                call_result.record.metadata.source
            )
        except Unavailable:
            # The call has finished, and its text result does not need the source.
            source = None
        return build_tool_result(
            call_result, from_mcp=source is not None and source.spec.source_kind.returns_mcp_content
        )


async def _handle_request(ctx: Context, call_next: Callable[[Context], Awaitable[Any]]) -> Any:
    if ctx.method == "tools/call" and ctx.params:
        # The SDK would reject invalid arguments, which the pipeline must repair or report, and record.
        params = {name: value for name, value in ctx.params.items() if name != "arguments"}
        ctx = dataclasses.replace(ctx, params=params)
    try:
        if ctx.method not in ("tools/call", "tasks/get"):
            return await call_next(ctx)
        with use_agent_language(_get_authenticated_request(ctx).credential):
            return await call_next(ctx)
    except ToolhubError as error:
        raise MCPError(
            types.INTERNAL_ERROR if isinstance(error, Unavailable) else types.INVALID_PARAMS, str(error)
        ) from None


def _get_authenticated_request(context: Context) -> _AuthenticatedRequest:
    assert context.request is not None
    http_request: _AuthenticatedRequest = context.request.scope["authenticated_request"]
    return http_request


def _parse_arguments(raw: bytes) -> Any:
    """Parse the arguments from `raw`, because the SDK's parser drops duplicate keys and rounds long numbers."""
    try:
        params = strict_json.loads(raw.decode())["params"]
    except ValueError as error:
        raise ToolhubError(_("The body is not valid JSON ({why}).").format(why=error)) from None
    if not isinstance(params, dict) or not isinstance(params.get("name"), str):
        raise ToolhubError(_("The request must name its tool once."))
    return params.get("arguments")


def _check_origin(origin: str | None) -> None:
    if origin is None:
        return
    try:
        host = split_domain_port(urlsplit(origin).netloc)[0]
    except ValueError:
        host = ""
    if not host or not validate_host(host, settings.ALLOWED_HOSTS):
        raise Forbidden(_("Pages on this origin may not call Toolhub."))
