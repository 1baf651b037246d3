from django.db import models
from django.utils.translation import gettext_lazy as _

from toolhub.common.models import ConfigurationModel
from toolhub.policy.specs import BusinessPolicySpec


class BusinessPolicy(ConfigurationModel):
    kind = "policy"

    class Meta:
        verbose_name = _("policy")
        verbose_name_plural = _("policies")
        ordering = ["name"]

    @property
    def spec(self) -> BusinessPolicySpec:
        return BusinessPolicySpec.load(self.definition)


class Violation(models.Model):
    """An index of the finished calls that violated a rule, or for which it could not be evaluated."""

    pk = models.CompositePrimaryKey("policy", "rule", "call_id")
    policy = models.TextField()
    rule = models.TextField()
    call_id = models.UUIDField(db_index=True)
    is_enforced = models.BooleanField()
    # The columns of the call by which a dashboard filters.
    agent = models.TextField()
    tool = models.TextField()
    source = models.TextField()
    model = models.TextField()

    def __str__(self) -> str:
        return f"{self.policy}/{self.rule}"
