from typing import TYPE_CHECKING

import msgspec
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models.functions import Now
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from approvals.specs import DEFAULT_REMINDER_S, PolicySpec, Stage
from audit.records import Decision
from audit.subjects import describe_origin
from toolhub.common.models import ConfigurationModel, JSONTextField

if TYPE_CHECKING:
    from approvals.call_outcomes import CallOutcome


class Policy(ConfigurationModel):
    kind = "approval_policy"

    class Meta:
        verbose_name = _("approval policy")
        verbose_name_plural = _("approval policies")
        ordering = ["name"]

    @property
    def spec(self) -> PolicySpec:
        return PolicySpec.load(self.definition)


class ApprovalState(models.TextChoices):
    PENDING = "pending", _("Waiting")
    APPROVED = "approved", _("Approved")
    REJECTED = "rejected", _("Rejected")
    EXPIRED = "expired", _("Expired")
    CANCELLED = "cancelled", _("Cancelled")


_REPEAT_WARNINGS = {
    "unknown": _("This write may already have happened. If it did, approving makes it happen twice."),
    "happened": _("This write has already happened. Approving makes it happen again."),
    "partial": _("A part of this write has already happened. Approving makes that part happen again."),
}


class ApprovalRequest(models.Model):
    """The approval request of one held call.

    It shares the call's id, so it cannot release another call. Each vote is an `audit.CallEvent`.
    """

    id = models.UUIDField(primary_key=True)
    at = models.DateTimeField()
    expires_at = models.DateTimeField()
    agent = models.TextField()
    subject = models.TextField(blank=True)
    subject_origin = models.TextField(default="", db_default="")
    tool = models.TextField()
    source = models.TextField(default="")
    conversation = models.TextField(default="")
    version = models.IntegerField()
    summary = models.TextField()
    summary_parts = JSONTextField(default=list)
    impacts = JSONTextField(default=list)
    totals = JSONTextField(default=dict)
    # The names of the arguments that a default or a grant supplied.
    filled_in = ArrayField(models.TextField(), default=list)
    arguments = JSONTextField()
    request = models.TextField(blank=True)
    reasons = JSONTextField()
    stage_list = JSONTextField()
    groups = ArrayField(models.TextField())
    # Users with a conflict of interest: the agent's owner, the subject, and the user who made the call from the
    # console.
    barred = ArrayField(models.TextField())
    # `GROUP:USER_ID` for everyone who could decide a stage when the call was held. See `approvals.eligibility`.
    eligible = ArrayField(models.TextField(), default=list)
    # The `tool`, `source` and `address` of the call, and of its fallback or its workflow's steps.
    destinations = JSONTextField(default=list)
    # If the call repeats a write that took effect, or may have: that call's `id` and its `effect`.
    earlier_write = JSONTextField(null=True)

    state = models.TextField(choices=ApprovalState, default=ApprovalState.PENDING)
    stage_index = models.IntegerField(default=0)
    waiting_for = models.TextField()
    # The escalation group, which may also vote at this stage.
    escalated_to = models.TextField(default="")
    stage_since = models.DateTimeField(db_default=Now())
    remind_every_s = models.IntegerField(default=DEFAULT_REMINDER_S)
    # The times of the last and the next notification to this stage's approvers.
    notified_at = models.DateTimeField(null=True)
    notify_at = models.DateTimeField(db_default=Now())
    voters = ArrayField(models.TextField(), default=list)
    decided_at = models.DateTimeField(null=True)
    comment = models.TextField(blank=True)
    # Stored here because the vote's event is immutable, so the comment could not be erased from it.
    users_comment = models.TextField(blank=True, db_default="")
    # The MAC, set when the request closes. See `approvals.proof`.
    stamp = models.BinaryField(db_default=b"")

    # Set by `attach_call_outcomes`.
    call_outcome: CallOutcome | None = None
    # Set by `load_held_content`.
    has_transient_content = False

    class Meta:
        verbose_name = _("approval")
        verbose_name_plural = _("approvals")
        indexes = [models.Index(fields=["expires_at"], name="pending_approvals", condition=models.Q(state="pending"))]

    def __str__(self) -> str:
        return self.summary

    def get_absolute_url(self) -> str:
        return reverse("approval_detail", args=[self.pk])

    @property
    def decisions(self) -> list[Decision]:
        """A decoded copy of `reasons`. The MAC covers the stored value, which must stay as it is."""
        return msgspec.convert(self.reasons, list[Decision])

    @property
    def subject_origin_label(self) -> str:
        return describe_origin(self.subject_origin)

    @property
    def is_erased(self) -> bool:
        return self.summary == self.tool and not self.reasons

    @property
    def lacks_content(self) -> bool:
        """True if the request was erased, or if its tool has `store_payloads: none`."""
        return self.summary == self.tool and not (self.summary_parts or self.arguments)

    @property
    def repeat_warning(self) -> str:
        return str(_REPEAT_WARNINGS[self.earlier_write["effect"]]) if self.earlier_write else ""

    @property
    def approver_groups(self) -> list[str]:
        return [group for group in (self.waiting_for, self.escalated_to) if group]

    @property
    def votes_needed(self) -> int:
        return sum(stage.quorum for stage in self.stages)

    @property
    def stages(self) -> list[Stage]:
        return [Stage.load(stage) for stage in self.stage_list]
