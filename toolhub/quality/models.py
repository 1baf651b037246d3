from functools import cached_property

from django.db import models
from django.db.models.functions import Now
from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from audit.models import Alert
from registry.credential_attributes import get_credential_attributes
from registry.models import ToolVersion
from toolhub.common.models import ConfigurationModel, JSONTextField
from toolhub.quality.secret_filter import mask_item_credentials
from toolhub.quality.specs import ItemSpec, ModelSpec


class Origin(models.TextChoices):
    FEEDBACK = "feedback", _("Bad feedback")
    CONVERSATION = "conversation", _("Bad conversation")
    FLAG = "flag", _("Flagged")
    INVALID = "invalid_arguments", _("Invalid arguments")
    UNGROUNDED = "ungrounded", _("Ungrounded arguments")
    UNKNOWN_TOOL = "unknown_tool", _("Unknown tool")
    REJECTED = "rejected", _("Rejected by a person")
    OUTCOME_UNKNOWN = "outcome_unknown", _("Outcome unknown")
    LOOP = "loop", _("Loop")
    MISS = "search_miss", _("Missed by search")
    SWITCH = "switch", _("Switched to a look-alike")
    ANOMALY = "anomaly", _("Anomaly")


class Case(models.Model):
    """A group of failures with the same origin, tool and detail."""

    class State(models.TextChoices):
        OPEN = "open", pgettext_lazy("a bad case", "Open")
        FIXED = "fixed", _("Fixed")
        DISMISSED = "dismissed", _("Dismissed")

    class Cause(models.TextChoices):
        DESCRIPTION = "description", _("Description")
        SCHEMA = "schema", _("Schema")
        SEARCH = "search", _("Search")
        RULE = "rule", _("Rule")
        UPSTREAM = "upstream", _("Upstream")
        MODEL = "model", _("Model")

    origin = models.TextField(choices=Origin)
    tool = models.TextField()
    # The parameter, the other tool, the agent or the kind of alert.
    detail = models.TextField()
    count = models.BigIntegerField(default=0)
    harm = models.FloatField(default=0)
    first_at = models.DateTimeField()
    last_at = models.DateTimeField()
    state = models.TextField(choices=State, default=State.OPEN)
    assignee = models.TextField(blank=True)
    cause = models.TextField(choices=Cause, blank=True)
    answer = JSONTextField(null=True)
    # The occurrence that `answer` refers to. Erasing its subject also erases `answer`.
    answered = models.ForeignKey("Occurrence", null=True, on_delete=models.SET_NULL, related_name="+")
    fixed_at = models.DateTimeField(null=True)
    fixed_by = models.ForeignKey(ToolVersion, null=True, on_delete=models.SET_NULL, related_name="+")
    reopened = models.IntegerField(default=0)

    class Meta:
        verbose_name = _("bad case")
        ordering = ["-harm", "-id"]
        constraints = [models.UniqueConstraint(fields=["origin", "tool", "detail"], name="one_case_of_a_kind")]

    def __str__(self) -> str:
        separator = " → " if self.origin == Origin.SWITCH else " · "
        parts = [self.tool, self.detail]
        if self.origin == Origin.ANOMALY and self.detail:
            *agent, kind = self.detail.split()
            parts[1:] = [*agent, str(Alert.Kind(kind).label)]
        return f"{self.get_origin_display()}: {separator.join(filter(None, parts)) or _('others')}"

    def get_absolute_url(self) -> str:
        return reverse("case_detail", args=[self.pk])


class Occurrence(models.Model):
    """One instance of a bad case. Only the most recent ones are retained."""

    case = models.ForeignKey(Case, on_delete=models.CASCADE, related_name="occurrences")
    at = models.DateTimeField()
    agent = models.TextField(default="")
    subject = models.TextField(default="")
    conversation = models.TextField(default="")
    call_id = models.UUIDField(null=True)
    alert_id = models.BigIntegerField(null=True)
    # The feedback comment or the search query.
    words = models.TextField(default="")

    class Meta:
        ordering = ["-at", "-id"]

    def __str__(self) -> str:
        return self.words


class ExampleOrigin(models.Model):
    """The subject and conversation that a tool's example was copied from, so that erasure can remove it."""

    text = models.TextField()
    agent = models.TextField()
    subject = models.TextField()
    conversation = models.TextField()

    def __str__(self) -> str:
        return self.text


class RegressionSet(models.Model):
    name = models.TextField(unique=True)
    pass_percent = models.FloatField(default=100)
    changed_at = models.DateTimeField(auto_now=True)

    class Meta:
        verbose_name = _("regression set")
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("set_detail", args=[self.name])


