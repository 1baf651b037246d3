"""Adds the agent API's routes to the OpenAPI document. They are not Django views, so they are not discovered."""

from typing import Any

from toolhub.common.api.schema import register_struct_schema
from toolhub.credentials.connections import Connection
from toolhub.execution.pipeline.replies import CallReply
from toolhub.execution.services.conversations import Conversation
from toolhub.gateway import bodies
from toolhub.gateway.connections import CompletionBody, ConnectionBody, ConnectionList
from toolhub.gateway.listing import SearchBody
from toolhub.gateway.plans import PlanBody
from toolhub.gateway.turns import TurnReply
from toolhub.workflows.dry_runs import Forecast


def _build_parameter(name: str, location: str, description: str, schema_type: str = "string") -> dict[str, Any]:
    return {
        "name": name,
        "in": location,
        "required": location == "path",
        "description": description,
        "schema": {"type": schema_type},
    }


def _build_json_content(description: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


_HEADERS = [
    _build_parameter("Toolhub-Subject", "header", "The end user for whom the agent acts."),
    _build_parameter("Toolhub-Subject-Attributes", "header", "A JSON object that rules read as `subject.NAME`."),
    _build_parameter("Toolhub-Subject-Token", "header", "The end user's JWT, for an agent with an identity provider."),
    _build_parameter("Toolhub-Conversation", "header", "The conversation's id."),
    _build_parameter("Toolhub-Request-Id", "header", "The same only when this very request is sent again."),
    _build_parameter("Toolhub-Model", "header", "The name of the language model that made the call."),
    _build_parameter("Toolhub-Roles", "header", "Narrows the agent's roles to these, separated by commas."),
]
_ID = _build_parameter("id", "path", "The call's id.")
_KEY = _build_parameter("Idempotency-Key", "header", "The same key and request get the first call's reply.")
_PAGING_PARAMETERS = [
    _build_parameter("offset", "query", "Gives as `content` the result from this item or character on.", "integer"),
    _build_parameter("path", "query", "The list or text to page through, such as `orders`."),
]
_CONVERSATION = _build_parameter("id", "path", "The conversation's id.")
_REPLIES = {
    "200": _build_json_content("The call has finished, whatever its outcome.", register_struct_schema(CallReply)),
    "202": _build_json_content("The call is pending.", register_struct_schema(CallReply)),
}
_SOURCE = _build_parameter("source", "path", "The source's name.")
_CONNECTED = {"200": _build_json_content("Connected.", register_struct_schema(Connection))}
_TOOL_LIST = {
    "type": "object",
    "properties": {
        "tools": {"type": "array", "items": {"type": "object"}},
        "next": {"type": ["string", "null"]},
        "guidance": {"type": "string"},
        "pending_embeddings": {"type": "integer"},
        "words_only": {"type": "boolean"},
    },
    "required": ["tools", "next"],
}


def _build_operation(
    name: str, summary: str, *parameters: Any, body: type | None = None, **overrides: Any
) -> dict[str, Any]:
    operation = {
        "operationId": name,
        "summary": summary,
        "tags": ["for agents"],
        "security": [{"agentKey": []}],
        "parameters": [*parameters, *_HEADERS],
        "responses": dict(_REPLIES),
    }
    if body:
        operation["requestBody"] = {
            "required": body
            in (bodies.CallBody, bodies.TurnBody, bodies.RequestBody, SearchBody, ConnectionBody, CompletionBody),
            **_build_json_content("", register_struct_schema(body)),
        }
    return operation | overrides


def _build_probe_operation(name: str, summary: str) -> dict[str, Any]:
    return _build_operation(
        name, summary, security=[], parameters=[], responses={"200": _build_json_content("Yes.", {"type": "object"})}
    )


def add_agent_api(result: dict[str, Any], **_context: Any) -> dict[str, Any]:
    result["components"]["securitySchemes"]["agentKey"] = {"type": "http", "scheme": "bearer"}
    wait = _build_parameter("wait", "query", "Seconds to wait for the call to finish, up to 300.", "number")
    result["paths"] |= {
        "/api/v1/tools": {
            "get": _build_operation(
                "list_tools",
                "List the tools that this agent may call.",
                _build_parameter("format", "query", "The form of each definition."),
                _build_parameter("strict", "query", "Gives the vendor's strict subset of each schema.", "boolean"),
                _build_parameter("compact", "query", "Spends fewer tokens.", "boolean"),
                _build_parameter("built_ins", "query", "Adds the tools that follow up a call.", "boolean"),
                _build_parameter("after", "query", "The page's cursor, as it is in `next`."),
                responses={"200": _build_json_content("One page of tools.", _TOOL_LIST)},
            )
        },
        "/api/v1/tools/search": {
            "post": _build_operation(
                "search_tools",
                "Find the tools for a request.",
                body=SearchBody,
                responses={"200": _build_json_content("The best first.", _TOOL_LIST | {"required": ["tools"]})},
            )
        },
        "/api/v1/calls": {"post": _build_operation("call", "Call a tool.", _KEY, body=bodies.CallBody)},
        "/api/v1/turns": {
            "post": _build_operation(
                "run_turn",
                "Run the tool calls in a model's message.",
                _KEY,
                body=bodies.TurnBody,
                responses={
                    "200": _build_json_content(
                        "One result for each call, in their order.", register_struct_schema(TurnReply)
                    )
                },
            )
        },
        "/api/v1/calls/{id}": {
            "get": _build_operation("check_call", "See how a call stands.", _ID, wait, *_PAGING_PARAMETERS)
        },
        "/api/v1/calls/{id}/cancel": {
            "post": _build_operation("cancel_call", "Cancel a call that has not started.", _ID)
        },
        "/api/v1/calls/{id}/confirm": {
            "post": _build_operation(
                "confirm_call", "Pass on the end user's confirmation.", _ID, body=bodies.ConfirmBody
            )
        },
        "/api/v1/calls/{id}/repeat": {
            "post": _build_operation(
                "repeat_call", "Make the same call again on purpose.", _ID, _KEY, body=bodies.RepeatBody
            )
        },
        "/api/v1/calls/{id}/resume": {
            "post": _build_operation(
                "resume_call", "Go on with a workflow that stopped.", _ID, _KEY, body=bodies.RepeatBody
            )
        },
        "/api/v1/plans": {
            "post": _build_operation(
                "run_plan",
                "Run a plan, or see what it would need.",
                _KEY,
                body=PlanBody,
                responses=_REPLIES
                | {
                    "200": _build_json_content(
                        "It has finished, or this is a dry run.",
                        {"anyOf": [register_struct_schema(CallReply), register_struct_schema(Forecast)]},
                    )
                },
            )
        },
        "/api/v1/conversations/{id}": {
            "get": _build_operation(
                "read_conversation",
                "See a conversation.",
                _CONVERSATION,
                responses={
                    "200": _build_json_content(
                        "Its state, requests and recent calls.", register_struct_schema(Conversation)
                    )
                },
            )
        },
        "/api/v1/conversations/{id}/requests": {
            "post": _build_operation(
                "add_request",
                "Pass on the user's words.",
                _CONVERSATION,
                body=bodies.RequestBody,
                responses={"201": _build_json_content("Stored.", {"type": "object"})},
            )
        },
        **{
            f"/api/v1/{noun}s/{{id}}/feedback": {
                "post": _build_operation(
                    f"rate_{noun}",
                    f"Say whether a {noun} went well.",
                    identifier,
                    body=body,
                    responses={"201": _build_json_content("Stored.", {"type": "object"})},
                )
            }
            for noun, identifier, body in (
                ("call", _ID, bodies.FeedbackBody),
                ("conversation", _CONVERSATION, bodies.ConversationFeedbackBody),
            )
        },
        "/api/v1/connections": {
            "get": _build_operation(
                "list_connections",
                "List the subject's connections, without their tokens.",
                responses={"200": _build_json_content("By source.", register_struct_schema(ConnectionList))},
            )
        },
        "/api/v1/connections/complete": {
            "post": _build_operation(
                "complete_connection", "End the browser flow with its code.", body=CompletionBody, responses=_CONNECTED
            )
        },
        "/api/v1/connections/{source}": {
            "put": _build_operation(
                "store_connection",
                "Store the subject's credential.",
                _SOURCE,
                body=ConnectionBody,
                responses=_CONNECTED,
            ),
            "delete": _build_operation(
                "remove_connection",
                "Remove the subject's credential.",
                _SOURCE,
                responses={"204": {"description": "Removed."}},
            ),
        },
        "/healthz": {"get": _build_probe_operation("alive", "Is this process alive?")},
        "/readyz": {"get": _build_probe_operation("ready", "Do the database, the broker and a worker answer?")},
    }
    return result
