"""Represents a pending call as an MCP task, for clients that declare the extension. The task id is the call id."""

from datetime import timedelta
from typing import Any

from django.utils.translation import gettext as _
from mcp import MCPError, types
from mcp.server import ServerRequestContext

from audit.models import ErrorCode
from toolhub.execution.pipeline.scheduler import PipelineResult

EXTENSION = "io.modelcontextprotocol/tasks"
_POLL_MS = 1000


class TaskParams(types.RequestParams):
    task_id: str


def is_extension_declared(context: ServerRequestContext[Any, Any]) -> bool:
    capabilities = context.session.client_capabilities
    return capabilities is not None and EXTENSION in (capabilities.extensions or ())


def require_extension(context: ServerRequestContext[Any, Any]) -> None:
    if not is_extension_declared(context):
        error_data: dict[str, Any] = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
        raise MCPError(
            types.MISSING_REQUIRED_CLIENT_CAPABILITY, _("Declare the tasks extension to use it."), error_data
        )


def build_task_state(call_result: PipelineResult) -> dict[str, Any]:
    """Return the task state. A rejected or failed call is `completed`, with an error result."""
    metadata, payload = call_result.record
    is_open, was_cancelled = metadata.status == "pending", metadata.error_code == ErrorCode.CANCELLED
    return {
        "taskId": metadata.id,
        "status": "working" if is_open else "cancelled" if was_cancelled else "completed",
        **({"statusMessage": payload.content} if is_open or was_cancelled else {}),
        "createdAt": metadata.at.isoformat(),
        "lastUpdatedAt": (metadata.at + timedelta(milliseconds=metadata.duration_ms)).isoformat(),
        "ttlMs": None,
        "pollIntervalMs": _POLL_MS,
    }
