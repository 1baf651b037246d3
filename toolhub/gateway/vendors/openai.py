"""OpenAI's Chat Completions format, which many other servers implement."""

from collections import Counter
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from toolhub.common.shapes import Schema, Shape
from toolhub.gateway.vendors.base import ChatFormat, ChatRequest, ToolCall, ToolResult
from toolhub.gateway.vendors.definitions import ToolDefinition, build_common_fields, normalize_root_schema
from toolhub.gateway.vendors.messages import as_object, as_text, get_items, unwrap_message
from toolhub.gateway.vendors.subsets import COMMON_KEYWORDS, StrictMode, StrictSchemaError

_SCHEMA_LIMITS = {"levels": 10, "properties": 5000, "choices": 1000}
# OpenAI-compatible servers use arbitrary names for a normal stop, so only the abnormal reasons can be listed.
_TRUNCATED_STOP_REASONS = frozenset(
    {"length", "content_filter", "max_tokens", "model_length", "model_context_window_exceeded", "error", "abort"}
)


class OpenAIStrictMode(StrictMode):
    keywords = COMMON_KEYWORDS.union(
        {"const", "pattern", "minItems", "maxItems"},
        {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    )

    def close_object(self, reduced: Schema, original: Schema, root: Schema) -> Schema:
        """Every property must be required, so an optional one becomes nullable."""
        properties = reduced["properties"]
        for name in properties:
            if name not in reduced.get("required", ()):
                properties[name] = _make_nullable(name, properties[name], Shape(original["properties"][name], root))
        return super().close_object(reduced | {"required": list(properties)}, original, root)

    def check_limits(self, counts: Counter[str], used_counts: Counter[str]) -> None:
        if any(counts[name] > limit for name, limit in _SCHEMA_LIMITS.items()):
            raise StrictSchemaError(_("It is too large or too deep."))


class OpenAIFormat(ChatFormat):
    label = gettext_lazy("OpenAI-compatible")
    strict_mode = OpenAIStrictMode()
    nulls_mean_absent = True

    def build_tool_definition(self, tool: ToolDefinition) -> ToolDefinition:
        return {"type": "function", "function": build_function(tool)}

    def parse_tool_calls(self, message: Any) -> list[ToolCall]:
        message, finish_reason = unwrap_message(message, "choices", "message", "finish_reason")
        parts = message["content"] if isinstance(message.get("content"), list) else []
        has_other_calls = message.get("function_call") or any(
            as_object(part).get("type") == "tool_use" for part in parts
        )
        is_message = message.get("role") == "assistant" and not has_other_calls
        items = get_items(message.get("tool_calls") or [] if is_message else None, "tool_calls")
        calls = [(item, as_object(item.get("function") or item.get("custom"))) for item in items]
        truncated_items = items[-1:] if self.is_truncated(finish_reason) else []
        return [
            ToolCall(
                as_text(item.get("id")),
                as_text(call.get("name")),
                call.get("arguments", call.get("input")),
                item in truncated_items,
            )
            for item, call in calls
        ]

    def build_result_messages(self, results: list[ToolResult]) -> list[dict[str, Any]]:
        return [{"role": "tool", "tool_call_id": call.id, "content": content} for call, content, _is_error in results]

    def is_truncated(self, stop_reason: object) -> bool:
        return str(stop_reason).lower() in _TRUNCATED_STOP_REASONS

    def build_chat_request(self, system_prompt: str, messages: list[Any], max_tokens: int) -> ChatRequest:
        messages = [{"role": "system", "content": system_prompt}, *messages]
        return ChatRequest("/chat/completions", {"messages": messages, "max_completion_tokens": max_tokens}, {})

    def parse_chat_response(self, response: Any) -> tuple[dict[str, Any], Any]:
        choice = response["choices"][0]
        return choice["message"], choice.get("finish_reason")


def build_function(tool: ToolDefinition) -> ToolDefinition:
    # If `strict` is omitted, the Responses API makes every optional parameter required.
    return build_common_fields(tool) | {"parameters": normalize_root_schema(tool), "strict": "strict" in tool}


def _make_nullable(name: str, schema: Schema, original: Shape) -> Schema:
    if "null" in original.types:
        # The model would send null to omit the field, and the upstream would interpret null as clearing it.
        raise StrictSchemaError(_("“{name}” is optional and may also be null.").format(name=name))
    annotations = {key: value for key, value in schema.items() if key == "description"}
    return annotations | {
        "anyOf": [{key: value for key, value in schema.items() if key not in annotations}, {"type": "null"}]
    }
