"""The state of a call in the pipeline."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple, Protocol

import msgspec
from django.utils.translation import gettext as _

from approvals.specs import Stage
from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from audit.records import (
    INTERNAL_ENTRY_POINTS,
    RULE_ENTRY_POINTS,
    CallMetadata,
    Decision,
    Error,
    Payload,
    build_decision,
)
from registry.compiled import CompiledSource, CompiledTool
from toolhub.access.grants import RoleDenial, RoleGrant
from toolhub.common.encryption import decrypt_value
from toolhub.common.ids import generate_id
from toolhub.common.rules import engine
from toolhub.common.scrubbing import MASK, Scrubber
from toolhub.common.strict_json import escape_unstorable
from toolhub.credentials.broker import SubjectTokenProvider
from toolhub.execution.domain.rejections import build_unknown_outcome_error
from toolhub.execution.domain.requests import AuditRecord, Caller, CallRequest
from toolhub.execution.domain.snapshot import Snapshot
from toolhub.execution.domain.subject_credentials import (
    mask_attributes,
    mask_payload_credentials,
    scrub_error,
)
from toolhub.policy.evaluator import BoundPolicy, PolicyResult
from toolhub.policy.inputs import HistoryRequest, InputError
from toolhub.redaction.rules import RedactionRules
from toolhub.redaction.tokens import TokenValue, compute_token_scope

NO_SECRETS = Scrubber()


class IdempotencyDigests(NamedTuple):
    digest: str
    request_digest: str


class Lease(NamedTuple):
    """A worker's claim on an open call. Only the holder of `fencing_token` can finish the call."""

    fencing_token: str | None = None
    deadline: datetime | None = None


@dataclass(slots=True)
class PolicyState:
    """The inputs and intermediate results of a call's rules."""

    # Set in a replay, where rules must read the timestamp of the recorded call as `now`.
    evaluated_at: datetime | None = None
    # By `LookupRequest.identity`. In a simulation, None stands for a lookup that the real call did not make.
    lookups: dict[bytes, AuditRecord | None] = field(default_factory=dict)
    histories: dict[HistoryRequest, list[dict[str, Any]] | InputError] = field(default_factory=dict)
    policy_results: Sequence[PolicyResult] = ()
    # For each role and policy, the values that its rules read as `totals`.
    totals: dict[str, dict[str, float | Decimal]] = field(default_factory=dict)
    # Grants that allow the call if its result satisfies `require_result`, each with its rule variables.
    result_conditions: Sequence[tuple[RoleGrant, engine.RuleVariables]] = ()
    # Reasons for approval that derive from the conversation and not from an approval policy.
    review_reasons: list[Decision] = field(default_factory=list)
    # The ApprovalRequest row that is inserted with a held call.
    approval_request: dict[str, Any] | None = None
    approved_stages: Sequence[Stage] = ()


