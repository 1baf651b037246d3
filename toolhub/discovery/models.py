import pgtrigger
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils.translation import gettext_lazy as _
from pgvector.django import VectorField

from toolhub.common.models import ConfigurationModel, JSONTextField
from toolhub.discovery.specs import RankingSpec


class Ranking(ConfigurationModel):
    """A singleton. As with a tool, `definition` is the newest version, and searches use only `live`."""

    kind = "ranking"

    live = models.OneToOneField("RankingVersion", null=True, on_delete=models.SET_NULL, related_name="+")

    class Meta:
        verbose_name = _("ranking")
        verbose_name_plural = _("ranking settings")

    @property
    def spec(self) -> RankingSpec:
        return RankingSpec.load(self.definition)


class RankingVersion(models.Model):
    ranking = models.ForeignKey(Ranking, on_delete=models.CASCADE, related_name="versions")
    number = models.IntegerField()
    definition = JSONTextField()
    created_at = models.DateTimeField(auto_now_add=True)
    created_by = models.TextField()
    was_live = models.BooleanField(default=False)

    class Meta:
        ordering = ["-number"]
        constraints = [models.UniqueConstraint(fields=["ranking", "number"], name="one_ranking_per_number")]
        triggers = [pgtrigger.ReadOnly(name="immutable", exclude=["was_live"])]

    def __str__(self) -> str:
        return f"v{self.number}"

    @property
    def spec(self) -> RankingSpec:
        return RankingSpec.load(self.definition)


class Embedding(models.Model):
    """The vector of one text. Tool versions with identical text share it."""

    pk = models.CompositePrimaryKey("model", "digest")
    model = models.TextField()
    digest = models.TextField()
    vector = VectorField()

    def __str__(self) -> str:
        return self.digest


class EmbeddingState(models.Model):
    """The singleton row in which the worker reports embedding progress."""

    # The model that searches use. It changes only when the new model has embedded every tool.
    serving = JSONTextField(null=True)
    done_generation = models.BigIntegerField(default=-1)
    activity = models.TextField(blank=True)
    error = models.TextField(blank=True)
    failed_generation = models.BigIntegerField(default=-1)
    failed_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.activity


class Search(models.Model):
    id = models.UUIDField(primary_key=True)
    at = models.DateTimeField()
    agent = models.TextField()
    subject = models.TextField()
    conversation = models.TextField()
    query = models.TextField()
    offered = ArrayField(models.TextField())
    ranking = models.IntegerField()

    class Meta:
        indexes = [models.Index(fields=["agent", "subject", "conversation", "at"], name="search_by_conversation")]

    def __str__(self) -> str:
        return self.query


class Pick(models.Model):
    """A tool that was called after a search."""

    search = models.ForeignKey(Search, on_delete=models.CASCADE, db_index=False)
    tool = models.TextField()
    call_id = models.UUIDField(db_index=True)
    # Null if it was not offered.
    rank = models.IntegerField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["search", "tool"], name="one_pick_per_tool")]
        indexes = [models.Index(fields=["tool", "id"], name="misses", condition=models.Q(rank__isnull=True))]

    def __str__(self) -> str:
        return self.tool


class Recall(models.Model):
    """One day's picks of one tool, and how many of them were among the first 5, 10 and 15."""

    pk = models.CompositePrimaryKey("day", "tool")
    day = models.DateField()
    tool = models.TextField()
    picks = models.BigIntegerField()
    at_5 = models.BigIntegerField()
    at_10 = models.BigIntegerField()
    at_15 = models.BigIntegerField()

    def __str__(self) -> str:
        return self.tool
