"""Decides which MCP session a call uses, and tells the model when the session's state was lost."""

from functools import partial

from django.utils.translation import gettext as _
from msgspec.structs import replace

from audit.reason_codes import ReasonCode
from audit.records import STEP
from toolhub.execution.domain.call import CallContext
from toolhub.upstreams.base import SessionScope


def get_session_owner(call: CallContext) -> tuple[object, ...]:
    """Returns an empty tuple unless the source has sessions and `session: isolated`."""
    spec, caller = call.source.spec, call.caller
    if not spec.source_kind.has_sessions or spec.session == "shared":
        return ()
    # `tried_by` keeps a call from the console out of a real conversation's session.
    return caller.agent.id, caller.subject_key or caller.key_id, caller.conversation, caller.tried_by


def build_session_scope(call: CallContext) -> SessionScope:
    report_loss = (
        None
        if call.is_inner or call.metadata.door == STEP
        else partial(call.record_decision, "fell back", ReasonCode.NEW_MCP_SESSION)
    )
    return SessionScope(get_session_owner(call), report_loss, call.connection_id)


def report_session_loss(call: CallContext) -> None:
    payload = call.payload
    if any(decision.reason is ReasonCode.NEW_MCP_SESSION for decision in payload.decisions):
        notice = _(
            "Note: the session with this service was lost or had expired, so this call used a new session. "
            "State that earlier calls kept in the old session, such as a sign-in or a selection, is gone."
        )
        payload.content = f"{payload.content}\n{notice}"
        if payload.error:
            payload.error = replace(payload.error, message=f"{payload.error.message}\n{notice}")
