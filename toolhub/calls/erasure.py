"""Subject erasure and retention. Each removal is recorded, so that the audit log still verifies."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Annotated, Any
from uuid import UUID

import msgspec
import pgtrigger
from django.apps import apps
from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet, UUIDField
from django.db.models.expressions import RawSQL
from django.utils import timezone
from django.utils.translation import gettext as _
from msgspec import Meta

from approvals.erasure import redact_requests
from approvals.models import ApprovalRequest
from approvals.proof import ERASED_CONTENT
from audit import argument_index
from audit.changes import record_change
from audit.consumers import acquire_transaction_lock
from audit.models import ArgumentValue, Call, CallEvent, CallPayload, Change, Instance, Usage
from audit.redaction import (
    ERASED_SUBJECT,
    compute_subject_digest,
    redact_calls,
    redact_change_documents,
    redact_events,
    redact_records,
)
from toolhub.access.erasure import erase_subject_keys
from toolhub.access.keys import MAX_SUBJECT_LENGTH
from toolhub.access.models import FormSubmission
from toolhub.calls.erasure_scope import ErasureScope, select_user_requests
from toolhub.calls.filters import CallFilters
from toolhub.common.actors import SYSTEM, Actor
from toolhub.common.encryption import encrypt_value
from toolhub.common.errors import Conflict, Invalid, NotFound, Problem
from toolhub.common.ids import compute_min_id, generate_id
from toolhub.common.models import ConfigurationModel
from toolhub.common.permissions import ALL_PERMISSIONS
from toolhub.common.specs import SpecStruct
from toolhub.common.templating import as_text
from toolhub.discovery.models import Search
from toolhub.execution.coordination.valkey import get_blocking_client, translate_valkey_errors
from toolhub.execution.models import CallEntry, Feedback, OpenCall, Settlement, UnknownOutcome, UserRequest
from toolhub.execution.storage.mcp_sessions import delete_sessions
from toolhub.notifications.models import Delivery
from toolhub.policy.models import Violation
from toolhub.redaction.models import Detection, Original, Token

_BATCH = 20_000
_PROTECTED = ("audit.Call:insert_only", "audit.CallPayload:insert_only")
_PERSONAL_FILTERS = ("subject", "conversation", "idempotency_key", "argument")
_NOTICE_ID = '"id":"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"'
Days = Annotated[int, Meta(ge=1, le=36_500)]


class Retention(SpecStruct, kw_only=True, frozen=True, omit_defaults=False):
    keep_payloads_days: Days | None = None
    keep_calls_days: Days | None = None


class Erasure(SpecStruct, kw_only=True, frozen=True):
    subject: Annotated[str, Meta(min_length=1, max_length=MAX_SUBJECT_LENGTH)]


# The OpenAPI document uses this name, which generated clients depend on.
class Erased(msgspec.Struct, omit_defaults=True):
    calls: int
    revoked_keys: int = 0
    # Configuration that references the subject. Editing it could change permissions, so an admin must do that.
    still_named_by: list[str] = []

    def __str__(self) -> str:
        sentences = [_("Calls erased: {count:,}.").format(count=self.calls)]
        if self.revoked_keys:
            sentences.append(_("Keys revoked: {count:,}.").format(count=self.revoked_keys))
        if self.still_named_by:
            message = _("This configuration still names the subject: {names}.")
            sentences.append(message.format(names=", ".join(self.still_named_by)))
        return " ".join(sentences)


# Each hook removes its package's copies of a subject's data and returns their count. Hooks run before the calls are
# redacted.
erasure_hooks: list[Callable[[ErasureScope], int]] = []
# Each hook removes its package's copies of payloads older than a cutoff timestamp.
retention_hooks: list[Callable[[datetime], None]] = []


@transaction.atomic
def erase_subject(*, actor: Actor, subject: str) -> Erased:
    if subject == ERASED_SUBJECT:
        raise Invalid(Problem(("subject",), _("stands for subjects that are already erased.")))
    # Block the argument index from inserting these calls' values concurrently.
    acquire_transaction_lock(argument_index.CONSUMER, wait=True)
    scope, digest = ErasureScope.load_scope(subject, generate_id()), compute_subject_digest(subject)
    call_ids = scope.calls.values("id")
    unsettled = UnknownOutcome.objects.filter(Q(subject=subject) | Q(id__in=call_ids), state=Settlement.OPEN)
    if OpenCall.objects.filter(scope.condition).exists() or unsettled.exists():
        raise Conflict(_("This subject has calls that are pending or unsettled. Decide or settle them first."))

    copy_count = _redact_exports(scope) + _erase_copies(scope)
    # An erasure that removed only payloads was recorded under the subject's id.
    erasures = Change.objects.filter(action="erased", kind="subject")
    redact_records(erasures.filter(name=subject), lambda _values: {"name": digest})
    redact_requests(ApprovalRequest.objects.filter(id__in=call_ids), scope.conversation_aliases)
    # Retention may have deleted the calls of older events.
    confirmed_call_ids = CallEvent.objects.filter(via="agent", actor=f"end user {subject}").values("call_id")
    copy_count += redact_events(CallEvent.objects.filter(call_id__in=confirmed_call_ids))
    redact_events(CallEvent.objects.filter(call_id__in=call_ids))
    _remove_payloads(scope.calls)
    copy_count += sum(hook(scope) for hook in erasure_hooks)
    call_count = redact_calls(scope.calls, scope.conversation_aliases)
    key_count = erase_subject_keys(actor=actor, subject=subject)
    if not (call_count or key_count or copy_count or erasures.filter(name=digest).exists()):
        raise NotFound(
            _("Nothing is recorded for the subject “{subject}”. Check its spelling.").format(subject=subject)
        )
    after = {"before": scope.before, "calls": call_count}
    record_change(actor=actor, action="erased", kind="subject", name=digest, after=after)
    _erase_valkey_keys(subject)
    return Erased(call_count, key_count, _find_configuration_references(subject))


def _erase_copies(scope: ErasureScope) -> int:
    """Erase the subject from the unsealed tables and return the row count."""
    call_ids = scope.calls.values("id")
    alias = RawSQL(
        "coalesce(%s::jsonb ->> conversation, %s)",
        (as_text(dict(scope.conversation_aliases)), scope.conversation_aliases[""]),
    )
    identity = {"subject": ERASED_SUBJECT, "conversation": alias}
    notice_id = RawSQL("substring(notice from %s)::uuid", (_NOTICE_ID,), UUIDField())
    deliveries = Delivery.objects.alias(notice_id=notice_id).filter(
        Q(notice_id__in=call_ids) | Q(notice__contains=as_text({"subject": scope.subject})[1:-1])
    )
    ArgumentValue.objects.filter(call_id__in=call_ids).delete()
    Token.objects.filter(scope.condition).delete()
    delete_sessions(CallEntry.objects.filter(scope.condition))
    # The query of a form's redirect target may name the subject.
    FormSubmission.objects.exclude(encrypted_location="").update(encrypted_location=encrypt_value(""))
    return (
        select_user_requests().filter(scope.condition).delete()[0]
        + Feedback.objects.filter(scope.condition).update(comment="", **identity)
        + Search.objects.filter(scope.condition).update(query="", **identity)
        + Usage.objects.filter(scope.condition).update(**identity)
        + UnknownOutcome.objects.filter(id__in=call_ids).update(subject=ERASED_SUBJECT)
        + deliveries.delete()[0]
    )


def _redact_exports(scope: ErasureScope) -> int:
    """Redact the filters in the change records of exports, which may identify the subject."""
    entries = CallEntry.objects.filter(scope.condition)

    def matches_subject(name: str, value: str) -> bool:
        if name == "subject":
            return value == scope.subject
        if name == "conversation":
            return value in scope.conversation_aliases
        return value == scope.subject or bool(
            CallFilters({name: value}, entries, permissions=ALL_PERMISSIONS).qs.exists()
        )

    def redact_filters(document: dict[str, Any]) -> dict[str, Any]:
        filters = document.get("filters", {})
        personal_names = [name for name in _PERSONAL_FILTERS if filters.get(name, ERASED_SUBJECT) != ERASED_SUBJECT]
        if not any(matches_subject(name, filters[name]) for name in personal_names):
            return document
        return document | {"filters": filters | dict.fromkeys(personal_names, ERASED_SUBJECT)}

    return redact_change_documents(Change.objects.filter(action="exported", kind="calls"), redact_filters)


def _erase_valkey_keys(subject: str) -> None:
    client = get_blocking_client()
    with translate_valkey_errors():
        for key in client.scan_iter("toolhub:*", 1000):
            # Cached results are keyed by digests, which cannot be mapped to a subject.
            is_result = key.startswith(("toolhub:cache:", "toolhub:landed:"))
            if is_result or (key.startswith("toolhub:rate:subject:") and key.split(":", 4)[-1] == subject):
                client.unlink(key)


def _find_configuration_references(subject: str) -> list[str]:
    """List the definitions that contain `subject` as a name, a JSON string or a string literal in a rule."""
    escaped = as_text([subject])[2:-2]
    quoted = Q(*(("definition__contains", q + escaped + q) for q in ('"', "'", '\\"')), _connector=Q.OR)
    return [
        f"{model._meta.verbose_name} {name}"
        for model in apps.get_models()
        if issubclass(model, ConfigurationModel)
        for name in model._default_manager.filter(quoted).values_list("name", flat=True)
    ]


def get_retention() -> Retention:
    return Retention(**Instance.objects.values(*Retention.__struct_fields__).get())


@transaction.atomic
def set_retention(*, actor: Actor, periods: Retention) -> None:
    if periods != (before := get_retention()):
        Instance.objects.update(**periods.to_document())
        record_change(
            actor=actor,
            action="retention set",
            kind="trail",
            name="",
            before=before.to_document(),
            after=periods.to_document(),
        )


def apply_retention() -> None:
    periods = get_retention()
    for kind, days in (("payloads", periods.keep_payloads_days), ("calls", periods.keep_calls_days)):
        if days:
            _purge_expired(kind, timezone.now() - timedelta(days=days))


def _purge_expired(kind: str, cutoff: datetime) -> None:
    cutoff_id = compute_min_id(cutoff)
    unsettled = UnknownOutcome.objects.filter(state=Settlement.OPEN).values("id")
    expired = (CallPayload if kind == "payloads" else Call).objects.filter(id__lt=cutoff_id).exclude(id__in=unsettled)
    UserRequest.objects.filter(at__lt=cutoff).delete()
    Feedback.objects.filter(at__lt=cutoff).delete()
    Token.objects.filter(at__lt=cutoff).delete()
    for hook in retention_hooks:
        hook(cutoff)
    Search.objects.filter(id__lt=cutoff_id).exclude(query="").update(query="")
    if kind == "calls":
        Usage.objects.filter(at__lt=cutoff).delete()
        Violation.objects.filter(call_id__lt=cutoff_id).delete()
        Detection.objects.filter(call_id__lt=cutoff_id).delete()
        Search.objects.filter(id__lt=cutoff_id).delete()
    if expired.exists():
        record_change(
            actor=SYSTEM, action="retired", kind=kind, name="", after={"before": str(cutoff_id), "time": cutoff}
        )
        _delete_expired(kind, expired, unsettled)
        ArgumentValue.objects.filter(call_id__lt=cutoff_id).delete()
    if kind == "calls":
        _redact_orphaned_events(cutoff_id)


@transaction.atomic
def _redact_orphaned_events(cutoff_id: UUID) -> None:
    """Redact events whose call was deleted. They cannot be attributed to a subject, so erasure would miss them."""
    if Change.objects.filter(action="retired", kind="calls").exists():
        has_call = Exists(CallEntry.objects.filter(pk=OuterRef("call_id")))
        may_be_personal = ~Q(comment="") | Q(detail__contains='"stage":"user"', kind__in=("approved", "rejected"))
        redact_events(CallEvent.objects.filter(~has_call, may_be_personal, call_id__lt=cutoff_id))


def _delete_expired(kind: str, expired: QuerySet[Any], unsettled: QuerySet[Any]) -> None:
    while ids := list(expired.order_by("id").values_list("id", flat=True)[:_BATCH]):
        with transaction.atomic():
            calls = Call.objects.filter(id__range=(ids[0], ids[-1])).exclude(id__in=unsettled)
            _remove_payloads(calls)
            with pgtrigger.ignore(*_PROTECTED):
                if kind == "calls":
                    for model in (ApprovalRequest, UnknownOutcome):
                        model.objects.filter(id__in=calls.values("id")).delete()
                    calls.delete()
                else:
                    expired.filter(id__lte=ids[-1]).delete()


def _remove_payloads(calls: QuerySet[Call]) -> int:
    ApprovalRequest.objects.filter(id__in=calls.values("id")).update(summary=F("tool"), **ERASED_CONTENT)
    Original.objects.filter(call_id__in=calls.values("id")).delete()
    with pgtrigger.ignore(*_PROTECTED):
        return CallPayload.objects.filter(id__in=calls.values("id")).delete()[0]
