"""In-memory structs for a call's record. `CallMetadata` is stored as columns, and `Payload` as one JSON text."""

from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec
from msgspec.structs import replace

from audit.legacy_reasons import decode_reason
from audit.reason_codes import ReasonCode, list_placeholders
from audit.subjects import build_subject_key

# Toolhub makes these calls itself while handling another call. Lookups and previews are hidden from the agent.
LOOKUP, PREVIEW, FALLBACK = INTERNAL_ENTRY_POINTS = ("lookup", "preview", "fallback")
# A workflow makes these on the agent's behalf.
STEP = "step"
RULE_ENTRY_POINTS = (LOOKUP, PREVIEW)


class CallMetadata(msgspec.Struct, kw_only=True):
    id: str
    at: datetime
    door: str
    agent: str
    agent_id: int
    subject: str = ""
    conversation: str = ""
    tool: str = ""
    version: int | None = None
    source: str = ""
    write: bool = False
    status: str = "pending"
    error_code: str = ""
    attempts: int = 0
    upstream_status: int | None = None
    duration_ms: float = 0.0
    upstream_ms: float = 0.0
    cost: Decimal = Decimal(0)
    idempotency_key: str = ""
    cached: bool = False
    degraded: bool = False
    # The call that caused this lookup, fallback or rerun.
    parent_id: str | None = None
    # The earlier call whose reply was returned for this call.
    replay_of: str | None = None
    # The language model that made the call, if the host reports it.
    model: str = ""
    # How `subject` was established. See `audit.subjects`.
    subject_origin: str = ""

    @property
    def subject_key(self) -> str:
        return build_subject_key(self.subject, self.subject_origin)


# An SQL expression for the metadata of row `c` as JSON.
METADATA_AS_JSON = f"(SELECT to_json(facts)::text FROM (SELECT c.{', c.'.join(CallMetadata.__struct_fields__)}) facts)"


class FieldError(msgspec.Struct):
    field: str
    message: str


class Violation(msgspec.Struct):
    policy: str
    rule: str
    message: str


class Error(msgspec.Struct):
    code: str
    message: str
    retryable: bool = False
    fields: list[FieldError] = []
    retry_after_s: float | None = None
    violations: list[Violation] | msgspec.UnsetType = msgspec.UNSET
    connect_url: str | msgspec.UnsetType = msgspec.UNSET


class Decision(msgspec.Struct, omit_defaults=True):
    """The outcome of one grant, check or policy for the call. Create it with `build_decision`.

    `by` and `detail` are English text for the API. Code branches on `reason`, and views translate it.
    """

    outcome: str
    by: str
    rule: str = ""
    detail: str = ""
    after_upstream: bool = False
    # None only if the decision was stored without a code and its text cannot be decoded.
    reason: ReasonCode | None = None
    params: dict[str, str] = {}
    # False for a policy in monitor mode, whose outcome had no effect on the call.
    enforced: bool = True

    def __post_init__(self) -> None:
        # Decoding on load makes a decision that was stored without a code equal to the same decision with one.
        if self.reason is None:
            self.reason, self.params = decode_reason(self.by, self.detail)

    def scrub_detail(self, scrub_text: Callable[[str], str]) -> None:
        """Apply `scrub_text` to `detail` and to the `params` that it contains."""
        self.detail = scrub_text(self.detail)
        if self.reason and (names := list_placeholders(self.reason.detail_template)):
            self.params = {name: scrub_text(value) if name in names else value for name, value in self.params.items()}

    def redact_detail(self) -> Decision:
        """Return a copy without `detail`, whose `reason` and `params` reveal no more than `by`."""
        reason = self.reason and self.reason.base_code
        params = {name: self.params[name] for name in list_placeholders(reason.by_template)} if reason else {}
        return replace(self, detail="", reason=reason, params=params)


