"""Converts a call's reply to an MCP result."""

from contextlib import suppress
from typing import Any

import msgspec
from mcp.types import CallToolResult, TextContent

from audit.records import Payload
from toolhub.common.exact_json import insert_placeholders
from toolhub.common.templating import as_text
from toolhub.execution.pipeline.scheduler import PipelineResult
from toolhub.execution.pipeline.steps.mcp_results import extract_readable_content, is_mcp_result
from toolhub.gateway.built_ins import append_next_action

CALL_KEY = "toolhub/call"
_MEDIA = ("image", "audio")


def build_tool_result(call_result: PipelineResult, *, from_mcp: bool) -> CallToolResult:
    """Build the MCP result. A pending call sets `isError`, so that no client treats it as complete."""
    metadata, payload = call_result.record
    text = append_next_action(call_result)
    call_info = {
        "id": metadata.id,
        "status": metadata.status,
        "error_code": metadata.error_code or None,
        "replayed": call_result.replayed,
        "cached": metadata.cached,
        "degraded": metadata.degraded,
        "upstream": msgspec.to_builtins(payload.upstream),
    }
    if payload.error and payload.error.connect_url:
        call_info["connect_url"] = payload.error.connect_url
    result = {
        "content": [{"type": "text", "text": text}],
        "isError": metadata.status in ("error", "pending"),
        "_meta": {CALL_KEY: call_info},
    }
    if payload.binary:
        rich_content = _build_file_content(metadata.id, payload, text)
    else:
        rich_content = _build_upstream_content(payload, text) if from_mcp and is_mcp_result(payload.data) else {}
    if rich_content:
        # An invalid content block must not prevent the agent from receiving the outcome of an executed call.
        with suppress(ValueError, TypeError):
            return CallToolResult.model_validate(result | insert_placeholders(rich_content))
    return CallToolResult.model_validate(result)


def build_error_result(message: str) -> CallToolResult:
    return CallToolResult(content=[TextContent(text=message)], is_error=True)


def _build_upstream_content(payload: Payload, text: str) -> dict[str, Any]:
    """Return the upstream's content blocks. If `text` was transformed, truncated or annotated, return it with only the
    attachments.
    """
    data = payload.data
    blocks = [block for block in data.get("content") or () if isinstance(block, dict)]
    if as_text(extract_readable_content(data, None)) != text:
        return {"content": [{"type": "text", "text": text}, *filter(_is_attachment, blocks)]}
    structured = data.get("structuredContent")
    # Older protocol revisions accept only an object.
    return ({"content": blocks} if blocks else {}) | (
        {"structuredContent": structured} if isinstance(structured, dict) else {}
    )


def _is_attachment(block: dict[str, Any]) -> bool:
    resource = block.get("resource")
    return block.get("type") in (*_MEDIA, "resource_link") or (isinstance(resource, dict) and "blob" in resource)


def _build_file_content(call_id: str, payload: Payload, text: str) -> dict[str, Any]:
    if not payload.data or "withheld" in payload.data:
        return {}
    media_type, encoded = payload.data["media_type"], payload.data["base64"]
    file: dict[str, Any]
    if (kind := media_type.partition("/")[0]) in _MEDIA:
        file = {"type": kind, "data": encoded, "mimeType": media_type}
    else:
        resource = {"uri": f"toolhub://calls/{call_id}/result", "mimeType": media_type, "blob": encoded}
        file = {"type": "resource", "resource": resource}
    return {"content": [{"type": "text", "text": text}, file]}