class Item(models.Model):
    set = models.ForeignKey(RegressionSet, on_delete=models.CASCADE, related_name="items")
    digest = models.TextField()
    definition = JSONTextField()
    subject = models.TextField(db_index=True)
    # Set if it was copied from traffic, for erasure and retention.
    agent = models.TextField(db_default="")
    conversation = models.TextField(db_default="")
    recorded_at = models.DateTimeField(null=True)
    case = models.ForeignKey(Case, null=True, on_delete=models.SET_NULL, related_name="items")

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["set", "digest"], name="one_item_of_a_kind")]

    def __str__(self) -> str:
        return self.request

    @cached_property
    def spec(self) -> ItemSpec:
        if not self.definition.get("attributes"):
            return ItemSpec.load(self.definition)
        # An attribute may have become a credential after the item was saved.
        return ItemSpec.load(mask_item_credentials(self.definition, get_credential_attributes()))

    @property
    def request(self) -> str:
        return self.spec.request


class LanguageModel(ConfigurationModel):
    """A language model that evaluations and shadows can use."""

    kind = "model"

    class Meta:
        verbose_name = _("model")
        verbose_name_plural = _("models")
        ordering = ["name"]

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec.load(self.definition)


class Run(models.Model):
    set = models.ForeignKey(RegressionSet, on_delete=models.CASCADE, related_name="runs")
    # Maps tool names to the draft versions that replace the live ones. The key "" is the ranking settings.
    drafts = JSONTextField(default=dict)
    # The tool that is evaluated on its own examples, which are therefore excluded from ranking.
    trial_of = models.TextField(default="")
    model = models.TextField(default="")
    created_at = models.DateTimeField(auto_now_add=True)
    created_by = models.TextField()
    leased_until = models.DateTimeField(db_default=Now())
    done = models.IntegerField(default=0)
    total = models.IntegerField()
    # Null until the run finishes.
    passed = models.BooleanField(null=True)
    verdict = models.TextField(default="")

    class Meta:
        verbose_name = _("evaluation")
        ordering = ["-id"]

    def __str__(self) -> str:
        return _("Run {number}").format(number=self.pk)

    def get_absolute_url(self) -> str:
        return reverse("run_detail", args=[self.pk])

    @property
    def is_running(self) -> bool:
        return self.passed is None


class Result(models.Model):
    run = models.ForeignKey(Run, on_delete=models.CASCADE, related_name="results")
    item = models.ForeignKey(Item, on_delete=models.CASCADE)
    # Null if the item could not be scored or the model's endpoint failed.
    passed = models.BooleanField(null=True)
    why = models.TextField()
    endpoint_failed = models.BooleanField(default=False)
    expected = models.TextField()
    chosen = models.TextField(null=True)  # noqa: DJ001
    # Maps each metric to [hits, total].
    counts = JSONTextField()
    input_tokens = models.IntegerField(default=0)
    output_tokens = models.IntegerField(default=0)
    cost = models.FloatField(default=0)
    ms = models.FloatField(default=0)

    class Meta:
        ordering = ["item_id"]
        constraints = [models.UniqueConstraint(fields=["run", "item"], name="one_result_per_item")]

    def __str__(self) -> str:
        return self.why


class Override(models.Model):
    """An admin's authorization to publish one version without a passing run."""

    version = models.OneToOneField(ToolVersion, on_delete=models.CASCADE, related_name="+")

    def __str__(self) -> str:
        return str(self.version)


class Rollout(models.Model):
    class State(models.TextChoices):
        RUNNING = "running", _("Running")
        RELEASED = "released", _("Released")
        ROLLED_BACK = "rolled_back", _("Rolled back")
        SUPERSEDED = "superseded", _("Superseded")

    # Empty for the ranking settings.
    tool = models.TextField()
    base = models.IntegerField()
    candidate = models.IntegerField()
    # 0 means shadow mode.
    percent = models.IntegerField()
    model = models.TextField(default="")
    state = models.TextField(choices=State, default=State.RUNNING)
    reason = models.TextField(default="")
    started_at = models.DateTimeField(auto_now_add=True)
    started_by = models.TextField()
    ended_at = models.DateTimeField(null=True)
    canary_since = models.DateTimeField(null=True)
    arms = JSONTextField(default=dict)
    # Shadow results: `differences` compares rules or ranking, and `choices` compares the model's tool choices.
    differences = JSONTextField(default=dict)
    choices = JSONTextField(default=dict)

    class Meta:
        verbose_name = _("rollout")
        ordering = ["-id"]
        constraints = [
            models.UniqueConstraint(fields=["tool"], condition=models.Q(state="running"), name="one_rollout_at_a_time")
        ]

    def __str__(self) -> str:
        return f"{self.tool or _('Ranking')} v{self.base} → v{self.candidate}"

    def get_absolute_url(self) -> str:
        return reverse("rollout_detail", args=[self.pk])
