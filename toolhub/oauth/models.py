import uuid

from django.conf import settings
from django.db import models
from django.utils.translation import gettext_lazy as _

from toolhub.access.models import Agent, User


class Consent(models.Model):
    """A user's permission for one client to act as one agent. It covers one family of refresh tokens."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="consents")
    agent = models.ForeignKey(Agent, on_delete=models.CASCADE, related_name="consents")
    client = models.ForeignKey(settings.OAUTH2_PROVIDER_APPLICATION_MODEL, on_delete=models.CASCADE)
    redirect_host = models.TextField()
    code_digest = models.TextField(unique=True)
    # None until the client redeems the authorization code.
    token_family = models.UUIDField(null=True, unique=True)
    created_at = models.DateTimeField(auto_now_add=True)
    # The time of the last token request or of the revocation.
    updated_at = models.DateTimeField(auto_now=True)
    is_revoked = models.BooleanField(default=False, db_index=True)

    class Meta:
        verbose_name = _("client")
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return str(self.client)
