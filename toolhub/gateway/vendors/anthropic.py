"""Anthropic's Messages format."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from django.utils.translation import gettext as _

from toolhub.common.shapes import Schema, Shape
from toolhub.gateway.vendors.base import ChatFormat, ChatRequest, ToolCall, ToolResult
from toolhub.gateway.vendors.definitions import ToolDefinition, build_common_fields, normalize_root_schema
from toolhub.gateway.vendors.messages import as_object, as_text, get_items
from toolhub.gateway.vendors.subsets import COMMON_KEYWORDS, StrictMode, StrictSchemaError

_INVALID_NAME_CHARACTER = re.compile(r"[^A-Za-z0-9_.-]")
_MAX_NAME_LENGTH = 64
# These limits apply to the sum over all strict tools of one request.
_REQUEST_LIMITS = {"tools": 20, "optional": 24, "unions": 16}


class AnthropicStrictMode(StrictMode):
    keywords = COMMON_KEYWORDS | {"const", "default"}

    def check_definitions(self, definitions: Schema) -> None:
        if "$ref" in str(definitions):
            raise StrictSchemaError(_("It has definitions that refer to others, or to themselves."))

    def check_limits(self, counts: Counter[str], used_counts: Counter[str]) -> None:
        if any(used_counts[name] + counts[name] > limit for name, limit in _REQUEST_LIMITS.items()):
            raise StrictSchemaError(_("It would pass Anthropic's limits for the strict tools of one request."))


class AnthropicFormat(ChatFormat):
    label = "Anthropic"
    strict_mode = AnthropicStrictMode()
    complete_stop_reasons = frozenset({"end_turn", "tool_use", "pause_turn", "compaction"})

    def build_tool_definition(self, tool: ToolDefinition) -> ToolDefinition:
        schema = normalize_root_schema(tool)
        if aliases := _build_aliases(schema["properties"]):
            schema = schema | {
                "properties": {aliases.get(name, name): part for name, part in schema["properties"].items()}
            }
            schema |= (
                {"required": [aliases.get(name, name) for name in schema["required"]]} if "required" in schema else {}
            )
        return build_common_fields(tool) | {"input_schema": schema} | ({"strict": True} if "strict" in tool else {})

    def parse_tool_calls(self, message: Any) -> list[ToolCall]:
        if isinstance(as_object(message).get("content"), str) and "tool_calls" not in message:
            return []
        blocks = get_items(as_object(message), "content")
        # The input of a truncated call is still a valid object, but fields may be missing.
        truncated_items = blocks[-1:] if self.is_truncated(as_object(message).get("stop_reason")) else []
        return [
            ToolCall(as_text(block.get("id")), as_text(block.get("name")), block.get("input"), block in truncated_items)
            for block in blocks
            if block.get("type") == "tool_use"
        ]

    def build_result_messages(self, results: list[ToolResult]) -> list[dict[str, Any]]:
        blocks = [
            {"type": "tool_result", "tool_use_id": call.id, "content": content, "is_error": is_error}
            for call, content, is_error in results
        ]
        return [{"role": "user", "content": blocks}]

    def restore_argument_names(self, arguments: Any, tool: ToolDefinition | None) -> Any:
        if tool is None or not isinstance(arguments, dict):
            return arguments
        aliases = _build_aliases(Shape(tool["parameters"]).properties)
        # An argument that is passed under both names keeps the alias, which the schema then rejects.
        names_by_alias = {alias: name for name, alias in aliases.items() if name not in arguments}
        return {names_by_alias.get(name, name): value for name, value in arguments.items()}

    def build_chat_request(self, system_prompt: str, messages: list[Any], max_tokens: int) -> ChatRequest:
        body = {"system": system_prompt, "messages": messages, "max_tokens": max_tokens}
        return ChatRequest("/messages", body, {"anthropic-version": "2023-06-01"})

    def parse_chat_response(self, response: Any) -> tuple[dict[str, Any], Any]:
        return {"role": "assistant", "content": response["content"]}, response.get("stop_reason")


def _build_aliases(names: Iterable[str]) -> dict[str, str]:
    """Return aliases for parameter names that Anthropic rejects, such as `filter[state]`."""
    used_names, aliases = set(names), {}
    for name in sorted(
        name for name in used_names if _INVALID_NAME_CHARACTER.search(name) or not 0 < len(name) <= _MAX_NAME_LENGTH
    ):
        stem = (
            _INVALID_NAME_CHARACTER.sub("_", name.replace("<", "_lt").replace(">", "_gt"))[: _MAX_NAME_LENGTH - 6]
            or "_"
        )
        alias, number = stem, 1
        while alias in used_names:
            number += 1
            alias = f"{stem}_{number}"
        used_names.add(alias)
        aliases[name] = alias
    return aliases