def build_decision(
    outcome: str, reason: ReasonCode, rule: str | None = None, detail: str = "", **params: str
) -> Decision:
    """`detail` is free text, such as an error message. It is ignored if `reason` has a `detail_template`."""
    if reason.detail_template:
        detail = reason.detail_template.format_map(params)
    return Decision(outcome, reason.by_template.format_map(params), rule or "", detail, False, reason, params)


class Attempt(msgspec.Struct, omit_defaults=True):
    at: datetime
    ms: float
    status: int | None = None
    error: str = ""


class Upstream(msgspec.Struct):
    """The status and the visible headers of an HTTP source's response. Header names are in lower case."""

    status: int
    headers: dict[str, str]


class Hold(msgspec.Struct):
    summary: str
    expires_at: datetime


class Charge(msgspec.Struct):
    budget: str
    calls: int
    cost: Decimal


class Payload(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Secret arguments are masked in every field except the `encrypted_` ones."""

    key_id: int | None = None
    tried_by: str = ""
    is_rerun: bool = False
    consent_id: str = ""
    request_id: str = ""
    trace_parent: str = ""
    subject_attributes: dict[str, Any] = {}
    # Set if `subject_attributes` has a masked credential. Workers and reruns read the attributes from it.
    encrypted_attributes: str = ""
    roles: list[str] | None = None
    request: str = ""

    version_id: int | None = None
    arguments_sent: Any = None
    arguments: dict[str, Any] | None = None
    encrypted_arguments: str = ""
    # Input that could not be parsed or named an unknown tool, so its secret parts cannot be identified.
    encrypted_input: str = ""
    input_is_showable: bool = False
    repairs: list[str] = []
    # The parameters that the caller passed, excluding those filled with defaults.
    passed: list[str] = []

    generation: int = 0
    decisions: list[Decision] = []
    hidden_fields: list[str] = []
    # Each total's key, with its value when this call was counted in it: a float, or a Decimal where that would round.
    totals: dict[str, Any] = {}
    labels: list[str] = []
    approval: Hold | None = None
    # By tool name, a digest of each destination that the approval covers.
    encrypted_destinations: str = ""
    # For a workflow: the run that this one resumes, and whether a failed run left writes in effect.
    resumes: str = ""
    partly_done: bool = False
    # Whether the call may be retried after an attempt with an unknown outcome.
    repeatable: bool = False
    # For an ordered write: the id of the write before its checks, "" for none, or None if one was in flight.
    previous_write: str | None = None
    key_kind: str = ""
    upstream_key: str = ""
    charges: list[Charge] = []
    attempts: list[Attempt] = []

    data: Any = None
    binary: bool = False
    withheld_data: Any = None
    # A lookup's result before secret arguments were masked. Its rule is evaluated against this value.
    encrypted_data: str = ""
    content: str = ""
    cut_at: str | None = None
    upstream: Upstream | None = None
    # The lines at the end of `content` that state what `data` does not show, such as a next page.
    notices: list[str] = []
    error: Error | None = None

    # How many values of each type were redacted from the arguments and the result.
    detections: dict[str, int] = {}
    # The mask of each restored value, and the arguments that had tokens.
    encrypted_tokens: str = ""
    store_payloads: str = "all"
    # The fields that this copy masks or omits. An open call has their originals in `encrypted_original`, and a finished
    # call, for a limited time, in the row `original_id`.
    reduced_fields: list[str] = []
    encrypted_original: str = ""
    original_id: str = ""
    # A keyed digest of the arguments and the result, if `store_payloads` omits either.
    omitted_digest: str = ""
    # While a call that stores no arguments is held: the parts of its approval request that reviewers read.
    encrypted_review: str = ""

    @property
    def lacks_arguments(self) -> bool:
        return self.store_payloads == "none" and "arguments" in self.reduced_fields

    @property
    def lacks_result(self) -> bool:
        return self.store_payloads != "all" and "data" in self.reduced_fields

    @property
    def is_erased(self) -> bool:
        # Every stored payload has the generation of its configuration, which is positive once an agent exists.
        return not self.generation
