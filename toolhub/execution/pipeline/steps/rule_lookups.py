"""Supplies the lookups, previews and history that a call's rules request."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.records import Error
from toolhub.access.specs import Lookup
from toolhub.common.encryption import decrypt_value
from toolhub.common.exact_json import decode_json, encode_json
from toolhub.common.rules.engine import RuleError, compile_rule
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.requests import AuditRecord
from toolhub.execution.pipeline.step_context import StepContext
from toolhub.execution.pipeline.steps.rule_history import fetch_history
from toolhub.policy.inputs import HistoryRequest, InputError, InputsRequired, LookupRequest, build_lookup_request
from toolhub.redaction.offloading import run_scan
from toolhub.redaction.rules import Masker

MAX_LOOKUPS = 300
_ESCAPED_NUL = rb"\u0000"
# A Unicode noncharacter, which is reserved for internal use.
_NUL_SUBSTITUTE = "\ufdd0".encode()


class LookupRejected(InputError):
    """A lookup was rejected for a reason that reveals nothing about the agent's permissions."""

    def __init__(self, error: Error) -> None:
        super().__init__(_("A check that this call needs could not be made. {why}").format(why=error.message))
        self.code = ErrorCode(error.code)


class CallInputs(NamedTuple):
    """The RuleInputs of a call, which are the lookups and histories that have been supplied to it."""

    call: CallContext

    def get_lookup_result(self, request: LookupRequest) -> Any:
        lookups, names = self.call.policy.lookups, {"kind": request.entry_point, "tool": request.tool}
        if request.identity not in lookups:
            if len(lookups) >= MAX_LOOKUPS:
                raise InputError(_("The call needs more than {limit} lookups.").format(limit=MAX_LOOKUPS))
            raise InputsRequired([request])
        if (record := lookups[request.identity]) is None:
            raise InputError(_("The {kind} {tool} was not recorded.").format(**names))
        metadata, payload = record
        if metadata.status == "pending" or (payload.error and payload.error.retryable):
            raise InputError(_("The {kind} {tool} got no answer.").format(**names), retryable=True)
        if payload.error and payload.error.code in (ErrorCode.SUSPENDED, ErrorCode.INVALID_ARGUMENTS):
            raise LookupRejected(payload.error)
        if payload.error:
            raise InputError(_("The {kind} {tool} ended as {code}.").format(code=payload.error.code, **names))
        return escape_nul(decrypt_value(payload.encrypted_data) if payload.encrypted_data else payload.data)

    def get_history(self, request: HistoryRequest) -> list[dict[str, Any]]:
        if (history := self.call.policy.histories.get(request)) is None:
            raise InputsRequired(histories=[request])
        if isinstance(history, InputError):
            raise history
        return history


def get_lookup_result(call: CallContext, entry_point: str, lookup: Lookup) -> Any:
    """Return the result of a grant's lookup or of an approval policy's preview."""
    request = build_lookup_request(
        entry_point, lookup, lambda text: compile_rule(text).evaluate_value(call.rule_variables)
    )
    return CallInputs(call).get_lookup_result(request)


def escape_nul(result: Any) -> Any:
    """Replace NUL with U+FDD0. The rule engine truncates a string at NUL, which would make different values equal."""
    encoded = encode_json(result)
    if _ESCAPED_NUL not in encoded:
        return result
    if _NUL_SUBSTITUTE in encoded:
        raise RuleError("The result holds both NUL and U+FDD0.")
    # Splitting at escaped backslashes first keeps the literal text "\\u0000" intact.
    parts = [part.replace(_ESCAPED_NUL, _NUL_SUBSTITUTE) for part in encoded.split(b"\\\\")]
    return decode_json(b"\\\\".join(parts))


def restore_nul(value: Any) -> Any:
    """Reverses `escape_nul` in a rule's value, so that an altered string is never sent upstream."""
    encoded = encode_json(value)
    return decode_json(encoded.replace(_NUL_SUBSTITUTE, _ESCAPED_NUL))


async def evaluate_with_inputs[T](context: StepContext, step: Callable[[CallContext], T]) -> T:
    call = context.call
    decision_count = len(call.payload.decisions)
    while True:
        try:
            return step(call)
        except InputsRequired as required:
            del call.payload.decisions[decision_count:]
            await fetch_inputs(context, required)


async def fetch_inputs(context: StepContext, required: InputsRequired) -> None:
    call, state = context.call, context.call.policy

    async def run_lookup(request: LookupRequest) -> None:
        record = state.lookups[request.identity] = await context.run_inner(call, *request[:3])
        await _add_lookup_masks(call, record)

    async def load_history(request: HistoryRequest) -> None:
        try:
            state.histories[request] = escape_history(await fetch_history(context.stores, call, request))
        except InputError as error:
            state.histories[request] = error

    # Each lookup must commit its record, so a failure cancels none of the others.
    lookups = required.lookups[: MAX_LOOKUPS - len(state.lookups)]
    await asyncio.gather(*map(run_lookup, lookups), *map(load_history, required.histories))


async def _add_lookup_masks(call: CallContext, lookup: AuditRecord) -> None:
    """Keep what the policies remove from a lookup's result out of the messages and previews that quote it."""
    metadata, payload = lookup
    rules = call.snapshot.get_redaction(call.caller.agent, call.snapshot.get_tool(metadata.tool))
    if (payload.detections or rules.stored_results) and not payload.binary:
        masker = Masker([*rules.results, *rules.stored_results])
        data = decrypt_value(payload.encrypted_data) if payload.encrypted_data else payload.data
        await run_scan(data, partial(masker.mask_value, data))
        call.lookup_masks = call.lookup_masks.copy_with_masks(masker.masks)


def escape_history(history: list[dict[str, Any]]) -> list[dict[str, Any]]:
    try:
        return [entry | {name: escape_nul(entry[name]) for name in ("arguments", "result")} for entry in history]
    except RuleError as error:
        raise InputError(str(error)) from None
