"""Records of user actions on calls and on the configuration."""

import os
from datetime import UTC, datetime
from typing import Any, ClassVar

from django.db import models
from django.db.models.functions import Now
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit import labels
from audit.macs import SALT_BYTES, MacInput
from audit.models.columns import INSERT_ONLY, TransactionIdField
from toolhub.common.models import JSONTextField


class AuthenticatedRecord(models.Model):
    """A record written through the ORM. Its MAC proves that Toolhub wrote it and that it is unmodified."""

    authenticated_fields: ClassVar[tuple[str, ...]]

    stamp = models.BinaryField(db_default=b"")
    # See `audit.macs` and `audit.redaction`.
    salt = models.BinaryField(db_default=b"")
    redaction_mac = models.BinaryField(null=True)
    txid = TransactionIdField(db_index=True)

    class Meta:
        abstract = True

    def save(self, **options: Any) -> None:
        self.at, self.salt = timezone.now(), os.urandom(SALT_BYTES)
        fields = (field for field in self._meta.fields if field.name in self.authenticated_fields)
        values = {field.name: field.get_prep_value(getattr(self, field.name)) for field in fields}
        mac_input = self.build_mac_input(self.at, values, self.salt)
        self.stamp = mac_input.compute_mac(mac_input.compute_commitment())
        super().save(**options)

    @classmethod
    def get_erasable_fields(cls, values: dict[str, Any]) -> tuple[str, ...]:
        """Part of the MAC's format: the result for a stored record must never change. `values` has JSON as text."""
        raise NotImplementedError

    @classmethod
    def build_mac_input(cls, at: datetime, values: dict[str, Any], salt: bytes) -> MacInput:
        erasable = cls.get_erasable_fields(values)
        retained = [values[name] for name in cls.authenticated_fields if name not in erasable]
        return MacInput(cls._meta.db_table, at.astimezone(UTC), retained, [values[name] for name in erasable], salt)


class CallEvent(AuthenticatedRecord):
    """A user action on a call, such as an approval."""

    at = models.DateTimeField(db_default=Now())
    call_id = models.UUIDField(db_index=True)
    kind = models.TextField()
    actor = models.TextField()
    via = models.TextField()
    comment = models.TextField(blank=True)
    detail = JSONTextField(default=dict)

    authenticated_fields = ("call_id", "kind", "actor", "via", "comment", "detail")

    class Meta:
        ordering = ["id"]
        triggers = INSERT_ONLY

    def __str__(self) -> str:
        return labels.EVENTS[self.kind].format(who=self.actor, **self.detail)

    @classmethod
    def get_erasable_fields(cls, values: dict[str, Any]) -> tuple[str, ...]:
        is_by_end_user = values["kind"] in ("approved", "rejected") and '"stage":"user"' in values["detail"]
        return ("actor", "comment") if is_by_end_user else ("comment",)


class Change(AuthenticatedRecord):
    """One change to the configuration."""

    at = models.DateTimeField(_("time"), db_default=Now())
    actor = models.TextField(_("who"))
    via = models.TextField(_("through"))
    action = models.TextField(_("action"))
    kind = models.TextField(_("kind"))
    name = models.TextField(_("name"))
    before = JSONTextField(null=True)
    after = JSONTextField(null=True)

    authenticated_fields = ("actor", "via", "action", "kind", "name", "before", "after")

    class Meta:
        verbose_name = _("change")
        verbose_name_plural = _("changes")
        ordering = ["-id"]
        indexes = [models.Index(fields=["kind", "name", "id"], name="change_by_object")]
        triggers = INSERT_ONLY

    def __str__(self) -> str:
        return labels.ACTIONS[self.action].format(who=self.actor, kind=labels.KINDS[self.kind], name=self.name).strip()

    def get_absolute_url(self) -> str:
        return reverse("change_detail", args=[self.pk])

    @classmethod
    def get_erasable_fields(cls, values: dict[str, Any]) -> tuple[str, ...]:
        # A tool's examples, an export's filters and a key's subject.
        is_erasable = values["kind"] in ("tool", "calls") or values["action"].startswith("key ")
        return ("before", "after") if is_erasable else ()

    @property
    def entry_point_label(self) -> str:
        return str(labels.ENTRY_POINTS[self.via])