class CallContext:
    # Set when the tool is resolved.
    tool: CompiledTool
    source: CompiledSource
    grants: list[RoleGrant]
    denials: list[RoleDenial]
    # The final arguments, with secrets unmasked. Set by `prepare_arguments`.
    arguments: dict[str, Any]
    # `arguments` without defaults, which may differ between versions of the tool.
    explicit_arguments: dict[str, Any]
    # The names of the arguments that a grant set.
    fixed_names: Collection[str] = ()
    lease = Lease()
    # Set if this caller is not permitted to read the cached result.
    bypasses_cache = False
    # The credentials among the subject's attributes. `secrets` includes them.
    credentials = NO_SECRETS
    # Set by the step `connections` if the source uses the subject's own credential.
    token_provider: SubjectTokenProvider | None = None
    # The values that redaction removed from this call's lookups, which a rule's message or a preview may quote.
    lookup_masks = NO_SECRETS
    # The tokens in this call's result, which are stored with its record.
    issued_tokens: Mapping[str, TokenValue] = {}
    # The tokens in the arguments that belong to this conversation. None if the arguments have no token to restore.
    known_tokens: Mapping[str, TokenValue] | None = None
    # The arguments that had tokens, as the model sent them.
    token_arguments: dict[str, Any] = {}

    def __init__(self, caller: Caller, snapshot: Snapshot, record: AuditRecord) -> None:
        self.caller = caller
        self.snapshot = snapshot
        self.record = record
        self.metadata, self.payload = record
        self.secrets = NO_SECRETS
        self.key: IdempotencyDigests | None = None
        self.policy = PolicyState()
        self.may_have_taken_effect = False
        self._rule_variables: engine.RuleVariables | None = None
        if caller.attributes:
            self._mask_credentials()
        if self.payload.encrypted_tokens:
            masks, self.token_arguments = decrypt_value(self.payload.encrypted_tokens)
            self.add_masks(masks)

    @classmethod
    def from_request(cls, caller: Caller, snapshot: Snapshot, request: CallRequest) -> CallContext:
        metadata = CallMetadata(
            id=request.rerun_id or generate_id(),
            at=datetime.now(UTC),
            door=caller.entry_point,
            agent=caller.agent.spec.name,
            agent_id=caller.agent.id,
            subject=caller.subject,
            subject_origin=caller.subject_origin,
            conversation=caller.conversation,
            model=caller.model,
            tool=escape_unstorable(request.tool[:128]),
            idempotency_key=request.idempotency_key,
            parent_id=request.repeat_of.metadata.id if request.repeat_of else request.run_id,
        )
        payload = Payload(
            key_id=caller.key_id,
            consent_id=caller.consent_id,
            tried_by=caller.tried_by,
            is_rerun=caller.is_rerun,
            request_id=caller.request_id,
            subject_attributes=caller.attributes,
            roles=caller.roles,
            request=escape_unstorable(request.request),
            generation=snapshot.generation,
            resumes=request.repeat_of.metadata.id if request.repeat_of and request.resumes else "",
        )
        if request.rerun_id and request.repeat_of:
            # Lets an upstream that processed the first attempt deduplicate the rerun.
            payload.upstream_key = request.repeat_of.payload.upstream_key or request.repeat_of.metadata.id
            # The first attempt remains in the totals, so the rerun is not counted again.
            payload.totals = dict(request.repeat_of.payload.totals)
        return cls(caller, snapshot, AuditRecord(metadata, payload))

    def use_snapshot(self, snapshot: Snapshot) -> None:
        agent = snapshot.agents_by_id.get(self.metadata.agent_id, self.caller.agent)
        self.snapshot, self.caller, self._rule_variables = (
            snapshot,
            msgspec.structs.replace(self.caller, agent=agent),
            None,
        )
        self.payload.generation = snapshot.generation
        if self.caller.attributes:
            self._mask_credentials()

    def _mask_credentials(self) -> None:
        names, attributes = self.snapshot.credential_attributes, self.caller.attributes
        # An attribute that was masked when the call was stored stays a credential after a configuration change.
        names |= {name for name, value in self.payload.subject_attributes.items() if value == MASK}
        if secrets := mask_attributes(attributes, names)[1]:
            self.credentials = self.credentials.copy_with_secrets(secrets)
            self.secrets = self.secrets.copy_with_secrets(secrets)
            mask_payload_credentials(self.payload, names)

    def add_masks(self, masks: Mapping[str, str]) -> None:
        """Hide the values of restored tokens, like credentials, from the reply and the record."""
        self.credentials, self.secrets = self.credentials.copy_with_masks(masks), self.secrets.copy_with_masks(masks)

    @property
    def redaction(self) -> RedactionRules:
        tool = getattr(self, "tool", None) or self.snapshot.get_tool(self.metadata.tool)
        return self.snapshot.get_redaction(self.caller.agent, tool)

    @property
    def token_scope(self) -> list[Any]:
        return compute_token_scope(self.metadata, self.payload.key_id)

    @property
    def model_arguments(self) -> dict[str, Any]:
        """`explicit_arguments` with their tokens, which is how earlier results show those values."""
        return self.explicit_arguments | self.token_arguments

    @property
    def had_no_effect(self) -> bool:
        return self.metadata.error_code not in ("", ErrorCode.OUTCOME_UNKNOWN) and not self.payload.partly_done

    @property
    def connection_id(self) -> str:
        return self.token_provider.credential.connection_id if self.token_provider else ""

    @property
    def is_inner(self) -> bool:
        return self.metadata.door in INTERNAL_ENTRY_POINTS

    @property
    def is_rule_lookup(self) -> bool:
        return self.metadata.door in RULE_ENTRY_POINTS

    @property
    def caller_variables(self) -> engine.RuleVariables:
        agent = self.caller.agent.spec
        return {
            "subject": self._build_subject(self.caller.attributes),
            "agent": {"name": agent.name, "owner": agent.owner or "", "roles": agent.roles},
            "now": self.policy.evaluated_at or datetime.now(UTC),
        }

    @property
    def rule_variables(self) -> engine.RuleVariables:
        if self._rule_variables is None:
            arguments = engine.coerce_numbers_for_rules(self.arguments, self.tool.validator.shape)
            self._rule_variables = engine.SharedVariables(self.caller_variables, args=arguments)
        return self._rule_variables

    @property
    def policies(self) -> list[BoundPolicy]:
        """The business policies that apply. A lookup or a preview serves a rule, so none applies to it."""
        has_policies = self.snapshot.policies and not self.is_rule_lookup
        return self.snapshot.get_policies(self.caller.agent, self.tool) if has_policies else []

    @property
    def is_ordered(self) -> bool:
        """Whether this write waits for the subject's earlier writes to the tool, which may change its lookups."""
        return self.metadata.write and any(policy.is_enforced and policy.reads_state for policy in self.policies)

    def get_variables_with_totals(self, owner: str) -> engine.RuleVariables:
        return {**self.rule_variables, "totals": self.policy.totals.get(owner, {})}

    @property
    def template_context(self) -> dict[str, Any]:
        """Placeholder values with credentials masked. Only `upstream_context` has them in plaintext."""
        return self._build_context(
            self.payload.subject_attributes if self.credentials.secrets else self.caller.attributes
        )

    @property
    def upstream_context(self) -> dict[str, Any]:
        """The values of the placeholders that the tool and its source use."""
        if not (self.tool.context_names or self.source.context_names):
            return {}
        context = self._build_context(self.caller.attributes)
        return {name: context[name] for name in self.tool.context_names | self.source.context_names if name in context}

    @property
    def request_identity(self) -> list[Any]:
        """Equal for two calls only if one agent sends the same upstream request for the same subject."""
        metadata, context = self.metadata, self.upstream_context
        context.pop("call.id", None)
        return [
            metadata.agent_id,
            metadata.subject_key,
            self.tool.version_id,
            self.source.revision,
            self.arguments,
            context,
        ]

    @property
    def masked_caller_variables(self) -> engine.RuleVariables:
        """Variables for caller-written rules, which could otherwise leak a credential in fragments."""
        attributes = self.caller.attributes | self.payload.subject_attributes
        return self.caller_variables | {"subject": self._build_subject(attributes)}

    def _build_subject(self, attributes: dict[str, Any]) -> dict[str, Any]:
        # `verified` overrides an attribute of that name, which an old record may have.
        subject = {**attributes, "verified": bool(self.caller.subject_origin)}
        if self.caller.subject:
            subject["id"] = self.caller.subject
        return subject

    def _build_context(self, attributes: dict[str, Any]) -> dict[str, Any]:
        metadata = self.metadata
        context = {f"subject.{name}": value for name, value in self._build_subject(attributes).items()}
        identifiers = {"subject.id": metadata.subject, "conversation.id": metadata.conversation}
        return (
            context
            | {name: value for name, value in identifiers.items() if value}
            | {"agent.name": metadata.agent, "call.id": metadata.id}
        )

    def record_decision(
        self, outcome: str, reason: ReasonCode, rule: str | None = None, detail: str = "", **params: str
    ) -> None:
        decision = build_decision(outcome, reason, rule, detail, **params)
        decision.after_upstream = bool(self.payload.attempts or self.metadata.cached)
        if decision.detail:
            decision.scrub_detail(self.secrets.scrub_text)
        self.payload.decisions.append(decision)

    def set_error(self, error: Error) -> None:
        if error.code == ErrorCode.FORBIDDEN:
            # A rule whose lookup had no credential could not be evaluated, and connecting is the remedy.
            lookup_errors = (record.payload.error for record in self.policy.lookups.values() if record)
            error = next(
                (cause for cause in lookup_errors if cause and cause.code == ErrorCode.CONNECTION_REQUIRED), error
            )
        if self.may_have_taken_effect and error.code != ErrorCode.OUTCOME_UNKNOWN:
            error = build_unknown_outcome_error(_("An earlier try may have reached the service."))
        for scrubber in (self.credentials, self.lookup_masks):
            if scrubber.secrets:
                scrub_error(error, scrubber.scrub_text)
        self.payload.error, self.metadata.error_code = error, error.code
        self.set_result("error", error.message)

    def set_result(self, status: str, content: str) -> None:
        self.metadata.status, self.payload.content = status, content
        self.metadata.duration_ms = round((datetime.now(UTC) - self.metadata.at).total_seconds() * 1000, 3)


class RunInner(Protocol):
    async def __call__(
        self, parent: CallContext, entry_point: str, tool: str, arguments: dict[str, Any], /
    ) -> AuditRecord:
        """Run a lookup, a preview or a fallback through the pipeline on behalf of `parent`."""
