from django.db import models
from django.db.models.functions import Now
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from toolhub.common.models import JSONTextField


class Alert(models.Model):
    """A condition that needs an operator's attention. Repeated occurrences of one incident share a row."""

    class Kind(models.TextChoices):
        CREDENTIALS = "credentials", _("Credentials refused")
        CIRCUIT = "circuit", _("Circuit opened")
        DRIFT = "drift", _("Tools changed upstream")
        TAMPERING = "tampering", _("Audit trail altered")
        ROLLBACK = "rollback", _("Canary rolled back")
        SPIKE = "spike", _("Unusually many calls")
        DROP = "drop", _("Unusually few calls")
        FAILURES = "failures", _("More failures")
        REFUSALS = "refusals", _("More refusals")
        LATENCY = "latency", _("Slower calls")

    kind = models.TextField(_("kind"), choices=Kind)
    target_kind = models.TextField()
    target = models.TextField()
    call_id = models.UUIDField(null=True)
    # For an anomaly: the observed and expected values, and the agents and tools involved. Otherwise null.
    detail = JSONTextField(null=True)
    muted_until = models.DateTimeField(null=True)
    first_at = models.DateTimeField(_("first seen"), db_default=Now())
    last_at = models.DateTimeField(_("last seen"), db_default=Now())
    acknowledged_at = models.DateTimeField(null=True)
    acknowledged_by = models.TextField(blank=True)

    class Meta:
        verbose_name = _("alert")
        verbose_name_plural = _("alerts")
        ordering = ["-id"]
        constraints = [
            models.UniqueConstraint(
                fields=["kind", "target"],
                condition=models.Q(acknowledged_at__isnull=True, detail__isnull=True),
                name="one_open_alert",
            )
        ]

    def __str__(self) -> str:
        messages = {
            self.Kind.CREDENTIALS: _("{target} refused Toolhub's credentials. Enter new ones on the source."),
            self.Kind.CIRCUIT: _("{target} kept failing, so its circuit breaker opened."),
            self.Kind.DRIFT: _("{target} has changed, added or dropped tools. Nothing is live until you publish it."),
            self.Kind.TAMPERING: _("The audit trail was altered outside Toolhub. Run “toolhub audit verify”."),
            self.Kind.ROLLBACK: _("The canary of {target} was clearly worse, so Toolhub rolled it back."),
            self.Kind.SPIKE: _("{target}: {observed:,.0f} calls in five minutes, where {expected:,.0f} were expected."),
            self.Kind.DROP: _("{target}: {observed:,.0f} calls in five minutes, where {expected:,.0f} were expected."),
            self.Kind.FAILURES: _("{target}: {observed:.0%} of calls failed upstream, against a usual {expected:.0%}."),
            self.Kind.REFUSALS: _("{target}: {observed:.0%} of calls were stopped, against a usual {expected:.0%}."),
            self.Kind.LATENCY: _("{target}: p95 latency was {observed:,.0f} ms, against a usual {expected:,.0f} ms."),
        }
        return messages[self.Kind(self.kind)].format(target=self.target, **self.detail or {})

    def get_absolute_url(self) -> str:
        return reverse("alert_detail", args=[self.pk])

    @property
    def related_kind_labels(self) -> list[str]:
        return [str(self.Kind(kind).label) for kind in (self.detail or {}).get("also", ())]

    @property
    def is_muted(self) -> bool:
        return self.muted_until is not None and self.muted_until > timezone.now()
