"""The REST entry point. These routes are matched before Django's, and bypass its ORM and middleware."""

from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

import msgspec
from django.utils.translation import gettext as _
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from toolhub.common.errors import NotFound, ToolhubError, Unavailable
from toolhub.common.exact_json import encode_json
from toolhub.common.strict_json import escape_unstorable
from toolhub.execution.coordination.valkey import translate_valkey_errors
from toolhub.execution.domain import timeouts
from toolhub.execution.domain.languages import use_agent_language
from toolhub.execution.domain.requests import Caller, CallRequest
from toolhub.execution.pipeline.pipeline import Pipeline
from toolhub.execution.pipeline.replies import build_call_reply
from toolhub.execution.pipeline.scheduler import PipelineResult
from toolhub.execution.services import call_actions
from toolhub.execution.services.conversations import read_conversation
from toolhub.execution.services.feedback import rate_conversation
from toolhub.execution.services.search import ToolSearchService
from toolhub.execution.storage.database import run_orm_in_thread
from toolhub.execution.worker.process import HEARTBEAT_KEY
from toolhub.gateway import bodies, plans, turns
from toolhub.gateway.connections import ConnectionRoutes
from toolhub.gateway.faults import build_problem_response, record_fault, translate_statement_errors
from toolhub.gateway.identity import MAX_CONVERSATION_LENGTH, Authenticator, build_caller_from_credential, read_caller
from toolhub.gateway.listing import ListQuery, SearchBody, fetch_tool_page, format_tools, search_tools
from toolhub.gateway.tool_lists import get_guidance

ENTRY_POINT, TURN_ENTRY_POINT = "rest", "turn"

Endpoint = Callable[[Request], Awaitable[Response]]


