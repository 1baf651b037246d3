"""Models for open calls and their supporting tables. The call path accesses them through `execution.storage`."""

from collections.abc import Collection
from functools import cached_property
from typing import Self

import msgspec
from django.db import models
from django.db.models.functions import Now
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from approvals.decisions import fetch_call_events
from audit.models import AbstractCall, CallEvent, TransactionIdField
from audit.records import Payload
from audit.settlements import SETTLEMENT_LABELS, fetch_settlements
from toolhub.common.models import JSONTextField
from toolhub.common.permissions import Permissions
from toolhub.execution.domain.subject_credentials import mask_stored_payload


class CallStage(models.TextChoices):
    HELD = "held", _("Waiting for approval")
    QUEUED = "queued", _("Queued")
    SENDING = "sending", _("Running")
    # The approval request was not approved, so a worker only writes the final record.
    CLOSING = "closing", _("Closing")


class OpenCall(AbstractCall):
    """A call that has not finished. When it does, it moves to `audit.Call`."""

    body = JSONTextField()
    stage = models.TextField(choices=CallStage)
    # The earliest start of a queued call, or the lease expiry of a call that is being sent.
    due_at = models.DateTimeField()
    queued_at = models.DateTimeField()
    # The fencing token of the only claim that may finish a call that is being sent.
    fence = models.UUIDField(null=True)

    class Meta:
        indexes = [models.Index(fields=["stage", "source", "id"], name="open_calls_by_stage")]
        constraints = [
            models.CheckConstraint(
                name="sending_has_a_fence", condition=models.Q(stage="sending") ^ models.Q(fence__isnull=True)
            )
        ]

    def __str__(self) -> str:
        return str(self.id)


class CallEntry(AbstractCall):
    """A database view of the union of finished and open calls."""

    body = JSONTextField(null=True)
    stage = models.TextField(choices=CallStage)

    hides_payload = False

    class Meta:
        managed = False
        ordering = ["-id"]
        verbose_name = _("call")
        verbose_name_plural = _("calls")

    def __str__(self) -> str:
        return self.tool

    @cached_property
    def payload(self) -> Payload:
        return mask_stored_payload(msgspec.convert(self.body or {}, Payload))

    @cached_property
    def settlement(self) -> str | None:
        """The settlement of an unknown outcome. For a list of entries, call `prefetch_settlements` first."""
        return fetch_settlements([self]).get(self.pk)

    @property
    def settlement_label(self) -> str:
        return str(SETTLEMENT_LABELS[self.settlement]) if self.settlement else ""

    @classmethod
    def prefetch_settlements(cls, entries: Collection[Self]) -> None:
        settlements = fetch_settlements(entries)
        for entry in entries:
            entry.settlement = settlements.get(entry.pk)

    @classmethod
    def filter_permitted(cls, permissions: Permissions) -> models.QuerySet[Self]:
        return cls.objects.filter(permissions.build_filter("view"))

    def redact_for_permissions(self, permissions: Permissions) -> Self:
        """Unless `permissions` include see_payloads, reduce the payload to `tried_by`, decisions and attempts."""
        if not permissions.has_permission("see_payloads", source=self.source, tool=self.tool):
            full_payload = self.payload
            decisions = [decision.redact_detail() for decision in full_payload.decisions]
            self.payload = Payload(tried_by=full_payload.tried_by, decisions=decisions, attempts=full_payload.attempts)
            self.hides_payload = True
        return self

    def list_events(self) -> list[CallEvent]:
        events = fetch_call_events(self.pk)
        for event in events if self.hides_payload else ():
            event.comment = ""
        return events


class IdempotencyKey(models.Model):
    key = models.TextField(primary_key=True)
    call_id = models.UUIDField(db_index=True)
    meaning = models.TextField()
    # Null while the call is pending, or its outcome unknown.
    expires_at = models.DateTimeField(null=True)
    # The call failed with a retryable error. Only an identical request may reuse the key.
    released = models.BooleanField(db_default=False)
    # The call that held the key before a repeat. The key reverts to it if the repeat has no effect.
    previous_call_id = models.UUIDField(null=True)
    previous_expires_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.key


class Budget(models.Model):
    """What one conversation, or one agent on one day, has spent."""

    key = models.TextField(primary_key=True)
    calls = models.BigIntegerField()
    cost = models.DecimalField(max_digits=24, decimal_places=8)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.key


class RunningTotal(models.Model):
    """The sum of the TotalEntry rows with the same key. Rules are evaluated under a lock on this row."""

    key = models.TextField(primary_key=True)
    amount = models.DecimalField(max_digits=400, decimal_places=20)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.key


