"""OpenAI's Responses format."""

from typing import Any

from toolhub.gateway.vendors.base import ToolCall, ToolResult, VendorFormat
from toolhub.gateway.vendors.definitions import ToolDefinition
from toolhub.gateway.vendors.messages import as_object, as_text, get_items
from toolhub.gateway.vendors.openai import OpenAIStrictMode, build_function


class OpenAIResponsesFormat(VendorFormat):
    strict_mode = OpenAIStrictMode()
    complete_stop_reasons = frozenset({"completed"})
    nulls_mean_absent = True

    def build_tool_definition(self, tool: ToolDefinition) -> ToolDefinition:
        return {"type": "function", **build_function(tool)}

    def parse_tool_calls(self, message: Any) -> list[ToolCall]:
        items = get_items([message] if as_object(message).get("type") == "function_call" else message, "output")
        truncated_items = items[-1:] if self.is_truncated(as_object(message).get("status")) else []
        truncated_items += [item for item in items if self.is_truncated(item.get("status"))]
        return [
            ToolCall(
                as_text(item.get("call_id")), as_text(item.get("name")), item.get("arguments"), item in truncated_items
            )
            for item in items
            if item.get("type") == "function_call"
        ]

    def build_result_messages(self, results: list[ToolResult]) -> list[dict[str, Any]]:
        return [
            {"type": "function_call_output", "call_id": call.id, "output": content}
            for call, content, _is_error in results
        ]
