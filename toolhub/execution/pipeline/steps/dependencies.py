"""Rejects a call whose prerequisite has not succeeded in its conversation, or did not return the argument's value."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import Any

from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from registry.specs import Dependency
from toolhub.common.canonical_json import collect_scalar_strings
from toolhub.execution.domain import timeouts
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.domain.requests import AuditRecord, Caller, CallRequest
from toolhub.execution.pipeline.step_context import WaitForCall
from toolhub.execution.pipeline.steps.authorize import build_missing_header_rejection
from toolhub.execution.pipeline.steps.mcp_results import parse_embedded_json
from toolhub.execution.storage.history import OF_TOOL, ConversationHistory, HistoryTooLong

# A host may send both calls concurrently, and the prerequisite may arrive second.
_GRACE_S = 0.2


async def check_dependencies(
    history: ConversationHistory, wait_for_call: WaitForCall, call: CallContext, request: CallRequest
) -> None:
    """A manual rerun is exempt: the original call passed this check, and its conversation may have ended."""
    dependencies = [dependency for dependency in call.tool.spec.depends_on if dependency.required]
    if not dependencies or call.is_rule_lookup or request.rerun_id:
        return
    if not (call.caller.conversation or call.caller.subject):
        call.record_decision("refused", ReasonCode.PREREQUISITE_UNSCOPED)
        message = build_missing_header_rejection("Toolhub-Conversation").error.message
        advice = _("Call {tools} first.").format(tools=", ".join(dependency.tool for dependency in dependencies))
        raise CallRejected(ErrorCode.DEPENDENCY_MISSING, f"{advice} {message}")
    for dependency in dependencies:
        try:
            message = await _describe_unmet_dependency(history, wait_for_call, call, dependency)
        except HistoryTooLong as error:
            message = f"{error} {_('Nothing ran.')}"
        if message:
            call.record_decision("refused", ReasonCode.PREREQUISITE, tool=dependency.tool)
            raise CallRejected(ErrorCode.DEPENDENCY_MISSING, message)


async def _scan_prerequisites(
    history: ConversationHistory, wait_for_call: WaitForCall, caller: Caller, tool: str
) -> AsyncIterator[AuditRecord]:
    """Yields the conversation's calls to `tool`, and then those that arrived or finished during a grace period."""
    loop, finished_ids = asyncio.get_running_loop(), set[str]()
    deadline = loop.time() + timeouts.WAIT_S
    for delay_s in (0, _GRACE_S):
        await asyncio.sleep(delay_s)
        async for entries in history.scan_entries(caller, OF_TOOL, tool=tool):
            async for stored_record in history.load_records(
                e.call_id for e in entries if e.call_id not in finished_ids
            ):
                # Do not wait for a held call, whose approval may take days.
                record = await wait_for_call(
                    stored_record, 0 if stored_record.payload.approval else deadline - loop.time()
                )
                if record.metadata.status != "pending":
                    finished_ids.add(record.metadata.id)
                    yield record


async def _describe_unmet_dependency(
    history: ConversationHistory, wait_for_call: WaitForCall, call: CallContext, dependency: Dependency
) -> str:
    field = dependency.output_field or ""
    parameter = dependency.parameter or field
    unmatched_values = (
        collect_scalar_strings(call.model_arguments.get(parameter))
        if field and parameter not in call.fixed_names
        else set()
    )
    has_succeeded = lacks_result = False
    async for metadata, payload in _scan_prerequisites(history, wait_for_call, call.caller, dependency.tool):
        if metadata.status in ("success", "empty"):
            has_succeeded, lacks_result = True, lacks_result or payload.lacks_result
            unmatched_values -= (
                collect_scalar_strings(list(iter_field_values(field, payload.data, include_nested=True)))
                if unmatched_values
                else set()
            )
            if not unmatched_values:
                return ""
    if lacks_result:
        message = _("The results of {tool} are not stored, so {parameter} cannot be checked against them. Nothing ran.")
    elif has_succeeded:
        message = _(
            "{parameter} is not among the {field} values that {tool} gave. Nothing ran. "
            "Use one of those, or call {tool} again."
        )
    else:
        message = _("Call {tool} first, and use its result. Nothing ran.")
    return message.format(parameter=parameter, field=field, tool=dependency.tool)


def iter_field_values(field: str, data: Any, *, include_nested: bool = False) -> Iterator[Any]:
    """Yield the values of `field` at any depth.

    An object's own `field` shadows nested ones, unless `include_nested`.
    """
    data = parse_embedded_json(data)
    if has_field := isinstance(data, dict) and field in data:
        yield data[field]
    if include_nested or not has_field:
        for item in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
            yield from iter_field_values(field, item, include_nested=include_nested)
