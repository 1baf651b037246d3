from django.db import models

from toolhub.common.models import JSONTextField

MINUTE, HOUR, DAY, BLOCK = GRAINS = (60, 3600, 86_400, 8 * 86_400)
ALL, TOOL, AGENT = "all", "tool", "agent"
COUNTS = ("calls", "failures", "mistakes", "refusals", "held", "rejected")


class Rollup(models.Model):
    """Aggregated calls that started in one time bucket, per model: for all calls, one tool or one agent."""

    pk = models.CompositePrimaryKey("level", "grain", "name", "start", "model")
    level = models.TextField()
    grain = models.IntegerField()
    name = models.TextField()
    # A Unix timestamp that is a multiple of `grain`.
    start = models.BigIntegerField()
    model = models.TextField()
    calls = models.BigIntegerField()
    failures = models.BigIntegerField()
    mistakes = models.BigIntegerField()
    refusals = models.BigIntegerField()
    held = models.BigIntegerField()
    rejected = models.BigIntegerField()
    cost = models.DecimalField(max_digits=30, decimal_places=8)
    # The other counts, and the bins of the histograms. See `insights.rollups`.
    detail = models.JSONField()

    class Meta:
        indexes = [
            # A covering index for rankings: the rows are wide, so each would otherwise cost a heap page read.
            models.Index(
                fields=["level", "grain", "start"],
                include=["name", "model", *COUNTS, "cost"],
                name="rollup_sums_by_time",
            )
        ]

    def __str__(self) -> str:
        return f"{self.level} {self.name}"


class Baseline(models.Model):
    """The detector's state for the call volume of one tool or agent."""

    pk = models.CompositePrimaryKey("level", "name")
    level = models.TextField()
    name = models.TextField()
    state = JSONTextField()

    def __str__(self) -> str:
        return self.name
