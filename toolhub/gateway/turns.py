"""Runs the tool calls of one model message: reads concurrently, and writes sequentially."""

import asyncio
from itertools import pairwise
from typing import Any

import msgspec
from django.utils.translation import gettext as _
from msgspec.structs import replace

from audit.models import ErrorCode
from audit.records import Error
from toolhub.common.errors import Invalid, Problem, ToolhubError, Unavailable
from toolhub.common.strict_json import escape_unstorable
from toolhub.execution.domain.languages import use_agent_language
from toolhub.execution.domain.requests import Caller, CallRequest
from toolhub.execution.domain.snapshot import Snapshot
from toolhub.execution.pipeline.pipeline import Pipeline
from toolhub.execution.pipeline.replies import CallReply, build_call_reply
from toolhub.execution.pipeline.scheduler import StorageOutcomeUnknown
from toolhub.gateway import built_ins
from toolhub.gateway.bodies import TurnBody, limit_wait
from toolhub.gateway.faults import translate_statement_errors
from toolhub.gateway.identity import MAX_MODEL_LENGTH
from toolhub.gateway.tool_lists import build_tool_definition
from toolhub.gateway.usage import record_usage
from toolhub.gateway.vendors.base import ToolCall, ToolResult
from toolhub.gateway.vendors.registry import VENDOR_FORMATS

MAX_CALLS = 128


class TurnReply(msgspec.Struct):
    messages: list[dict[str, Any]]
    calls: list[CallReply]


def parse_tool_calls(body: TurnBody) -> list[ToolCall]:
    calls = VENDOR_FORMATS[body.format].parse_tool_calls(body.message)
    if len(calls) > MAX_CALLS:
        raise Invalid(Problem(("message",), _("holds more than {limit} tool calls.").format(limit=MAX_CALLS)))
    return calls


async def run_turn(pipeline: Pipeline, caller: Caller, body: TurnBody, calls: list[ToolCall], key: str) -> TurnReply:
    vendor = VENDOR_FORMATS[body.format]
    snapshot = await pipeline.runtime.coordination.canaries.apply_canaries(
        caller, await pipeline.runtime.stores.configuration.get_snapshot()
    )
    if not caller.model and isinstance(body.message, dict) and isinstance(model := body.message.get("model"), str):
        caller = replace(caller, model=escape_unstorable(model)[:MAX_MODEL_LENGTH])
    await record_usage(pipeline.runtime.stores.database, caller, body.usage, key or caller.request_id)
    built_in_definitions = (
        {tool["name"]: tool for tool in built_ins.list_definitions(snapshot)} if body.built_ins else {}
    )
    tools = [built_in_definitions.get(call.name) or _find_definition(snapshot, caller, call.name) for call in calls]
    # An unknown tool name may have been intended as a write.
    writes = [tool is None or tool["side_effect"] == "write" for tool in tools]
    dependencies = _compute_dependencies([call.name for call in calls], tools, writes)

    # By index of a skipped call, the reply of the call that is the root cause.
    blockers: dict[int, CallReply] = {}

    async def run_call(index: int) -> CallReply:
        call, earlier = calls[index], [(other_index, await tasks[other_index]) for other_index in dependencies[index]]
        unsuccessful_writes = (
            blockers.get(other_index, reply)
            for other_index, reply in earlier
            if writes[other_index] and not _is_successful(reply)
        )
        if blocker := next(unsuccessful_writes, None):
            blockers[index] = blocker
        sender = replace(caller, request_id=caller.request_id and f"{caller.request_id}/{index}")
        request = CallRequest(
            tool=call.name,
            arguments=vendor.restore_argument_names(call.arguments, tools[index]),
            wait_s=limit_wait(body.wait),
            request=body.request or "",
            idempotency_key=f"{key}/{index}" if key and writes[index] else "",
            nulls_mean_absent=vendor.nulls_mean_absent,
            is_truncated=call.was_cut_off,
            cancellation_reason=_describe_blocker(blocker) if blocker else "",
        )
        is_built_in = body.built_ins and built_ins.is_built_in(snapshot, call.name)
        try:
            call_result = await translate_statement_errors(
                built_ins.run_built_in(pipeline, sender, request) if is_built_in else pipeline.run(sender, request)
            )
        except ToolhubError as error:
            return _build_unrecorded_reply(call, error)
        return (
            replace(build_call_reply(call_result), content=built_ins.append_next_action(call_result))
            if body.built_ins
            else build_call_reply(call_result)
        )

    with use_agent_language(caller):
        tasks = [asyncio.create_task(run_call(index)) for index in range(len(calls))]
        replies = await asyncio.gather(*tasks)
    results = [
        ToolResult(call, reply.content, is_error=not _is_successful(reply))
        for call, reply in zip(calls, replies, strict=True)
    ]
    return TurnReply(vendor.build_result_messages(results) if calls else [], replies)


def _find_definition(snapshot: Snapshot, caller: Caller, name: str) -> dict[str, Any] | None:
    tool = snapshot.tools.get(name)
    grants = tool and snapshot.get_grants(caller.agent, tool, caller.roles)
    return build_tool_definition(snapshot, caller, tool, grants) if tool and grants else None


def _compute_dependencies(names: list[str], tools: list[dict[str, Any] | None], writes: list[bool]) -> list[list[int]]:
    """Return, per call, the indexes that must finish first: the previous write, and prerequisites that
    form no cycle.
    """
    dependencies: list[list[int]] = [[] for _name in names]
    # The transitive closure of each call's dependencies, including the call itself.
    closures = [{index} for index in range(len(names))]

    def add_dependency(dependent_index: int, other_index: int) -> None:
        if dependent_index not in closures[other_index]:
            dependencies[dependent_index].append(other_index)
            if other_index not in closures[dependent_index]:
                for closure in (closure for closure in closures if dependent_index in closure):
                    closure |= closures[other_index]

    write_indexes = [index for index, is_write in enumerate(writes) if is_write]
    for before, after in pairwise(write_indexes):
        add_dependency(after, before)
    for index, tool in enumerate(tools):
        prerequisites = {dependency["tool"] for dependency in tool["depends_on"]} if tool else set()
        for other_index in (other_index for other_index, name in enumerate(names) if name in prerequisites):
            add_dependency(index, other_index)
    return dependencies


def _is_successful(reply: CallReply) -> bool:
    return reply.status in ("success", "empty")


def _describe_blocker(earlier: CallReply) -> str:
    if earlier.status == "pending":
        message = _("Not run, because {tool} comes before it and is still waiting. Call it again once that has ended.")
    else:
        message = _("Not run, because {tool} comes before it and did not succeed. Call it again if it is still needed.")
    return message.format(tool=earlier.tool)


def _build_unrecorded_reply(call: ToolCall, exception: ToolhubError) -> CallReply:
    """Build the reply for an outage or a built-in tool's error. Other calls may have run, so the turn does not fail."""
    call_id, is_outage = (
        exception.call_id if isinstance(exception, StorageOutcomeUnknown) else "",
        isinstance(exception, Unavailable),
    )
    code = ErrorCode.UPSTREAM_ERROR if is_outage else ErrorCode.INVALID_ARGUMENTS
    error = None if call_id else Error(code.value, str(exception), retryable=is_outage)
    return CallReply(
        id=call_id,
        tool=call.name,
        version=None,
        status="pending" if call_id else "error",
        data=None,
        content=str(exception),
        error=error,
        approval=None,
        attempts=0,
        replayed=False,
        cached=False,
        degraded=False,
        upstream=None,
    )
