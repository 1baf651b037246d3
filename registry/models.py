from typing import Any, Self

import pgtrigger
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models.functions import Now
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from registry.specs import SourceSpec, ToolSpec
from toolhub.common.models import ConfigurationModel, JSONTextField
from toolhub.common.permissions import Permissions, Verb


class Source(ConfigurationModel):
    """Its definition holds only references, such as `${TOKEN}`. Their values are in `encrypted_secrets`."""

    kind = "source"

    encrypted_secrets = models.TextField()

    class Meta:
        verbose_name = _("source")
        verbose_name_plural = _("sources")
        ordering = ["name"]
        permissions = [
            ("publish_source", "Can publish its tools"),
            ("see_payloads_source", "Can see its payloads"),
            ("reveal_source", "Can reveal its redacted values"),
        ]

    @classmethod
    def filter_permitted(cls, permissions: Permissions) -> models.QuerySet[Self]:
        return cls.objects.filter(permissions.build_filter("view", source="name", tool=None))

    @classmethod
    def get_forbidden_pages(cls, permissions: Permissions, target: Any) -> set[str]:
        return {"new", "delete"} | (
            set() if target and permissions.has_permission("edit", source=target.name) else {"edit"}
        )

    @property
    def spec(self) -> SourceSpec:
        return SourceSpec.load(self.definition)


class SourceStatus(models.Model):
    """The runtime status of a source. It is not configuration, so updates are not audited."""

    # No foreign key constraint, so that a health update and a concurrent deletion of the source both succeed.
    source = models.OneToOneField(
        Source, on_delete=models.CASCADE, primary_key=True, related_name="status", db_constraint=False
    )
    last_ok_at = models.DateTimeField(null=True)
    last_error_at = models.DateTimeField(null=True)
    last_error = models.TextField(blank=True)

    synced_at = models.DateTimeField(null=True)
    # The URL from which a sync reads the OpenAPI document or tool list. It may contain a token.
    encrypted_document_url = models.TextField(blank=True)
    # The keys that an admin excluded from an import, which a sync must skip.
    ignored_keys = ArrayField(models.TextField(), default=list)

    def __str__(self) -> str:
        return self.source.name

    @property
    def is_down(self) -> bool:
        return self.last_error_at is not None and (self.last_ok_at is None or self.last_error_at > self.last_ok_at)


class Tool(ConfigurationModel):
    """`definition` is the base of the next edit, and is the draft if one exists. Agents use only `live`."""

    kind = "tool"

    live = models.OneToOneField("ToolVersion", null=True, on_delete=models.SET_NULL, related_name="+")
    latest_number = models.IntegerField(default=0)
    # Versions that a pending call can still run: published, and not rolled back or withdrawn since.
    runnable_versions = ArrayField(models.BigIntegerField(), default=list)
    has_draft = models.BooleanField(default=False)

    # For an imported tool, the last upstream definition. It distinguishes an admin's edits from upstream drift.
    imported = JSONTextField(null=True)
    import_key = models.TextField(blank=True)
    import_origin = models.TextField(blank=True)
    missing_since = models.DateTimeField(null=True)

    # For lists and filters. Copied from `effective_spec`, so a draft does not change them while a version is live.
    source = models.TextField(_("source"))
    description = models.TextField(_("description"))
    category = models.TextField(_("category"), blank=True)
    side_effect = models.TextField(_("side effect"), choices=[("readonly", _("Read")), ("write", _("Write"))])
    risk = models.TextField(_("risk"), choices=[("low", _("Low")), ("medium", _("Medium")), ("high", _("High"))])

    class Meta:
        verbose_name = _("tool")
        verbose_name_plural = _("tools")
        ordering = ["name"]
        permissions = [
            ("publish_tool", "Can publish it"),
            ("see_payloads_tool", "Can see its payloads"),
            ("reveal_tool", "Can reveal its redacted values"),
        ]

    @classmethod
    def filter_permitted(cls, permissions: Permissions) -> models.QuerySet[Self]:
        return cls.objects.filter(permissions.build_filter("view", tool="name"))

    @classmethod
    def get_forbidden_pages(cls, permissions: Permissions, target: Any) -> set[str]:
        page_access = {
            "new": "edit" in permissions.global_verbs or permissions.sources.get("edit"),
            "edit": target and target.is_permitted(permissions, "edit"),
        }
        return {"delete", *(page for page, is_allowed in page_access.items() if not is_allowed)}

    def is_permitted(self, permissions: Permissions, verb: Verb) -> bool:
        return permissions.has_permission(verb, source=self.source, tool=self.name)

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec.load(self.definition)

    @property
    def effective_spec(self) -> ToolSpec:
        """The live version's spec, or the newest one if no version is live."""
        return (self.live or self).spec


class ToolVersion(models.Model):
    tool = models.ForeignKey(Tool, on_delete=models.CASCADE, related_name="versions")
    number = models.IntegerField()
    definition = JSONTextField()
    created_at = models.DateTimeField(auto_now_add=True)
    created_by = models.TextField()
    first_published_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-number"]
        constraints = [models.UniqueConstraint(fields=["tool", "number"], name="one_version_per_number")]
        triggers = [pgtrigger.ReadOnly(name="immutable", exclude=["first_published_at"])]

    def __str__(self) -> str:
        return f"{self.tool.name} v{self.number}"

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec.load(self.definition)


class Import(models.Model):
    """An import that was started in the console or the API, and runs on a worker."""

    class State(models.TextChoices):
        READING = "reading", _("Reading")
        PREVIEW = "preview", _("Waiting for your choice")
        SAVING = "saving", _("Saving")
        DONE = "done", _("Done")
        FAILED = "failed", _("Failed")

    source = models.TextField()
    # The uploaded files and the URLs, any of which may contain a token. Cleared when the import ends.
    encrypted_input = models.TextField()
    with_preview = models.BooleanField()
    state = models.TextField(choices=State, default=State.READING)
    preview = JSONTextField(null=True)
    chosen_keys = ArrayField(models.TextField(), null=True)
    done = models.IntegerField(default=0)
    total = models.IntegerField(default=0)
    report = JSONTextField(null=True)
    error = models.TextField(blank=True)
    tries = models.IntegerField(default=0)
    created_by = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)
    # The expiry time of the worker's lease on the import.
    leased_until = models.DateTimeField(db_default=Now())

    class Meta:
        ordering = ["-id"]
        verbose_name = _("import")

    def __str__(self) -> str:
        return self.source

    def get_absolute_url(self) -> str:
        return reverse("import_detail", args=[self.pk])

    @property
    def is_working(self) -> bool:
        return self.state in (self.State.READING, self.State.SAVING)
