"""Resolves the tool name to a version that is visible to the agent."""

from itertools import islice

from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from audit.records import Decision, build_decision
from registry.compiled import CompiledTool
from toolhub.common.errors import format_suggestion
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.domain.requests import CallRequest
from toolhub.execution.pipeline.steps.arguments import store_unparsed_input
from toolhub.execution.runtime.snapshot_cache import SnapshotCache

_MAX_NAMES_COMPARED = 500


async def resolve_requested_tool(configuration: SnapshotCache, call: CallContext, request: CallRequest) -> None:
    if not _resolve_tool(call, request.tool):
        # The cached snapshot may predate the tool's publication or grant.
        call.use_snapshot(await configuration.refresh_snapshot())
        if not _resolve_tool(call, request.tool):
            store_unparsed_input(call, request)
            raise reject_unknown_tool(call)


def _resolve_tool(call: CallContext, name: str) -> bool:
    tool = call.snapshot.get_tool(name)
    return tool is not None and bind_tool(call, tool)


def bind_tool(call: CallContext, tool: CompiledTool) -> bool:
    """Bind `tool` to `call` if it is visible to the caller, and return whether it is.

    A lookup or a preview comes from an admin's rule, so it needs no grant.
    """
    grants, source = (
        call.snapshot.get_grants(call.caller.agent, tool, call.caller.roles),
        call.snapshot.get_source(tool),
    )
    if source is None or not (grants or call.is_rule_lookup):
        return False
    call.tool, call.source, call.grants = tool, source, grants
    call.denials = call.snapshot.get_denials(call.caller.agent, tool)
    metadata = call.metadata
    metadata.version, metadata.source, metadata.write = tool.number, tool.spec.source, tool.spec.writes
    call.payload.version_id = tool.version_id
    call.payload.repeatable = not tool.spec.writes or tool.spec.idempotent
    return True


def build_hidden_tool_decision(call: CallContext) -> Decision:
    tool = call.snapshot.tools.get(call.metadata.tool)
    if tool is None:
        return build_decision("refused", ReasonCode.UNKNOWN_TOOL)
    for held in call.snapshot.get_denials(call.caller.agent, tool):
        if not held.denial.when:
            return build_decision("refused", ReasonCode.DENY_RULE, **held.params)
    return build_decision("refused", ReasonCode.NO_GRANT)


def reject_unknown_tool(call: CallContext) -> CallRejected:
    """Return the same rejection for a missing and a hidden tool. Only the audit record distinguishes them."""
    name = call.metadata.tool
    call.payload.decisions.append(build_hidden_tool_decision(call))
    visible = call.snapshot.iter_visible_tools(call.caller.agent, call.caller.roles)
    hint = format_suggestion(name, (tool.name for tool, _grants in islice(visible, _MAX_NAMES_COMPARED)))
    message = _("There is no tool named “{name}” that you can use.").format(name=name)
    return CallRejected(ErrorCode.UNKNOWN_TOOL, message + (hint or " " + _("Choose one from your list of tools.")))
