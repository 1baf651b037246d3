"""Redacts an upstream outcome where it enters, before the cache, the record or the model can hold it."""

import logging
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

from django.utils.translation import gettext as _
from msgspec.structs import replace

from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from audit.records import Error
from toolhub.common.encryption import encrypt_value
from toolhub.common.rules.engine import RuleError
from toolhub.execution.domain.call import CallContext
from toolhub.execution.pipeline.steps.attempts import UpstreamOutcome, evaluate_result_rule
from toolhub.redaction.detection.redactor import format_label
from toolhub.redaction.responses import redact_headers, withhold_files
from toolhub.redaction.rules import Findings, Rule, apply_rules
from toolhub.redaction.tokens import TokenValue, derive_token

logger = logging.getLogger(__name__)


class _Replacer(Findings):
    """Also issues tokens."""

    def __init__(self, call: CallContext) -> None:
        super().__init__()
        self._call = call
        self.tokens: dict[str, TokenValue] = {}

    def __call__(self, rule: Rule, type_name: str, original: Any) -> str:
        if self._call.is_rule_lookup:
            # Only a rule reads a lookup's result, and it gets the real values.
            rule = rule._replace(action="mask")
        mask = super().__call__(rule, type_name, original)
        if rule.action != "tokenize":
            return mask
        entry = TokenValue(rule.policy, original)
        self.tokens[token := derive_token(self._call.token_scope, format_label(type_name), entry)] = entry
        return token


def redact_outcome(call: CallContext, outcome: UpstreamOutcome) -> UpstreamOutcome:
    """Return `outcome` itself if no rule matches."""
    replacer = _Replacer(call)
    try:
        redacted = _redact_parts(call, outcome, replacer)
    except Exception as error:
        # The exception's message may quote the result.
        logger.error("The result of call %s could not be scanned: %s", call.metadata.id, type(error).__name__)
        call.record_decision("withheld", ReasonCode.SCAN_FAILED)
        return _withhold_outcome(call, outcome, _("It could not be scanned for sensitive data."))
    if redacted is outcome:
        return outcome
    call.payload.detections = dict(replacer.counts + Counter(call.payload.detections))
    for policy, type_name in replacer.blocked.items():
        call.record_decision("withheld", ReasonCode.SENSITIVE_DATA, policy=policy, type=type_name)
    if replacer.blocked:
        reason = _("It holds sensitive data ({types}).").format(types=replacer.format_blocked_types())
        return _withhold_outcome(call, outcome, reason)
    call.issued_tokens = {**call.issued_tokens, **replacer.tokens}
    if call.is_rule_lookup and not outcome.error:
        call.payload.encrypted_data = encrypt_value(outcome.data)
    if (rule := call.tool.spec.empty_when) and outcome.health == "up":
        with suppress(RuleError):
            redacted.is_empty = evaluate_result_rule(call, rule, outcome.data)
    return redacted


def _redact_parts(call: CallContext, outcome: UpstreamOutcome, replacer: _Replacer) -> UpstreamOutcome:
    redact_value = partial(apply_rules, call.redaction.results, replace=replacer)
    data = outcome.data
    if call.redaction.covers_results:
        data = withhold_files(data, is_binary=outcome.binary)
    if not outcome.binary:
        data = redact_value(data)
    headers = outcome.headers and redact_headers(outcome.headers, redact_value)
    notices = outcome.notices and redact_value(outcome.notices)
    error = outcome.error and replace(outcome.error, message=redact_value(outcome.error.message))
    if data is outcome.data and not replacer.counts:
        return outcome
    return replace(outcome, data=data, headers=headers, notices=notices, error=error, is_redacted=True)


def _withhold_outcome(call: CallContext, outcome: UpstreamOutcome, reason: str) -> UpstreamOutcome:
    if outcome.error:
        # The call has already failed, and another error would reveal that a withheld record exists.
        return UpstreamOutcome(outcome.health, error=outcome.error, is_redacted=True)
    advice = _("Calling again will not help. Tell the user that you may not see this.")
    if call.metadata.write and outcome.health == "up":
        # Keeps the idempotency key and the totals, as for any error that leaves a write in effect.
        call.payload.partly_done = True
        advice = _("The call itself was carried out. Do not send it again.")
    message = f"{_('The result was withheld.')} {reason} {advice}"
    return UpstreamOutcome("answered", error=Error(ErrorCode.SENSITIVE_DATA.value, message), is_redacted=True)
