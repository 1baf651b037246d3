"""Upstream credentials that Toolhub obtains at run time. They are not configuration, and are never exported."""

from django.conf import settings
from django.db import models
from django.db.models.functions import Now

from registry.models import Source


class OwnedRow(models.Model):
    """The columns of `CredentialKey`. Deleting the source, the agent or the user deletes the row."""

    source = models.ForeignKey(Source, models.CASCADE, related_name="+")
    # A digest of the settings that determine who receives the tokens. Any other destination ignores the row.
    destination = models.TextField()
    subject_origin = models.TextField(blank=True)
    subject = models.TextField(blank=True, db_index=True)
    # Set only for a stated subject, whose id is meaningful only to that agent's host.
    agent = models.ForeignKey("access.Agent", models.CASCADE, null=True, related_name="+")
    # Set only if the subject is a Toolhub user.
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, null=True, related_name="+")
    encrypted_tokens = models.TextField(blank=True)

    class Meta:
        abstract = True


class Credential(OwnedRow):
    """A subject's tokens for a source, or those of the source's service account."""

    # Changes when the subject reconnects, and not on a refresh. It is part of the key of cached results.
    connection_id = models.UUIDField()
    connected_at = models.DateTimeField(db_default=Now())
    has_subject_token = models.BooleanField(db_default=False)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["id"], condition=models.Q(has_subject_token=True), name="credentials_with_jwt")]
        constraints = [
            models.UniqueConstraint(
                fields=["source", "subject_origin", "subject", "agent"], nulls_distinct=False, name="credential_owner"
            )
        ]

    def __str__(self) -> str:
        return str(self.connection_id)


class PendingConnection(OwnedRow):
    """A connect link, or, if `encrypted_tokens` is set, tokens that await the host's one-time code."""

    # The link's id, or the digest of the one-time code.
    id = models.TextField(primary_key=True)
    # The agent whose call needed the connection. Its host completes the flow.
    requesting_agent = models.ForeignKey("access.Agent", models.CASCADE, related_name="+")
    expires_at = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.id


class ClientRegistration(models.Model):
    """The OAuth client that Toolhub registered with an MCP server's authorization server (RFC 7591)."""

    source = models.OneToOneField(Source, models.CASCADE, primary_key=True, related_name="+")
    # A digest of the registration endpoint and the redirect URI.
    fingerprint = models.TextField()
    encrypted_client = models.TextField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.fingerprint
