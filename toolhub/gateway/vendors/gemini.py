"""Google's Gemini format."""

from typing import Any

from toolhub.common.shapes import Schema
from toolhub.gateway.vendors.base import ToolCall, ToolResult, VendorFormat
from toolhub.gateway.vendors.definitions import ToolDefinition, build_common_fields, normalize_root_schema
from toolhub.gateway.vendors.messages import as_object, as_text, get_items, unwrap_message
from toolhub.gateway.vendors.subsets import COMMON_KEYWORDS, StrictMode


class GeminiStrictMode(StrictMode):
    keywords = COMMON_KEYWORDS | {"minimum", "maximum", "minItems", "maxItems", "prefixItems", "additionalProperties"}
    closes_objects = False

    def prepare_schema(self, schema: Schema, *, is_root: bool) -> Schema:
        return schema | {"enum": [schema["const"]]} if "const" in schema else schema


class GeminiFormat(VendorFormat):
    strict_mode = GeminiStrictMode()
    complete_stop_reasons = frozenset({"stop", "finish_reason_unspecified"})

    def build_tool_definition(self, tool: ToolDefinition) -> ToolDefinition:
        return build_common_fields(tool) | {"parametersJsonSchema": normalize_root_schema(tool)}

    def parse_tool_calls(self, message: Any) -> list[ToolCall]:
        message, finish_reason = unwrap_message(message, "candidates", "content", "finishReason", "finish_reason")
        if not message.get("parts") and (message.get("role") == "model" or (finish_reason and not message.get("role"))):
            return []
        parts = get_items(message, "parts")
        truncated_items = parts[-1:] if self.is_truncated(finish_reason) else []
        return [
            ToolCall(
                as_text(call.get("id")),
                as_text(call.get("name")),
                call.get("args"),
                part in truncated_items or bool(call.get("willContinue") or call.get("will_continue")),
            )
            for part in parts
            if (call := as_object(part.get("functionCall") or part.get("function_call")))
        ]

    def build_result_messages(self, results: list[ToolResult]) -> list[dict[str, Any]]:
        responses = [
            {"name": call.name, "response": {"error" if is_error else "output": content}}
            | ({"id": call.id} if call.id else {})
            for call, content, is_error in results
        ]
        return [{"role": "user", "parts": [{"functionResponse": response} for response in responses]}]