class TotalEntry(models.Model):
    key = models.TextField()
    call_id = models.UUIDField(db_index=True)
    amount = models.DecimalField(max_digits=400, decimal_places=20)
    at = models.DateTimeField()

    class Meta:
        indexes = [models.Index(fields=["key", "at"], name="entry_by_total")]

    def __str__(self) -> str:
        return self.key


class WriteTurn(models.Model):
    """The last policy-checked write of one subject to one tool. `key` is a keyed digest of both."""

    key = models.TextField(primary_key=True)
    call_id = models.UUIDField()
    at = models.DateTimeField()

    def __str__(self) -> str:
        return self.key


class ConversationLabel(models.Model):
    """A conversation has read from a tool with this label."""

    pk = models.CompositePrimaryKey("scope", "label")
    scope = models.TextField()
    label = models.TextField()
    at = models.DateTimeField()

    def __str__(self) -> str:
        return self.label


class McpSession(models.Model):
    """A conversation's session with a stateful MCP server."""

    # Keyed digests: `owner` of the source and the conversation, and `key` also of the address and credentials.
    key = models.TextField(primary_key=True)
    owner = models.TextField(db_index=True)
    # The session id, or the worker and process for stdio. Empty after the session was closed.
    encrypted_handle = models.TextField()
    has_unreported_loss = models.BooleanField()
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.key


class UserRequest(models.Model):
    """A user message that the host posted without a call."""

    at = models.DateTimeField(db_default=Now())
    agent_id = models.BigIntegerField()
    subject = models.TextField()
    subject_origin = models.TextField(db_default="")
    conversation = models.TextField()
    text = models.TextField()
    # The original of a masked `text`, which grounding reads. It is cleared after a day.
    encrypted_text = models.TextField(db_default="")

    class Meta:
        indexes = [
            models.Index(fields=["conversation", "id"], name="request_by_conversation"),
            models.Index(fields=["at"], name="requests_with_originals", condition=~models.Q(encrypted_text="")),
        ]

    def __str__(self) -> str:
        return self.text


class Settlement(models.TextChoices):
    OPEN = "open", _("Not settled")
    HAPPENED = "happened", _("It happened")
    DID_NOT_HAPPEN = "did_not_happen", _("It did not happen")
    RUN_AGAIN = "run_again", _("Run again")


class UnknownOutcome(models.Model):
    """A write that may or may not have happened. It shares the call's id."""

    id = models.UUIDField(primary_key=True)
    at = models.DateTimeField()
    agent = models.TextField()
    subject = models.TextField(blank=True)
    tool = models.TextField()
    # Until this time, the upstream may still be processing the request.
    settle_after = models.DateTimeField()
    state = models.TextField(choices=Settlement, default=Settlement.OPEN)
    next_call_id = models.UUIDField(null=True, db_index=True)

    class Meta:
        ordering = ["id"]
        verbose_name = _("unknown outcome")
        verbose_name_plural = _("unknown outcomes")
        indexes = [models.Index(fields=["id"], name="unsettled_outcomes", condition=models.Q(state="open"))]

    def __str__(self) -> str:
        return self.tool

    def get_absolute_url(self) -> str:
        return reverse("unknown_outcome_detail", args=[self.pk])


class KillSwitch(models.Model):
    """Stored separately from definitions, so that applying a file or a rollback never removes a kill switch."""

    class Scope(models.TextChoices):
        WRITES = "writes", _("All writes")
        SOURCE = "source", _("Source")
        TOOL = "tool", _("Tool")
        AGENT = "agent", _("Agent")
        THROTTLE = "throttle", _("Full speed for")

    scope = models.TextField(choices=Scope)
    name = models.TextField(blank=True)
    reason = models.TextField(blank=True)
    at = models.DateTimeField(auto_now_add=True)
    by = models.TextField()

    class Meta:
        ordering = ["-id"]
        verbose_name = _("kill switch")
        verbose_name_plural = _("kill switches")
        constraints = [models.UniqueConstraint(fields=["scope", "name"], name="one_switch_per_target")]

    def __str__(self) -> str:
        return f"{self.get_scope_display()} {self.name}".strip()


class Feedback(models.Model):
    """A rating of a call or of an entire conversation, by a host application or a console user."""

    at = models.DateTimeField(db_default=Now())
    agent = models.TextField()
    subject = models.TextField()
    conversation = models.TextField()
    call_id = models.UUIDField(null=True, db_index=True)
    tool = models.TextField(default="")
    version = models.IntegerField(null=True)
    is_good = models.BooleanField()
    comment = models.TextField()
    # The user who flagged the call in the console.
    by = models.TextField(default="")
    txid = TransactionIdField(db_index=True)

    class Meta:
        indexes = [models.Index(fields=["tool", "at"], name="feedback_by_tool")]

    def __str__(self) -> str:
        return self.comment
