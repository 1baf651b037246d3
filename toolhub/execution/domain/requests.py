"""The caller and the request of a call, and the record that results from it."""

from typing import Any, NamedTuple

import msgspec

from audit.records import (
    CallMetadata,
    Payload,
)
from audit.subjects import build_subject_key
from toolhub.common.encryption import decrypt_value
from toolhub.execution.domain.snapshot import AgentEntry
from toolhub.execution.domain.subject_credentials import (
    decrypt_attributes,
)


class AuditRecord(NamedTuple):
    metadata: CallMetadata
    payload: Payload


class Caller(msgspec.Struct, kw_only=True, frozen=True):
    agent: AgentEntry
    entry_point: str
    key_id: int | None = None
    may_confirm: bool = False
    consent_id: str = ""
    subject: str = ""
    # How `subject` was established: "" if the host stated it, USER_ORIGIN, or PROVIDER_ORIGIN and the provider's name.
    subject_origin: str = ""
    # The identity provider's JWT. It is never stored, so a caller that is restored from a record has none.
    subject_token: str = ""
    attributes: dict[str, Any] = {}
    conversation: str = ""
    roles: list[str] | None = None
    tried_by: str = ""
    # True if `tried_by` only reruns or resumes what the subject requested, and did not choose the call.
    is_rerun: bool = False
    # Identical each time a client resends the same request.
    request_id: str = ""
    model: str = ""
    trace_parent: str = ""

    @property
    def subject_key(self) -> str:
        return build_subject_key(self.subject, self.subject_origin)


class CallRequest(msgspec.Struct, kw_only=True, frozen=True):
    tool: str
    arguments: Any = None
    # None selects the default for the tool.
    wait_s: float | None = None
    request: str = ""
    idempotency_key: str = ""
    # The original bytes, which are stored encrypted if the arguments cannot be parsed.
    raw_body: bytes = b""
    # Strict decoding makes a model write null for each optional field that it omits.
    nulls_mean_absent: bool = False
    # The model's message hit its token limit, so even well-formed arguments may be incomplete.
    is_truncated: bool = False
    # Set if the entry point cancelled the call. It is still parsed and recorded.
    cancellation_reason: str = ""
    repeat_of: AuditRecord | None = None
    # The id of the new call, if a user settled `repeat_of` by rerunning it.
    rerun_id: str | None = None
    # Resume the workflow run `repeat_of` from where it stopped.
    resumes: bool = False
    # For a workflow step: the id of its run. `idempotency_key` then identifies the step.
    run_id: str | None = None


def restore_caller(record: AuditRecord, agent: AgentEntry, *, with_credentials: bool = True) -> Caller:
    metadata, payload = record
    return Caller(
        agent=agent,
        entry_point=metadata.door,
        key_id=payload.key_id,
        subject=metadata.subject,
        subject_origin=metadata.subject_origin,
        attributes=decrypt_attributes(payload) if with_credentials else payload.subject_attributes,
        conversation=metadata.conversation,
        model=metadata.model,
        roles=payload.roles,
        tried_by=payload.tried_by,
        is_rerun=payload.is_rerun,
        consent_id=payload.consent_id,
    )


def get_recorded_arguments(record: AuditRecord) -> dict[str, Any] | None:
    payload = record.payload
    return decrypt_value(payload.encrypted_arguments) if payload.encrypted_arguments else payload.arguments
