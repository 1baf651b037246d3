"""Finds the subject's own credential for a source, or ends the call with a link that connects one."""

from django.conf import settings
from django.urls import reverse
from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from registry.compiled import CompiledSource
from toolhub.credentials.broker import ConnectionRequired, CredentialBroker, SubjectTokenProvider
from toolhub.credentials.store import CredentialKey
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.plan_tools import PLAN_TOOLS, Plan
from toolhub.execution.domain.rejections import CallRejected
from toolhub.upstreams.outcomes import NoResponseError

_EXCHANGE_TIMEOUT_S = 5


async def check_connections(broker: CredentialBroker, call: CallContext) -> None:
    """A workflow needs the connections of all its steps, so that it does not stop after some have run."""
    if call.source.needs_connection:
        call.token_provider = await create_token_provider(broker, call, call.source)
        return
    steps = Plan.parse(call.arguments).steps if call.metadata.tool in PLAN_TOOLS else call.tool.spec.steps
    tools = (
        call.snapshot.tools.get(action.tool or "") for step in steps for action in (step, step.compensate) if action
    )
    for name in sorted({tool.spec.source for tool in tools if tool}):
        if (source := call.snapshot.sources.get(name)) and source.needs_connection:
            await create_token_provider(broker, call, source)


async def create_token_provider(
    broker: CredentialBroker, call: CallContext, source: CompiledSource
) -> SubjectTokenProvider:
    caller = call.caller
    if caller.tried_by and not caller.is_rerun:
        call.record_decision("refused", ReasonCode.NO_CONNECTION, source=source.spec.name)
        message = _("This tool uses each person's own account, so it cannot be run from the console for a subject.")
        raise CallRejected(ErrorCode.FORBIDDEN, message)
    key, subject_token = _build_key(call, source), caller.subject_token if uses_token_exchange(source) else ""
    try:
        credential = await broker.find_credential(source, key, subject_token, _EXCHANGE_TIMEOUT_S)
    except ConnectionRequired:
        raise await build_connection_rejection(broker, call, source) from None
    except NoResponseError as error:
        call.record_decision("refused", ReasonCode.NO_CONNECTION, source=source.spec.name)
        code = ErrorCode.TIMEOUT if error.timed_out else ErrorCode.UPSTREAM_ERROR
        raise CallRejected(code, f"{error} {_('Nothing ran.')}", retryable=error.transient) from None
    return SubjectTokenProvider(broker, source, key, credential)


async def build_connection_rejection(
    broker: CredentialBroker, call: CallContext, source: CompiledSource
) -> CallRejected:
    caller, name, url = call.caller, source.spec.name, ""
    call.record_decision("refused", ReasonCode.NO_CONNECTION, source=name)
    if uses_token_exchange(source):
        message = _(
            "This tool needs a current token from the user's identity provider that {source} accepts. Nothing ran. "
            "Ask the user to sign in again, then send the call again."
        )
    elif not caller.subject:
        message = _("This tool uses a person's own account at {source}, and the call has no subject. Nothing ran.")
    else:
        link_id = await broker.store.create_link(_build_key(call, source), caller.agent.id)
        url = settings.TOOLHUB_URL + reverse("connect", args=[link_id])
        message = _(
            "The user must connect their own account at {source}. Nothing ran. "
            "Give them this link, and send the call again when they have connected: {url}"
        )
    rejection = CallRejected(ErrorCode.CONNECTION_REQUIRED, message.format(source=name, url=url))
    if url:
        rejection.error.connect_url = url
    return rejection


def uses_token_exchange(source: CompiledSource) -> bool:
    return source.spec.auth is not None and source.spec.auth.type == "token_exchange"


def _build_key(call: CallContext, source: CompiledSource) -> CredentialKey:
    return CredentialKey.for_subject(source.spec, call.caller.subject_origin, call.caller.subject, call.caller.agent.id)
