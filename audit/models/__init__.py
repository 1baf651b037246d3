"""Audit log models. Names are stored as text, so that records outlive the objects that they refer to."""

from audit.models.actions import AuthenticatedRecord, CallEvent, Change
from audit.models.alerts import Alert
from audit.models.calls import AbstractCall, ArgumentValue, Call, CallPayload, Usage
from audit.models.columns import TransactionIdField
from audit.models.outcomes import CAUSE_NAMES, CAUSES, MODEL_ERRORS, UPSTREAM_FAILURES, ErrorCode, Status
from audit.models.state import Instance, Position, Seal

__all__ = [
    "CAUSES",
    "CAUSE_NAMES",
    "MODEL_ERRORS",
    "UPSTREAM_FAILURES",
    "AbstractCall",
    "Alert",
    "ArgumentValue",
    "AuthenticatedRecord",
    "Call",
    "CallEvent",
    "CallPayload",
    "Change",
    "ErrorCode",
    "Instance",
    "Position",
    "Seal",
    "Status",
    "TransactionIdField",
    "Usage",
]
