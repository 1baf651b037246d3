"""Call statuses and error codes."""

from django.db import models
from django.utils.translation import gettext_lazy as _


class Status(models.TextChoices):
    SUCCESS = "success", _("Success")
    EMPTY = "empty", _("Empty")
    ERROR = "error", _("Error")
    PENDING = "pending", _("Pending")


class ErrorCode(models.TextChoices):
    UNKNOWN_TOOL = "unknown_tool", _("Unknown tool")
    INVALID_ARGUMENTS = "invalid_arguments", _("Invalid arguments")
    FORBIDDEN = "forbidden", _("Forbidden")
    UNGROUNDED = "ungrounded", _("Ungrounded")
    DEPENDENCY_MISSING = "dependency_missing", _("Dependency missing")
    DUPLICATE = "duplicate", _("Duplicate")
    RATE_LIMITED = "rate_limited", _("Rate limited")
    BUDGET_EXHAUSTED = "budget_exhausted", _("Budget exhausted")
    CIRCUIT_OPEN = "circuit_open", _("Circuit open")
    TIMEOUT = "timeout", _("Timeout")
    UPSTREAM_ERROR = "upstream_error", _("Upstream error")
    OUTCOME_UNKNOWN = "outcome_unknown", _("Outcome unknown")
    REJECTED = "rejected", _("Rejected")
    EXPIRED = "expired", _("Expired")
    CANCELLED = "cancelled", _("Cancelled")
    SUSPENDED = "suspended", _("Suspended")
    CONNECTION_REQUIRED = "connection_required", _("Connection required")
    SENSITIVE_DATA = "sensitive_data", _("Sensitive data")


UPSTREAM_FAILURES = (ErrorCode.TIMEOUT, ErrorCode.UPSTREAM_ERROR, ErrorCode.OUTCOME_UNKNOWN, ErrorCode.CIRCUIT_OPEN)


MODEL_ERRORS = (
    ErrorCode.UNKNOWN_TOOL,
    ErrorCode.INVALID_ARGUMENTS,
    ErrorCode.UNGROUNDED,
    ErrorCode.DEPENDENCY_MISSING,
    ErrorCode.DUPLICATE,
)
# Error codes by cause: the upstream, the model, or Toolhub's rules and reviewers.
CAUSES = {
    "failures": UPSTREAM_FAILURES,
    "mistakes": MODEL_ERRORS,
    "refusals": tuple(code for code in ErrorCode if code not in UPSTREAM_FAILURES + MODEL_ERRORS),
}
CAUSE_NAMES = {"failures": _("Upstream failures"), "mistakes": _("Model mistakes"), "refusals": _("Refusals")}
