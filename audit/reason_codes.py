"""The reasons for a decision. A code's value is stored in sealed records, so it must never change or be removed."""

from enum import StrEnum
from string import Formatter
from typing import Self


def gettext_noop(message: str) -> str:
    """Mark `message` for extraction. Django's function reads the settings, which may not be configured yet."""
    return message


_GRANT = gettext_noop("role {role}, grant {number}")
_POLICY_RULE = gettext_noop("policy {policy}, rule {name}")
_RECHECK = gettext_noop("check before running")
_NEEDS_CONVERSATION = gettext_noop("needs a conversation")
_PER_MINUTE = gettext_noop("{limit} a minute")


class ReasonCode(StrEnum):
    """Each code has the message id of `Decision.by` and, unless that is free text, of `Decision.detail`."""

    by_template: str
    detail_template: str

    def __new__(cls, value: str, by_template: str = "", detail_template: str = "") -> Self:
        code = str.__new__(cls, value)
        code._value_, code.by_template, code.detail_template = value, by_template, detail_template
        return code

    # Authorization.
    GRANT = "grant", _GRANT
    FORBIDDEN_PARAMETERS = "forbidden_parameters", _GRANT, gettext_noop("may not pass {names}")
    WRITE_RESULT_RULE = "write_result_rule", _GRANT, gettext_noop("A rule over the result comes too late for a write.")
    FIXED_VALUE_MISMATCH = "fixed_value_mismatch", _GRANT, gettext_noop("It fixes another value.")
    FIXED_VALUE_EMPTY = "fixed_value_empty", _GRANT, gettext_noop("A fixed value is empty.")
    FIXED_PARAMETER_UNKNOWN = "fixed_parameter_unknown", _GRANT, gettext_noop("The tool has no parameter {names}.")
    DENY_RULE = "deny_rule", gettext_noop("role {role}, deny rule {number}")
    NO_GRANT = "no_grant", gettext_noop("no grant")
    NO_STEP_GRANT = "no_step_grant", gettext_noop("no grant for its step {name}")
    NO_CONNECTION = "no_connection", gettext_noop("no connection to {source}")
    UNKNOWN_TOOL = "unknown_tool", gettext_noop("no published tool")
    UNKNOWN_AGENT = "unknown_agent", gettext_noop("no such agent")
    RULE_LOOKUP = "rule_lookup", gettext_noop("the rule that asked for this lookup")
    RULE_PREVIEW = "rule_preview", gettext_noop("the rule that asked for this preview")
    LOOKUP_FAILED = "lookup_failed", gettext_noop("lookup {tool}")
    KILL_SWITCH = "kill_switch", gettext_noop("kill switch {what}")

    # Business policies.
    POLICY = "policy", gettext_noop("business policy {policy}")
    POLICY_RULE = "policy_rule", _POLICY_RULE
    POLICY_RULE_FAILED = "policy_rule_failed", _POLICY_RULE, gettext_noop("It could not be evaluated: {error}")

    # Redaction.
    SENSITIVE_DATA = "sensitive_data", gettext_noop("redaction policy {policy}"), gettext_noop("It found {type}.")
    SCAN_FAILED = "scan_failed", gettext_noop("a failed scan for sensitive data")

    # Approval.
    APPROVAL_POLICY = "approval_policy", gettext_noop("policy {name}")
    HIGH_RISK = "high_risk", gettext_noop("high risk")
    UNKNOWN_ORIGIN = "unknown_origin", gettext_noop("unknown origin of {name}")
    EXFILTRATION_RISK = (
        "exfiltration_risk",
        gettext_noop("it sends data out of a conversation that has read both untrusted and sensitive data"),
    )

    # Reauthorization of a call that has waited.
    RECHECK = "recheck", _RECHECK
    AGENT_REVOKED = "agent_revoked", _RECHECK, gettext_noop("the agent or its key is gone")
    VERSION_WITHDRAWN = "version_withdrawn", _RECHECK, gettext_noop("the version was rolled back or withdrawn")
    GRANT_REVOKED = "grant_revoked", _RECHECK, gettext_noop("no grant")
    WORKFLOW_DENIED = "workflow_denied", _RECHECK, gettext_noop("its workflow may not continue")
    DESTINATION_CHANGED = "destination_changed", _RECHECK, gettext_noop("the destination of {tool} changed")
    NEW_APPROVAL_POLICY = "new_approval_policy", gettext_noop("a new approval policy")

    # Validation.
    INVALID_REQUEST = "invalid_request", gettext_noop("the request itself")
    SCHEMA = "schema", gettext_noop("schema")
    BUSINESS_CHECK = "business_check", gettext_noop("check")
    REQUEST_TEMPLATE = "request_template", gettext_noop("request template")
    MISSING_CONTEXT = "missing_context", gettext_noop("request template"), gettext_noop("needs {name}")
    GROUNDING = "grounding", gettext_noop("grounding")
    PREREQUISITE = "prerequisite", gettext_noop("prerequisite {tool}")
    PREREQUISITE_UNSCOPED = "prerequisite_unscoped", gettext_noop("prerequisites"), _NEEDS_CONVERSATION
    EXFILTRATION_UNSCOPED = "exfiltration_unscoped", gettext_noop("conversation rule"), _NEEDS_CONVERSATION
    CANCELLED = "cancelled", gettext_noop("its turn")
    INVALID_PLAN = "invalid_plan", gettext_noop("its plan")
    NESTED_WORKFLOW = "nested_workflow", gettext_noop("it is a workflow")

    # Idempotency.
    KEY_REUSED = "key_reused", gettext_noop("idempotency key")
    DUPLICATE = "duplicate", gettext_noop("duplicate"), gettext_noop("of call {id}")
    REPLAY = "replay", gettext_noop("call {id}")

    # Limits.
    TOOL_RATE_LIMIT = "tool_rate_limit", gettext_noop("tool rate limit"), _PER_MINUTE
    AGENT_RATE_LIMIT = "agent_rate_limit", gettext_noop("agent rate limit"), _PER_MINUTE
    SUBJECT_RATE_LIMIT = "subject_rate_limit", gettext_noop("subject rate limit"), _PER_MINUTE
    DAILY_BUDGET = "daily_budget", gettext_noop("daily budget")
    CONVERSATION_BUDGET = "conversation_budget", gettext_noop("conversation budget")
    BUDGET_UNSCOPED = "budget_unscoped", gettext_noop("conversation budget"), _NEEDS_CONVERSATION
    SOURCE_SATURATED = "source_saturated", gettext_noop("source is saturated")
    REPEATED_FAILURES = "repeated_failures", gettext_noop("repeated failures")
    CIRCUIT_BREAKER = "circuit_breaker", gettext_noop("circuit breaker")

    # Execution. `error_when` and `empty_when` are field names, so they have no translation.
    FALLBACK_TOOL = "fallback_tool", gettext_noop("tool {name}")
    STALE_CACHE = "stale_cache", gettext_noop("stale cache")
    NEW_MCP_SESSION = "new_mcp_session", gettext_noop("a new MCP session")
    ERROR_RULE = "error_rule", "error_when"
    EMPTY_RULE = "empty_rule", "empty_when"
    RESTORED_BACKUP = "restored_backup", gettext_noop("a restored backup")

    # Simulation.
    ARGUMENTS_NOT_RECORDED = "arguments_not_recorded", gettext_noop("its arguments were not recorded")
    RESULT_NOT_RECORDED = "result_not_recorded", gettext_noop("it depends on a result that was not recorded")
    LOOKUP_NOT_RECORDED = "lookup_not_recorded", gettext_noop("it needs the lookup {tool}, which was not made")
    VALUE_REDACTED = "value_redacted", gettext_noop("it depends on a value that the audit log masks or omits")
    HISTORY_NOT_RECORDED = "history_not_recorded", gettext_noop("it depends on the history of a conversation")
    PREVIEW_NOT_RECORDED = "preview_not_recorded", gettext_noop("it needs the preview {tool}, which was not made")

    @property
    def base_code(self) -> ReasonCode:
        """The first code with the same `by_template`. It reveals no more than `Decision.by` does."""
        return next(code for code in ReasonCode if code.by_template == self.by_template)


POLICY_RULE_REASONS = (ReasonCode.POLICY_RULE, ReasonCode.POLICY_RULE_FAILED)


def list_placeholders(template: str) -> list[str]:
    return [name for _text, name, _format, _conversion in Formatter().parse(template) if name]
