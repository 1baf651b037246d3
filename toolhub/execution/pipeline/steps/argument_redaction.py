"""Applies redaction policies to the model's arguments, and replaces its tokens with their values."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from toolhub.common.encryption import encrypt_value
from toolhub.common.errors import Invalid, Problem, raise_if_any
from toolhub.common.exact_json import encode_json
from toolhub.common.scrubbing import iter_leaf_strings
from toolhub.common.templating import as_text
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.domain.requests import CallRequest
from toolhub.execution.pipeline.steps.masking import mask_arguments
from toolhub.execution.storage.redaction import RedactionStore
from toolhub.redaction.rules import Findings, apply_rules

MAX_TOKENS = 1000


def redact_arguments(call: CallContext, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that may leave Toolhub. They still contain their tokens."""
    rules = call.redaction
    if call.metadata.write and rules.mask_pattern.search(encode_json(arguments)):
        _reject_masks(call, arguments)
    if not rules.arguments or call.is_rule_lookup:
        return arguments
    findings = Findings()
    redacted: dict[str, Any] = apply_rules(rules.arguments, arguments, findings)
    call.payload.detections = dict(findings.counts)
    if findings.blocked:
        _record_refused_arguments(call, redacted)
        for policy, type_name in findings.blocked.items():
            call.record_decision("refused", ReasonCode.SENSITIVE_DATA, policy=policy, type=type_name)
        message = _(
            "The arguments hold sensitive data ({types}), which this tool may not receive. Nothing ran. "
            "Leave it out, and do not encode it."
        )
        raise CallRejected(ErrorCode.SENSITIVE_DATA, message.format(types=findings.format_blocked_types()))
    if findings.counts:
        call.payload.repairs.append(f"masked {', '.join(sorted(findings.counts))}")
    return redacted


def _record_refused_arguments(call: CallContext, arguments: dict[str, Any]) -> None:
    call.payload.arguments_sent = mask_arguments(call, arguments, is_invalid=True)
    call.payload.request = call.secrets.scrub_text(call.payload.request)


def _reject_masks(call: CallContext, arguments: dict[str, Any]) -> None:
    """A model that writes back an object that it has read would overwrite the real value with its mask."""
    _record_refused_arguments(call, arguments)
    message = _("holds the mask {mask}, which would replace the real value. Leave that value out.")
    raise_if_any(
        Problem((name,), message.format(mask=match[0].decode()))
        for name, value in arguments.items()
        if (match := call.redaction.mask_pattern.search(encode_json(value)))
    )


async def load_tokens(store: RedactionStore, call: CallContext, request: CallRequest) -> None:
    """A workflow passes its tokens on to its steps, and a lookup's arguments come from a rule."""
    pattern = call.redaction.token_pattern
    if pattern is None or call.is_rule_lookup or call.source.spec.is_workflow:
        return
    if tokens := set(pattern.findall(ascii(request.arguments))):
        call.known_tokens = await store.fetch_tokens(call, tokens) if len(tokens) <= MAX_TOKENS else {}


def restore_tokens(call: CallContext, arguments: dict[str, Any]) -> dict[str, Any]:
    """Replace each token with its value from `call.known_tokens`, and make the call mask those values again."""
    pattern, known_tokens = call.redaction.token_pattern, call.known_tokens
    if pattern is None or known_tokens is None:
        return arguments
    if len(set(pattern.findall(as_text(arguments)))) > MAX_TOKENS:
        raise Invalid(Problem((), _("They may hold at most {limit} tokens.").format(limit=MAX_TOKENS)))
    masks: dict[str, str] = {}

    def get_value(name: str, token: str) -> Any:
        if (entry := known_tokens.get(token)) is None:
            message = _("holds {token}, which no result in this conversation gave. Copy a token exactly.")
        elif entry.policy not in call.redaction.detokenized_policies:
            message = _("holds {token}, whose value this tool may not receive. Leave it out.")
        else:
            masks.update(dict.fromkeys(iter_leaf_strings(entry.value), token))
            return entry.value
        raise Invalid(Problem((name,), message.format(token=token)))

    restored = {name: _replace_tokens(value, pattern, partial(get_value, name)) for name, value in arguments.items()}
    call.token_arguments = {name: value for name, value in arguments.items() if restored[name] != value}
    call.payload.encrypted_tokens = encrypt_value([masks, call.token_arguments])
    call.add_masks(masks)
    return restored


def _replace_tokens(value: Any, pattern: re.Pattern[str], get_value: Callable[[str], Any]) -> Any:
    """A string that is only a token becomes the original value, which may be a number or an object."""

    def replace_in_text(text: str) -> str:
        return pattern.sub(lambda match: as_text(get_value(match[0])), text)

    if isinstance(value, dict):
        return {replace_in_text(key): _replace_tokens(item, pattern, get_value) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_tokens(item, pattern, get_value) for item in value]
    if not isinstance(value, str):
        return value
    return get_value(value) if pattern.fullmatch(value) else replace_in_text(value)
