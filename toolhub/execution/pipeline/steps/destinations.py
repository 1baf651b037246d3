"""Binds an approval to the call's destinations: records them when it is held, and compares them before it runs."""

import hashlib

import msgspec
from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from registry.compiled import CompiledSource, CompiledTool
from registry.credentials import describe_destination
from toolhub.common.encryption import decrypt_value, encrypt_value
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.rejections import CallRejected

type Destination = tuple[CompiledTool, CompiledSource]


def record_destinations(call: CallContext) -> list[dict[str, str]]:
    """Store the destination digests in the payload. Return the destinations for the reviewer, without secrets."""
    destinations = _list_destinations(call)
    _store_digests(call, destinations)
    return [
        {"tool": tool.name, "source": source.spec.name, "address": source.spec.address}
        for tool, source in destinations
        if not source.spec.is_workflow
    ]


def record_unchanged_destinations(call: CallContext) -> None:
    """For a call that was held without digests. Any source that was edited since the hold counts as changed."""
    held_generation = call.payload.generation
    _store_digests(
        call, [(tool, source) for tool, source in _list_destinations(call) if source.revision <= held_generation]
    )


def check_destinations(call: CallContext) -> None:
    if not call.payload.encrypted_destinations:
        return
    approved_digests = decrypt_value(call.payload.encrypted_destinations)
    for tool, source in _list_destinations(call):
        if approved_digests.get(tool.name) != _compute_digest(tool, source):
            call.record_decision("refused", ReasonCode.DESTINATION_CHANGED, tool=tool.name)
            message = _(
                "The destination of this call changed after it was held for approval, so the approval does not "
                "cover it. Nothing ran. Send it again to ask for a new approval."
            )
            raise CallRejected(ErrorCode.FORBIDDEN, message, retryable=True)


def _list_destinations(call: CallContext) -> list[Destination]:
    """Return the call's destination, then those of its fallback and its workflow steps, transitively."""
    destinations = [(call.tool, call.source)]
    if call.is_inner:
        return destinations
    visited_names: set[str | None] = {call.tool.name}
    # The list grows during the loop, which makes this a breadth-first search.
    for tool, _source in destinations:
        names = [action.tool for step in tool.spec.steps for action in (step, step.compensate) if action]
        for name in (*names, tool.spec.fallback.tool if tool.spec.fallback else None):
            related_tool = None if name in visited_names else call.snapshot.tools.get(name or "")
            visited_names.add(name)
            if related_tool and (source := call.snapshot.get_source(related_tool)):
                destinations.append((related_tool, source))
    return destinations


def _store_digests(call: CallContext, destinations: list[Destination]) -> None:
    # Encrypted, because a digest of a short value such as a tenant's id could be reversed by guessing.
    digests = {tool.name: _compute_digest(tool, source) for tool, source in destinations}
    call.payload.encrypted_destinations = encrypt_value(digests)


def _compute_digest(tool: CompiledTool, source: CompiledSource) -> str:
    binding, settings = None, None
    if not source.spec.is_workflow:
        secrets = (source.endpoint.unresolved or source.endpoint).secrets
        binding, settings = tool.spec.binding, describe_destination(source.spec, secrets)
    return hashlib.sha256(msgspec.json.encode([binding, settings], order="sorted")).hexdigest()
