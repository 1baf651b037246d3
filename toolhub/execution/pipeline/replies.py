"""The reply that every entry point returns for a call."""

from typing import Any, Literal, cast

import msgspec

from audit.records import Error, Hold, Upstream
from toolhub.execution.pipeline.scheduler import PipelineResult

ReplyStatus = Literal["success", "empty", "error", "pending"]


class CallReply(msgspec.Struct):
    id: str
    tool: str
    version: int | None
    status: ReplyStatus
    data: Any
    content: str
    error: Error | None
    approval: Hold | None
    attempts: int
    replayed: bool
    cached: bool
    degraded: bool
    upstream: Upstream | None


def build_call_reply(result: PipelineResult) -> CallReply:
    metadata, payload = result.record
    return CallReply(
        id=metadata.id,
        tool=metadata.tool,
        version=metadata.version,
        status=cast(ReplyStatus, metadata.status),
        data=payload.data,
        content=payload.content,
        error=payload.error,
        approval=payload.approval,
        attempts=metadata.attempts,
        replayed=result.replayed,
        cached=metadata.cached,
        degraded=metadata.degraded,
        upstream=payload.upstream,
    )
