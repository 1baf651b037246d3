"""Validate tool definitions and messages against the vendors' SDK types."""

import re
from functools import cache

import jsonschema_rs
from anthropic.types import ToolParam, ToolResultBlockParam
from google.genai.types import Content, FunctionDeclaration
from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionToolMessageParam
from openai.types.responses import FunctionToolParam
from openai.types.responses.response_input_param import FunctionCallOutput
from pydantic import TypeAdapter

from tests.support.entry_points import send_rpc
from toolhub.common.shapes import map_subschemas

DEFINITION_TYPES = {
    "openai": ChatCompletionFunctionToolParam,
    "openai-responses": FunctionToolParam,
    "anthropic": ToolParam,
    "gemini": FunctionDeclaration,
}
RESULT_TYPES = {
    "openai": ChatCompletionToolMessageParam,
    "openai-responses": FunctionCallOutput,
    "anthropic": ToolResultBlockParam,
    "gemini": Content,
}
get_type_adapter = cache(TypeAdapter)


def check_messages(vendor, messages):
    for message in messages[0]["content"] if vendor == "anthropic" else messages:
        get_type_adapter(RESULT_TYPES[vendor]).validate_python(message, extra="forbid")


def list_tool_definitions(bot, **query):
    page = bot.get("/api/v1/tools", params=query).raise_for_status().json()
    return page["tools"] + (bot.get(page["next"]).json()["tools"] if page["next"] else [])


def check_all_formats(bot, count):
    for vendor, kind in DEFINITION_TYPES.items():
        for options in ({}, {"strict": True, "compact": True}):
            tools = list_tool_definitions(bot, format=vendor, **options)
            assert len(tools) == count
            for tool in tools:
                get_type_adapter(kind).validate_python(tool, extra="forbid")
                _check_schema(vendor, tool.get("function", tool))
    page = send_rpc(bot, "tools/list")["result"]
    next_page_tools = (
        send_rpc(bot, "tools/list", {"cursor": page["nextCursor"]})["result"]["tools"] if "nextCursor" in page else []
    )
    assert len({tool["name"] for tool in page["tools"] + next_page_tools}) == count + 3


def _check_schema(vendor, tool):
    schema = tool.get("parameters") or tool.get("input_schema") or tool["parametersJsonSchema"]
    jsonschema_rs.validator_for(schema)
    assert schema["type"] == "object"
    assert not schema.keys() & {"anyOf", "oneOf", "allOf"}
    assert vendor != "anthropic" or all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) for name in schema["properties"])

    def check_closed(part):
        assert not part.keys() & {"allOf", "oneOf", "not", "if", "minLength"}
        if "properties" in part:
            assert part["additionalProperties"] is False
            assert vendor == "anthropic" or part["required"] == list(part["properties"])
        return map_subschemas(part, check_closed)

    for part in (schema, *schema.get("$defs", {}).values()) if tool.get("strict") else ():
        check_closed(part)
