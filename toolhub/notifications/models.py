from functools import cached_property

from django.contrib.postgres.functions import RandomUUID
from django.db import models
from django.db.models.functions import Now
from django.utils.translation import gettext_lazy as _
from yarl import URL

from toolhub.common.encryption import decrypt_value
from toolhub.common.models import ConfigurationModel, JSONTextField
from toolhub.common.templating import EXTERNAL_REFERENCE
from toolhub.notifications.specs import ChannelSpec

TOPIC_NAMES = {
    "approvals": _("Calls that wait for approval"),
    "alerts": _("Alerts"),
    "checkpoints": _("The audit log's checkpoints, each hour"),
    "calls": _("An agent's finished calls"),
}


class Channel(ConfigurationModel):
    """A chat bot's webhook URL is a credential, so the definition stores only a reference to it."""

    kind = "channel"

    encrypted_secrets = models.TextField()

    class Meta:
        verbose_name = _("channel")
        verbose_name_plural = _("channels")
        ordering = ["name"]

    @property
    def spec(self) -> ChannelSpec:
        return ChannelSpec.load(self.definition)

    @cached_property
    def secrets(self) -> dict[str, str]:
        """The values of `url` and `secret`."""
        return decrypt_value(self.encrypted_secrets) if self.encrypted_secrets else {}

    @property
    def secret_references(self) -> list[str]:
        """The file and Vault references, which `secrets` contains unresolved."""
        spec = self.spec
        return [*EXTERNAL_REFERENCE.findall(spec.url), *EXTERNAL_REFERENCE.findall(spec.secret)]

    @property
    def host(self) -> str:
        return URL(EXTERNAL_REFERENCE.sub("", self.secrets["url"])).host or ""

    @property
    def kind_name(self) -> str:
        return str(self.spec.backend.label)

    @property
    def topic_names(self) -> list[str]:
        return [str(TOPIC_NAMES[topic]) for topic in self.spec.events]

    @cached_property
    def last_delivery(self) -> Delivery | None:
        return Delivery.objects.filter(channel=self.name, tried_at__isnull=False).order_by("-tried_at").first()


class Delivery(models.Model):
    """One notice for one channel. It is stored in the transaction of its event, and sent after the commit."""

    class State(models.TextChoices):
        WAITING = "waiting", _("Waiting")
        SENT = "sent", _("Delivered")
        FAILED = "failed", _("Failed")

    id = models.UUIDField(primary_key=True, db_default=RandomUUID())
    at = models.DateTimeField(db_default=Now())
    channel = models.TextField()
    notice = JSONTextField()
    address = models.TextField(db_default="")
    # The id of the related approval request. Pending deliveries are deleted when that request is closed.
    about = models.TextField(db_default="")
    state = models.TextField(choices=State, db_default=State.WAITING)
    due_at = models.DateTimeField(db_default=Now())
    tries = models.IntegerField(db_default=0)
    tried_at = models.DateTimeField(null=True)
    error = models.TextField(db_default="")

    class Meta:
        verbose_name = _("delivery")
        indexes = [
            models.Index(fields=["due_at"], name="deliveries_due", condition=models.Q(state="waiting")),
            models.Index(fields=["about"], name="deliveries_about", condition=models.Q(state="waiting")),
            models.Index(fields=["channel", "tried_at"], name="deliveries_by_channel"),
        ]

    def __str__(self) -> str:
        return str(self.notice["title"] or self.notice["type"])
