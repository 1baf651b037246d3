from django.db import models
from django.utils.translation import gettext_lazy as _

from toolhub.common.models import ConfigurationModel
from toolhub.redaction.specs import RedactionPolicySpec


class RedactionPolicy(ConfigurationModel):
    kind = "redaction_policy"

    class Meta:
        verbose_name = _("redaction policy")
        verbose_name_plural = _("redaction policies")
        ordering = ["name"]

    @property
    def spec(self) -> RedactionPolicySpec:
        return RedactionPolicySpec.load(self.definition)


class Token(models.Model):
    """The value behind a token. `key` is a keyed digest of the token and its conversation."""

    key = models.TextField(primary_key=True)
    policy = models.TextField()
    encrypted_value = models.TextField()
    # The columns by which erasure selects a subject's rows.
    agent = models.TextField()
    subject = models.TextField()
    conversation = models.TextField()
    # When a result last contained the token.
    at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.key


class Original(models.Model):
    """The parts of a finished call's payload that its record masks or omits. The row is short-lived."""

    id = models.UUIDField(primary_key=True)
    call_id = models.UUIDField(db_index=True)
    # The workflow run that still needs the row while it is open.
    parent_id = models.UUIDField(null=True)
    encrypted_fields = models.TextField()
    expires_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return str(self.id)


class Detection(models.Model):
    """An index of how many values of each type were redacted from a finished call."""

    pk = models.CompositePrimaryKey("call_id", "type")
    call_id = models.UUIDField()
    type = models.TextField()
    value_count = models.IntegerField()
    # The columns of the call by which a dashboard filters.
    agent = models.TextField()
    tool = models.TextField()
    source = models.TextField()
    model = models.TextField()

    def __str__(self) -> str:
        return self.type


class Suggestion(models.Model):
    """The types of personal data in a sample of the results of a tool that had no policy."""

    tool = models.TextField(primary_key=True)
    # By detector, the number of sampled results with a match.
    result_counts = models.JSONField()
    sample_size = models.IntegerField()
    at = models.DateTimeField()

    def __str__(self) -> str:
        return self.tool
