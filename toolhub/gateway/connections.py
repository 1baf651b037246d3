"""The routes through which a host manages the connections of the request's subject."""

from collections.abc import Awaitable, Callable
from typing import Annotated

import msgspec
from django.utils.translation import gettext as _
from starlette.requests import Request
from starlette.responses import Response

from toolhub.common.actors import Actor
from toolhub.common.errors import NotFound, ToolhubError
from toolhub.common.exact_json import encode_json
from toolhub.common.permissions import NO_PERMISSIONS
from toolhub.common.strict_json import escape_unstorable
from toolhub.credentials import connections
from toolhub.credentials.connections import Connection, Owner, TokenText
from toolhub.execution.domain.requests import Caller
from toolhub.execution.pipeline.steps.connections import uses_token_exchange
from toolhub.execution.runtime.stores import Stores
from toolhub.execution.storage.database import run_orm_in_thread
from toolhub.gateway import bodies
from toolhub.upstreams.http.oauth import TokenResponse


class ConnectionBody(bodies.Body):
    access_token: TokenText
    refresh_token: TokenText | None = None
    expires_in: Annotated[float, msgspec.Meta(ge=0, le=1e9, description="The lifetime in seconds.")] | None = None


class CompletionBody(bodies.Body):
    code: TokenText


class ConnectionList(msgspec.Struct):
    connections: list[Connection]


class ConnectionRoutes:
    def __init__(self, stores: Stores, authenticate_caller: Callable[[Request], Awaitable[tuple[Caller, str]]]) -> None:
        self._stores, self._authenticate_caller = stores, authenticate_caller

    def list_endpoints(self) -> list[tuple[str, str, Callable[[Request], Awaitable[Response]]]]:
        return [
            ("GET", "/api/v1/connections", self._list_connections),
            ("POST", "/api/v1/connections/complete", self._complete_connection),
            ("PUT", "/api/v1/connections/{source}", self._store_connection),
            ("DELETE", "/api/v1/connections/{source}", self._remove_connection),
        ]

    async def _list_connections(self, request: Request) -> Response:
        caller, owner, _actor = await self._authenticate_owner(request)
        sources = await self._list_granted_sources(caller)
        found = await run_orm_in_thread(connections.list_connections, owner)
        return _build_response(ConnectionList([connection for connection in found if connection.source in sources]))

    async def _store_connection(self, request: Request) -> Response:
        caller, owner, actor = await self._authenticate_owner(request)
        name = await self._get_source_name(request, caller)
        if uses_token_exchange((await self._stores.configuration.get_snapshot()).sources[name]):
            raise ToolhubError(_("This source obtains its credentials by token exchange, so none can be stored."))
        body = bodies.parse_body(await bodies.read_bytes(request), ConnectionBody)
        token = TokenResponse(body.access_token, body.refresh_token or "", body.expires_in)
        return _build_response(
            await run_orm_in_thread(connections.store_token, actor=actor, source_name=name, owner=owner, token=token)
        )

    async def _remove_connection(self, request: Request) -> Response:
        caller, owner, actor = await self._authenticate_owner(request)
        name = await self._get_source_name(request, caller)
        await run_orm_in_thread(connections.remove_connection, actor=actor, source_name=name, owner=owner)
        return Response(status_code=204)

    async def _complete_connection(self, request: Request) -> Response:
        caller, owner, actor = await self._authenticate_owner(request)
        code = bodies.parse_body(await bodies.read_bytes(request), CompletionBody).code
        return _build_response(
            await run_orm_in_thread(
                connections.complete_connection, actor=actor, agent_id=caller.agent.id, owner=owner, code=code
            )
        )

    async def _authenticate_owner(self, request: Request) -> tuple[Caller, Owner, Actor]:
        caller = (await self._authenticate_caller(request))[0]
        if not caller.subject:
            raise ToolhubError(_("A connection belongs to a subject. Send Toolhub-Subject."))
        owner = Owner(caller.subject_origin, caller.subject, None if caller.subject_origin else caller.agent.id)
        return caller, owner, Actor(caller.agent.spec.name, "agent", NO_PERMISSIONS)

    async def _get_source_name(self, request: Request, caller: Caller) -> str:
        name: str = request.path_params["source"]
        if name not in await self._list_granted_sources(caller):
            message = _("None of your tools is on a source named “{source}” that uses each person's own credential.")
            raise NotFound(message.format(source=escape_unstorable(name[:128])))
        return name

    async def _list_granted_sources(self, caller: Caller) -> set[str]:
        snapshot = await self._stores.configuration.refresh_snapshot()
        names = {snapshot.tools[name].spec.source for name in snapshot.list_visible_names(caller.agent, caller.roles)}
        return {name for name, source in snapshot.sources.items() if source.needs_connection and name in names}


def _build_response(value: object) -> Response:
    return Response(encode_json(value), media_type="application/json")
