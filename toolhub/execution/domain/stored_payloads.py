"""Reduces a payload to what its record may hold, and restores it from the encrypted original fields."""

from collections.abc import Callable
from copy import copy
from typing import Any

import msgspec
from django.utils.translation import gettext as _
from msgspec.structs import replace

from audit.records import Decision, Payload
from toolhub.common.encryption import compute_keyed_digest, decrypt_value, encrypt_value
from toolhub.common.exact_json import encode_json
from toolhub.common.templating import as_text
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.subject_credentials import scrub_error
from toolhub.redaction.responses import redact_headers, withhold_files
from toolhub.redaction.rules import Masker, get_strictest_level, mask_value

_RESULT_FIELDS = ("data", "binary", "withheld_data", "encrypted_data", "cut_at", "upstream", "notices")
_INPUT_FIELDS = (
    *("request", "arguments_sent", "arguments", "repairs"),
    *("encrypted_arguments", "encrypted_input", "encrypted_tokens"),
)
_EMPTY = Payload()


def reduce_payload(call: CallContext) -> tuple[Payload, str]:
    """Return the payload to store, and the encrypted originals of its changed fields, or "" if none changed."""
    payload, rules = call.payload, call.redaction
    if rules.store_payloads != "all":
        # A call that has waited keeps its level, even if the tool was changed or deleted.
        payload.store_payloads = get_strictest_level([payload.store_payloads, rules.store_payloads])
    if not (
        rules.is_configured or rules.stored_results or call.lookup_masks.secrets or payload.store_payloads != "all"
    ):
        inputs = [payload.request, payload.arguments_sent, payload.arguments, payload.subject_attributes]
        if mask_value(rules.record, inputs) is inputs:
            return payload, ""
    stored = _mask_payload(call)
    if payload.store_payloads != "all":
        _omit_fields(stored)
    originals = {
        name: getattr(payload, name)
        for name in Payload.__struct_fields__
        if getattr(stored, name) is not getattr(payload, name) and getattr(stored, name) != getattr(payload, name)
    }
    if not originals:
        return payload, ""
    stored.reduced_fields = list(originals)
    if payload.store_payloads != "all":
        stored.omitted_digest = compute_keyed_digest("payload", encode_json([payload.arguments, payload.data]))
    return stored, encrypt_value(originals)


def build_open_payload(call: CallContext) -> Payload:
    """An open call's row is deleted when the call finishes, so it holds the originals itself."""
    payload, encrypted_fields = reduce_payload(call)
    payload.encrypted_original = encrypted_fields
    return payload


def restore_payload(stored: Payload, encrypted_fields: str) -> Payload:
    originals = msgspec.convert(decrypt_value(encrypted_fields), Payload)
    fields = {name: getattr(originals, name) for name in stored.reduced_fields}
    return replace(stored, **fields, reduced_fields=[], encrypted_original="", omitted_digest="")


def mask_review(call: CallContext, review: dict[str, Any]) -> dict[str, Any]:
    """Mask the parts of an approval request that come from the call. The values are JSON values."""
    masker = Masker(call.redaction.record)
    arguments = masker.mask_value(review["arguments"])
    filter_text = masker.build_text_filter(call.lookup_masks)

    def mask_strings(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: mask_strings(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(mask_strings, value))
        return filter_text(value) if isinstance(value, str) else value

    return {
        **{name: mask_strings(review[name]) for name in ("summary", "summary_parts", "impacts", "request")},
        "arguments": arguments,
        "reasons": [_mask_decision(reason, filter_text) for reason in review["reasons"]],
    }


def _mask_payload(call: CallContext) -> Payload:
    payload, rules = call.payload, call.redaction
    stored, masker = copy(payload), Masker(rules.record)
    for name in ("arguments_sent", "arguments", "subject_attributes"):
        setattr(stored, name, masker.mask_value(getattr(payload, name)))
    # A repeat and a manual rerun need the real values, like those of secret parameters.
    if stored.arguments is not payload.arguments and not stored.encrypted_arguments:
        stored.encrypted_arguments = encrypt_value(payload.arguments)
    if stored.subject_attributes is not payload.subject_attributes and not stored.encrypted_attributes:
        stored.encrypted_attributes = encrypt_value(payload.subject_attributes)
    result_masks = _mask_result(call, stored) if rules.stored_results else {}
    if payload.error:
        masker.masks |= result_masks
    filter_text = masker.build_text_filter(call.lookup_masks)
    stored.request, stored.repairs = filter_text(payload.request), list(map(filter_text, payload.repairs))
    stored.decisions = [_mask_decision(decision, filter_text) for decision in payload.decisions]
    stored.attempts = [replace(attempt, error=filter_text(attempt.error)) for attempt in payload.attempts]
    if payload.approval:
        stored.approval = replace(payload.approval, summary=filter_text(payload.approval.summary))
    if payload.error:
        stored.error = msgspec.convert(msgspec.to_builtins(payload.error), type(payload.error))
        scrub_error(stored.error, filter_text)
    if call.metadata.status in ("error", "pending") or call.metadata.replay_of:
        stored.content = filter_text(payload.content)
    if call.metadata.replay_of and (rules.stored_results or payload.store_payloads != "all"):
        # The original call's record has the result, in the form that may be stored.
        stored.content = _("This call received the reply to call {id}.").format(id=call.metadata.replay_of)
    return stored


def _mask_result(call: CallContext, stored: Payload) -> dict[str, str]:
    """Mask the result in `stored`, and return the mask of each removed value."""
    payload, rules = call.payload, call.redaction.stored_results
    masker = Masker(rules)
    for name in ("data", "withheld_data"):
        setattr(stored, name, masker.mask_value(getattr(payload, name)))
        if call.redaction.is_configured:
            setattr(stored, name, withhold_files(getattr(stored, name), is_binary=payload.binary))
    stored.notices = mask_value(rules, payload.notices)
    if payload.upstream:
        stored.upstream = replace(payload.upstream, headers=redact_headers(payload.upstream.headers, masker.mask_value))
    if stored.data is payload.data:
        stored.content = mask_value(rules, payload.content)
    else:
        # Truncation may have cut a value or its key, so the text for the model cannot be scanned reliably.
        stored.content = as_text(stored.data)[: len(payload.content)]
    return masker.masks


def _mask_decision(decision: Decision, filter_text: Callable[[str], str]) -> Decision:
    if decision.detail:
        decision = copy(decision)
        decision.scrub_detail(filter_text)
    return decision


def _omit_fields(stored: Payload) -> None:
    stores_nothing = stored.store_payloads == "none"
    for name in (*_RESULT_FIELDS, *(_INPUT_FIELDS if stores_nothing else ())):
        setattr(stored, name, getattr(_EMPTY, name))
    stored.decisions = [decision.redact_detail() for decision in stored.decisions]
    notice = _("This tool's replies are not stored, so its details are no longer available.")
    if stored.error:
        stored.content = _("The call ended as {code}.").format(code=stored.error.code) + " " + notice
        stored.error = replace(stored.error, message=stored.content, fields=[], violations=msgspec.UNSET)
    else:
        stored.content = notice
    if stores_nothing:
        stored.attempts = [replace(attempt, error=attempt.error and "no response") for attempt in stored.attempts]
        stored.approval = stored.approval and replace(stored.approval, summary="")
