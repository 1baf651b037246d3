"""Models for finished calls, their payloads, the argument index and token usage."""

from django.db import models
from django.db.models.functions import Now
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from audit import labels
from audit.models.columns import INSERT_ONLY, TransactionIdField
from audit.models.outcomes import ErrorCode, Status
from audit.subjects import describe_origin
from toolhub.common.models import JSONTextField


class AbstractCall(models.Model):
    """A call's metadata columns. `audit.records.CallMetadata` is the in-memory equivalent."""

    id = models.UUIDField(primary_key=True)
    at = models.DateTimeField(_("time"))
    door = models.TextField()
    agent = models.TextField(_("agent"))
    agent_id = models.BigIntegerField()
    subject = models.TextField(_("subject"))
    conversation = models.TextField(_("conversation"))
    tool = models.TextField(_("tool"))
    version = models.IntegerField(null=True)
    source = models.TextField()
    write = models.BooleanField()
    status = models.TextField(_("status"), choices=Status)
    error_code = models.TextField(_("error"), choices=ErrorCode, blank=True)
    attempts = models.SmallIntegerField()
    upstream_status = models.SmallIntegerField(null=True)
    duration_ms = models.FloatField()
    upstream_ms = models.FloatField()
    cost = models.DecimalField(max_digits=18, decimal_places=8)
    idempotency_key = models.TextField()
    cached = models.BooleanField()
    degraded = models.BooleanField()
    parent_id = models.UUIDField(null=True)
    replay_of = models.UUIDField(null=True)
    model = models.TextField(_("model"), db_default="")
    subject_origin = models.TextField(db_default="")

    class Meta:
        abstract = True

    def get_absolute_url(self) -> str:
        return reverse("call_detail", args=[self.id])

    @property
    def subject_origin_label(self) -> str:
        return describe_origin(self.subject_origin)

    @property
    def entry_point_label(self) -> str:
        return str(labels.ENTRY_POINTS[self.door])


class Call(AbstractCall):
    """A finished call. The table is partitioned by month of the id: see `audit.partitions`."""

    payload_digest = models.BinaryField()
    stamp = models.BinaryField(db_default=b"")
    # Set by erasure. See `audit.redaction`.
    redaction_mac = models.BinaryField(null=True)
    txid = TransactionIdField()

    class Meta:
        indexes = [
            models.Index(fields=["txid"], name="call_by_transaction"),
            models.Index(fields=["agent", "id"], name="call_by_agent"),
            models.Index(fields=["tool", "id"], name="call_by_tool"),
            models.Index(fields=["subject", "id"], name="call_by_subject", condition=~models.Q(subject="")),
            models.Index(
                fields=["conversation", "id"], name="call_by_conversation", condition=~models.Q(conversation="")
            ),
            models.Index(fields=["error_code", "id"], name="call_by_error", condition=~models.Q(error_code="")),
            models.Index(fields=["parent_id"], name="call_by_parent", condition=models.Q(parent_id__isnull=False)),
        ]
        triggers = INSERT_ONLY

    def __str__(self) -> str:
        return str(self.id)


class CallPayload(models.Model):
    """A call's content. It is stored separately and bound to the call by a salted digest, so it can be erased."""

    id = models.UUIDField(primary_key=True)
    salt = models.BinaryField()
    body = JSONTextField()

    class Meta:
        triggers = INSERT_ONLY

    def __str__(self) -> str:
        return str(self.id)


class ArgumentValue(models.Model):
    """An index from argument values to calls. `value` and `name` are keyed digests."""

    pk = models.CompositePrimaryKey("value", "call_id", "name")
    value = models.BigIntegerField()
    call_id = models.UUIDField()
    name = models.BigIntegerField()

    def __str__(self) -> str:
        return str(self.call_id)


class Usage(models.Model):
    """A model's token usage in one turn, as reported by its host."""

    id = models.UUIDField(primary_key=True)
    at = models.DateTimeField(db_default=Now())
    agent = models.TextField()
    subject = models.TextField()
    conversation = models.TextField()
    model = models.TextField()
    input_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    cost = models.DecimalField(max_digits=30, decimal_places=8)
    txid = TransactionIdField(db_index=True)

    class Meta:
        indexes = [models.Index(fields=["conversation", "subject"], name="usage_by_conversation")]

    def __str__(self) -> str:
        return self.model
