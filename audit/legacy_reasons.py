"""Decodes the English text of decisions that were stored without a `reason`.

Sealed records cannot be rewritten, so these patterns are frozen: do not change them when a message changes.
"""

import re
from functools import lru_cache

from audit.reason_codes import ReasonCode

# The first match applies, so "tool rate limit" precedes the pattern of a fallback tool.
_BY_PATTERNS = {
    ReasonCode.GRANT: "role (?P<role>.+), grant (?P<number>.+)",
    ReasonCode.DENY_RULE: "role (?P<role>.+), deny rule (?P<number>.+)",
    ReasonCode.NO_GRANT: "no grant",
    ReasonCode.NO_STEP_GRANT: "no grant for its step (?P<name>.+)",
    ReasonCode.UNKNOWN_TOOL: "no published tool",
    ReasonCode.UNKNOWN_AGENT: "no such agent",
    ReasonCode.RULE_LOOKUP: "the rule that asked for this lookup",
    ReasonCode.RULE_PREVIEW: "the rule that asked for this preview",
    ReasonCode.LOOKUP_FAILED: "lookup (?P<tool>.+)",
    ReasonCode.KILL_SWITCH: "kill switch (?P<what>.+)",
    ReasonCode.APPROVAL_POLICY: "policy (?P<name>.+)",
    ReasonCode.HIGH_RISK: "high risk",
    ReasonCode.UNKNOWN_ORIGIN: "unknown origin of (?P<name>.+)",
    ReasonCode.EXFILTRATION_RISK: "it sends data out of a conversation that has read both untrusted and sensitive data",
    ReasonCode.RECHECK: "check before running",
    ReasonCode.NEW_APPROVAL_POLICY: "a new approval policy",
    ReasonCode.INVALID_REQUEST: "the request itself",
    ReasonCode.SCHEMA: "schema",
    ReasonCode.BUSINESS_CHECK: "check",
    ReasonCode.REQUEST_TEMPLATE: "request template",
    ReasonCode.GROUNDING: "grounding",
    ReasonCode.PREREQUISITE: "prerequisite (?P<tool>.+)",
    ReasonCode.PREREQUISITE_UNSCOPED: "prerequisites",
    ReasonCode.EXFILTRATION_UNSCOPED: "conversation rule",
    ReasonCode.CANCELLED: "its turn",
    ReasonCode.INVALID_PLAN: "its plan",
    ReasonCode.NESTED_WORKFLOW: "it is a workflow",
    ReasonCode.KEY_REUSED: "idempotency key",
    ReasonCode.DUPLICATE: "duplicate",
    ReasonCode.REPLAY: "call (?P<id>.+)",
    ReasonCode.TOOL_RATE_LIMIT: "tool rate limit",
    ReasonCode.AGENT_RATE_LIMIT: "agent rate limit",
    ReasonCode.SUBJECT_RATE_LIMIT: "subject rate limit",
    ReasonCode.DAILY_BUDGET: "daily budget",
    ReasonCode.CONVERSATION_BUDGET: "conversation budget",
    ReasonCode.SOURCE_SATURATED: "source is saturated",
    ReasonCode.REPEATED_FAILURES: "repeated failures",
    ReasonCode.CIRCUIT_BREAKER: "circuit breaker",
    ReasonCode.FALLBACK_TOOL: "tool (?P<name>.+)",
    ReasonCode.STALE_CACHE: "stale cache",
    ReasonCode.NEW_MCP_SESSION: "a new MCP session",
    ReasonCode.ERROR_RULE: "error_when",
    ReasonCode.EMPTY_RULE: "empty_when",
    ReasonCode.RESTORED_BACKUP: "a restored backup",
    ReasonCode.ARGUMENTS_NOT_RECORDED: "its arguments were not recorded",
    ReasonCode.RESULT_NOT_RECORDED: "it depends on a result that was not recorded",
    ReasonCode.LOOKUP_NOT_RECORDED: "it needs the lookup (?P<tool>.+), which was not made",
    ReasonCode.PREVIEW_NOT_RECORDED: "it needs the preview (?P<tool>.+), which was not made",
}
_DETAIL_PATTERNS = {
    ReasonCode.FORBIDDEN_PARAMETERS: "may not pass (?P<names>.+)",
    ReasonCode.WRITE_RESULT_RULE: r"A rule over the result comes too late for a write\.",
    ReasonCode.FIXED_VALUE_MISMATCH: r"It fixes another value\.",
    ReasonCode.FIXED_VALUE_EMPTY: r"A fixed value is empty\.",
    ReasonCode.FIXED_PARAMETER_UNKNOWN: r"The tool has no parameter (?P<names>.+)\.",
    ReasonCode.AGENT_REVOKED: "the agent or its key is gone",
    ReasonCode.VERSION_WITHDRAWN: "the version was rolled back or withdrawn",
    ReasonCode.GRANT_REVOKED: "no grant",
    ReasonCode.WORKFLOW_DENIED: "its workflow may not continue",
    ReasonCode.DESTINATION_CHANGED: "the destination of (?P<tool>.+) changed",
    ReasonCode.MISSING_CONTEXT: "needs (?P<name>.+)",
    ReasonCode.PREREQUISITE_UNSCOPED: "needs a conversation",
    ReasonCode.EXFILTRATION_UNSCOPED: "needs a conversation",
    ReasonCode.DUPLICATE: "of call (?P<id>.+)",
    ReasonCode.TOOL_RATE_LIMIT: "(?P<limit>.+) a minute",
    ReasonCode.AGENT_RATE_LIMIT: "(?P<limit>.+) a minute",
    ReasonCode.SUBJECT_RATE_LIMIT: "(?P<limit>.+) a minute",
    ReasonCode.BUDGET_UNSCOPED: "needs a conversation",
}


@lru_cache(maxsize=1024)
def _match_by(by: str) -> tuple[ReasonCode, re.Match[str]] | None:
    return next(((code, match) for code, pattern in _BY_PATTERNS.items() if (match := re.fullmatch(pattern, by))), None)


def decode_reason(by: str, detail: str) -> tuple[ReasonCode | None, dict[str, str]]:
    """Return the code and the parameters that produce `by` and `detail`. The code is None if there is none."""
    if (found := _match_by(by)) is None:
        return None, {}
    base_code, params = found[0], found[1].groupdict()
    if not detail:
        return base_code, params
    for code, pattern in _DETAIL_PATTERNS.items():
        if code.by_template == base_code.by_template and (match := re.fullmatch(pattern, detail)):
            return code, params | match.groupdict()
    return (None, {}) if base_code.detail_template else (base_code, params)