class RestEndpoint:
    def __init__(self, pipeline: Pipeline, authenticator: Authenticator, searches: ToolSearchService) -> None:
        self._searches = searches
        self._pipeline = pipeline
        self._runtime = pipeline.runtime
        self._authenticator = authenticator

    def build_routes(self) -> list[Route]:
        endpoints: list[tuple[str, str, Endpoint]] = [
            ("POST", "/api/v1/calls", self._create_call),
            ("GET", "/api/v1/calls/{id}", self._get_call),
            ("POST", "/api/v1/calls/{id}/cancel", self._cancel_call),
            ("POST", "/api/v1/calls/{id}/confirm", self._confirm_call),
            ("POST", "/api/v1/calls/{id}/repeat", self._repeat_call),
            ("POST", "/api/v1/calls/{id}/feedback", self._submit_call_feedback),
            ("POST", "/api/v1/conversations/{id:path}/feedback", self._submit_conversation_feedback),
            ("POST", "/api/v1/calls/{id}/resume", partial(self._repeat_call, resumes=True)),
            ("POST", "/api/v1/plans", self._submit_plan),
            ("POST", "/api/v1/turns", self._run_turn),
            ("POST", "/api/v1/conversations/{id:path}/requests", self._add_request),
            ("GET", "/api/v1/conversations/{id:path}", self._get_conversation),
            ("GET", "/api/v1/tools", self._list_tools),
            ("POST", "/api/v1/tools/search", self._search_tools),
            *ConnectionRoutes(self._runtime.stores, self._authenticate_caller).list_endpoints(),
            ("GET", "/healthz", self._check_liveness),
            ("GET", "/readyz", self._check_readiness),
        ]
        return [Route(path, _wrap_endpoint(endpoint), methods=[method]) for method, path, endpoint in endpoints]

    async def _create_call(self, request: Request) -> Response:
        headers = request.scope["headers"]
        credential = await self._authenticator.authenticate_agent(headers)
        raw, tool = b"", ""
        try:
            raw = await bodies.read_bytes(request)
            body = bodies.parse_body(raw, bodies.CallBody)
            tool = body.tool
            bodies.check_query(request)
            caller, idempotency_key = read_caller(credential, headers, ENTRY_POINT)
        except ToolhubError as fault:
            caller = build_caller_from_credential(credential, ENTRY_POINT)
            return await self._run_and_respond(
                record_fault(self._pipeline, caller, CallRequest(tool=tool, raw_body=raw), fault)
            )
        call = CallRequest(
            tool=body.tool,
            arguments=body.arguments,
            wait_s=bodies.limit_wait(body.wait),
            request=body.request or "",
            idempotency_key=idempotency_key,
            raw_body=raw,
        )
        return await self._run_and_respond(self._pipeline.run(caller, call))

    async def _run_turn(self, request: Request) -> Response:
        headers = request.scope["headers"]
        credential = await self._authenticator.authenticate_agent(headers)
        raw = b""
        try:
            raw = await bodies.read_bytes(request)
            body = bodies.parse_body(raw, bodies.TurnBody)
            bodies.check_query(request)
            calls = turns.parse_tool_calls(body)
            caller, idempotency_key = read_caller(credential, headers, TURN_ENTRY_POINT)
        except ToolhubError as fault:
            caller = build_caller_from_credential(credential, TURN_ENTRY_POINT)
            operation = record_fault(self._pipeline, caller, CallRequest(tool="", raw_body=raw), fault)
            return build_problem_response(
                fault, call_id=(await self._runtime.tasks.run_shielded(operation)).record.metadata.id
            )
        return _build_json_response(
            await self._runtime.tasks.run_shielded(turns.run_turn(self._pipeline, caller, body, calls, idempotency_key))
        )

    async def _get_call(self, request: Request) -> Response:
        caller, _key = await self._authenticate_caller(request, query_type=bodies.GetCallQuery)
        query, call_id = bodies.parse_query(request, bodies.GetCallQuery), _parse_call_id(request)
        if query.offset is None and not query.path:
            return _build_call_response(
                await call_actions.get_call(self._pipeline, caller, call_id, bodies.limit_wait(query.wait) or 0)
            )
        with use_agent_language(caller):
            page = await call_actions.read_result_page(
                self._pipeline, caller, call_id, path=query.path, offset=query.offset or 0
            )
        return _build_call_response(page)

    async def _cancel_call(self, request: Request) -> Response:
        caller, _key = await self._authenticate_caller(request)
        return await self._run_and_respond(call_actions.cancel_call(self._pipeline, caller, _parse_call_id(request)))

    async def _confirm_call(self, request: Request) -> Response:
        caller, _key = await self._authenticate_caller(request)
        body = bodies.parse_body(await bodies.read_bytes(request), bodies.ConfirmBody)
        wait_s = timeouts.WAIT_S if body.wait is None else min(body.wait, timeouts.MAX_WAIT_S)
        return await self._run_and_respond(
            call_actions.confirm_call(
                self._pipeline,
                caller,
                _parse_call_id(request),
                approve=body.approve,
                comment=body.comment,
                wait_s=wait_s,
            )
        )

    async def _submit_plan(self, request: Request) -> Response:
        caller, key = await self._authenticate_caller(request)
        body = bodies.parse_body(await bodies.read_bytes(request), plans.PlanBody)
        call_result = await self._runtime.tasks.run_shielded(plans.submit_plan(self._pipeline, caller, body, key))
        return (
            _build_call_response(call_result)
            if isinstance(call_result, PipelineResult)
            else _build_json_response(call_result)
        )

    async def _repeat_call(self, request: Request, *, resumes: bool = False) -> Response:
        caller, key = await self._authenticate_caller(request)
        body = bodies.parse_body(await bodies.read_bytes(request), bodies.RepeatBody)
        return await self._run_and_respond(
            call_actions.repeat_call(
                self._pipeline,
                caller,
                _parse_call_id(request),
                wait_s=bodies.limit_wait(body.wait),
                idempotency_key=key,
                resumes=resumes,
            )
        )

    async def _list_tools(self, request: Request) -> Response:
        caller, _key = await self._authenticate_caller(request, refresh_snapshot=True, query_type=ListQuery)
        query = bodies.parse_query(request, ListQuery)
        query.validate_options()
        tools, last = await fetch_tool_page(
            self._runtime.stores, self._runtime.coordination, caller, after=query.after, with_built_ins=query.built_ins
        )
        next_url = last and str(request.url.include_query_params(after=last))
        with use_agent_language(caller):
            return _build_json_response(format_tools(tools, query) | {"next": next_url, "guidance": get_guidance()})

    async def _search_tools(self, request: Request) -> Response:
        caller, _key = await self._authenticate_caller(request)
        body = bodies.parse_body(await bodies.read_bytes(request), SearchBody)
        body.validate_options()
        tools, search_result = await search_tools(self._searches, caller, body)
        return _build_json_response(
            format_tools(tools, body)
            | {"pending_embeddings": search_result.pending_embeddings, "words_only": search_result.words_only}
        )

    async def _get_conversation(self, request: Request) -> Response:
        return _build_json_response(
            await read_conversation(self._pipeline, await self._authenticate_for_conversation(request))
        )

    async def _add_request(self, request: Request) -> Response:
        caller = await self._authenticate_for_conversation(request)
        body = bodies.parse_body(await bodies.read_bytes(request), bodies.RequestBody)
        await self._runtime.stores.history.add_request(caller, escape_unstorable(body.request))
        return _build_json_response({"status": "stored"}, 201)

    async def _submit_call_feedback(self, request: Request) -> Response:
        caller, _key = await self._authenticate_caller(request)
        body = bodies.parse_body(await bodies.read_bytes(request), bodies.FeedbackBody)
        await call_actions.submit_call_rating(
            self._pipeline, caller, _parse_call_id(request), is_good=body.rating == "good", comment=body.comment
        )
        return _build_json_response({"status": "stored"}, 201)

    async def _submit_conversation_feedback(self, request: Request) -> Response:
        caller = await self._authenticate_for_conversation(request)
        body = bodies.parse_body(await bodies.read_bytes(request), bodies.ConversationFeedbackBody)
        if body.request:
            await self._runtime.stores.history.add_request(caller, escape_unstorable(body.request))
        comment = (await self._runtime.stores.configuration.get_snapshot()).mask_text(caller.agent, body.comment)
        await run_orm_in_thread(rate_conversation, caller, is_good=body.rating == "good", comment=comment)
        return _build_json_response({"status": "stored"}, 201)

    async def _authenticate_for_conversation(self, request: Request) -> Caller:
        caller, name = (await self._authenticate_caller(request))[0], request.path_params["id"]
        if not 0 < len(name) <= MAX_CONVERSATION_LENGTH or escape_unstorable(name) != name:
            raise NotFound(_("You have no conversation with this id for this subject."))
        return msgspec.structs.replace(caller, conversation=name)

    async def _check_liveness(self, request: Request) -> Response:
        return _build_json_response({"status": "ok"})

    async def _check_readiness(self, request: Request) -> Response:
        await self._runtime.stores.configuration.refresh_snapshot()
        with translate_valkey_errors():
            if not await self._runtime.coordination.valkey.exists(HEARTBEAT_KEY):
                raise Unavailable(_("No worker is running."))
        return _build_json_response({"status": "ready"})

    async def _authenticate_caller(
        self, request: Request, *, refresh_snapshot: bool = False, query_type: type[bodies.Body] = bodies.Body
    ) -> tuple[Caller, str]:
        if refresh_snapshot:
            await self._runtime.stores.configuration.refresh_snapshot()
        headers = request.scope["headers"]
        credential = await self._authenticator.authenticate_agent(headers)
        bodies.check_query(request, query_type)
        return read_caller(credential, headers, ENTRY_POINT)

    async def _run_and_respond(self, operation: Coroutine[Any, Any, PipelineResult]) -> Response:
        return _build_call_response(await self._runtime.tasks.run_shielded(operation))


def _wrap_endpoint(endpoint: Endpoint) -> Endpoint:
    async def handle_request(request: Request) -> Response:
        try:
            return await translate_statement_errors(endpoint(request))
        except ToolhubError as error:
            return build_problem_response(error)
        except ClientDisconnect:
            return Response(status_code=400)

    return handle_request


def _build_call_response(call_result: PipelineResult) -> Response:
    if call_result.request_error:
        return build_problem_response(call_result.request_error, call_id=call_result.record.metadata.id)
    return _build_json_response(
        build_call_reply(call_result), 202 if call_result.record.metadata.status == "pending" else 200
    )


def _build_json_response(value: object, status: int = 200) -> Response:
    return Response(encode_json(value), status, media_type="application/json")


def _parse_call_id(request: Request) -> str:
    return call_actions.parse_call_id(request.path_params["id"])
