from datetime import datetime, timedelta

from django.conf import settings
from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.models import PermissionsMixin
from django.db import models
from django.utils import timezone
from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy as _
from guardian.models import GroupObjectPermission

from audit.subjects import PROVIDER_ORIGIN, USER_ORIGIN, format_subject_alias
from registry.models import Source, Tool
from toolhub.access.specs import AgentSpec, IdentityProviderSpec, RoleSpec, TeamSpec, UserSpec
from toolhub.common.models import ConfigurationModel
from toolhub.common.permissions import VERBS, Permissions, Verb

ADMINS, REVIEWERS, ANALYSTS = BUILT_IN_GROUPS = ("admins", "reviewers", "analysts")


class User(AbstractBaseUser, PermissionsMixin, ConfigurationModel):
    kind = "user"

    is_active = models.BooleanField(_("active"), default=True)
    # The time of the last accepted single sign-on. None if the user is not linked to the identity provider.
    provider_confirmed_at = models.DateTimeField(null=True)

    objects = BaseUserManager["User"]()

    USERNAME_FIELD = "name"
    # Every user can open the console. Their groups determine which pages they can access.
    is_staff = True

    class Meta:
        verbose_name = _("user")
        verbose_name_plural = _("users")
        ordering = ["name"]

    @property
    def spec(self) -> UserSpec:
        return UserSpec.load(self.definition)

    @cached_property
    def group_names(self) -> frozenset[str]:
        return frozenset(self.spec.groups if self.is_active else ())

    @property
    def may_configure(self) -> bool:
        return ADMINS in self.group_names

    @property
    def may_audit(self) -> bool:
        return not self.group_names.isdisjoint({ADMINS, ANALYSTS})

    @property
    def may_view(self) -> bool:
        return self.effective_permissions.has_any_permission("view")

    @property
    def may_edit(self) -> bool:
        return self.effective_permissions.has_any_permission("edit") or self.effective_permissions.has_any_permission(
            "publish"
        )

    @property
    def may_reveal(self) -> bool:
        return self.effective_permissions.has_any_permission("reveal")

    def can_open(self, kind: str, name: str) -> bool:
        return self.may_configure or name in self.viewable.get(kind, ())

    @cached_property
    def viewable(self) -> dict[str, set[str]]:
        return {
            model.kind: set(model.filter_permitted(self.effective_permissions).values_list("name", flat=True))
            for model in (Source, Tool)
        }

    @cached_property
    def effective_permissions(self) -> Permissions:
        teams = set(Team.objects.filter(name__in=self.group_names).values_list("name", flat=True))
        global_verbs: set[Verb] = (
            {"view", "edit", "publish"} if self.may_configure else {"view"} if self.may_audit else set()
        )
        # A team named after a built-in group replaces that group's default see_payloads and reveal permissions.
        if (self.group_names & {ADMINS, ANALYSTS}) - teams:
            global_verbs.add("see_payloads")
        if ADMINS in self.group_names - teams:
            global_verbs.add("reveal")
        if not teams:
            return Permissions(self.may_configure, frozenset(global_verbs))
        global_verbs |= {verb for verb in VERBS if self.has_perm(get_permission_name(verb, Source))}
        return Permissions(
            self.may_configure,
            frozenset(global_verbs),
            self._load_names_by_verb(Source),
            self._load_names_by_verb(Tool),
        )

    def _load_names_by_verb(self, model: type[ConfigurationModel]) -> dict[Verb, frozenset[str]]:
        object_permissions = GroupObjectPermission.objects.filter(group__user=self, content_type__model=model.kind)
        pairs = list(object_permissions.values_list("permission__codename", "object_pk"))
        names = dict(model._default_manager.filter(pk__in={pk for _code, pk in pairs}).values_list("pk", "name"))
        return {
            verb: frozenset(
                names[int(pk)]
                for code, pk in pairs
                if f"registry.{code}" == get_permission_name(verb, model) and int(pk) in names
            )
            for verb in VERBS
        }

    @property
    def email(self) -> str:
        return self.spec.email or ""

    @property
    def subjects(self) -> list[str]:
        """The subjects for which this user can confirm a call."""
        return [self.name, *self.spec.subjects]

    def is_subject(self, subject: str, origin: str) -> bool:
        return subject == self.name if origin == USER_ORIGIN else format_subject_alias(subject, origin) in self.subjects

    def build_subject_filter(self) -> models.Q:
        """Return the equivalent of `is_subject` for a model with `subject` and `subject_origin` columns."""
        condition = models.Q(subject_origin="", subject__in=self.subjects)
        condition |= models.Q(subject_origin=USER_ORIGIN, subject=self.name)
        for alias in self.spec.subjects:
            if alias.startswith(PROVIDER_ORIGIN):
                provider, _colon, subject = alias.removeprefix(PROVIDER_ORIGIN).partition(":")
                condition |= models.Q(subject_origin=PROVIDER_ORIGIN + provider, subject=subject)
        return condition

    @property
    def aliases(self) -> list[str]:
        """The identifiers of this user. The user cannot approve a call that is made for one of them."""
        return [alias for name in (*self.subjects, self.email) if name for alias in (name, name.casefold())]

    @cached_property
    def owned_agents(self) -> list[str]:
        return list(Agent.objects.filter(references__contains=[f"user:{self.name}"]).values_list("name", flat=True))

    @property
    def keys_valid_until(self) -> datetime | None:
        """The provider does not report a removal, so a linked user's keys depend on a recent single sign-on."""
        if self.provider_confirmed_at is None or not settings.TOOLHUB_OIDC_NAME:
            return None
        return self.provider_confirmed_at + timedelta(hours=settings.TOOLHUB_OIDC_KEY_HOURS)

    @property
    def are_keys_suspended(self) -> bool:
        return self.keys_valid_until is not None and self.keys_valid_until <= timezone.now()

    @property
    def may_settle(self) -> bool:
        return not self.group_names.isdisjoint({ADMINS, REVIEWERS})


def get_permission_name(verb: Verb, model: type[ConfigurationModel]) -> str:
    return f"registry.{'change' if verb == 'edit' else verb}_{model.kind}"


class Team(ConfigurationModel):
    """Saving a team converts its grants into django-guardian permissions for the group of the same name."""

    kind = "team"

    class Meta:
        verbose_name = _("team")
        verbose_name_plural = _("teams")
        ordering = ["name"]

    @property
    def spec(self) -> TeamSpec:
        return TeamSpec.load(self.definition)


class Role(ConfigurationModel):
    kind = "role"

    class Meta:
        verbose_name = _("role")
        verbose_name_plural = _("roles")
        ordering = ["name"]

    @property
    def spec(self) -> RoleSpec:
        return RoleSpec.load(self.definition)


class IdentityProvider(ConfigurationModel):
    kind = "identity_provider"

    class Meta:
        verbose_name = _("identity provider")
        verbose_name_plural = _("identity providers")
        ordering = ["name"]

    @property
    def spec(self) -> IdentityProviderSpec:
        return IdentityProviderSpec.load(self.definition)


class Agent(ConfigurationModel):
    kind = "agent"

    class Meta:
        verbose_name = _("agent")
        verbose_name_plural = _("agents")
        ordering = ["name"]

    @property
    def spec(self) -> AgentSpec:
        return AgentSpec.load(self.definition)


class Key(models.Model):
    """An API key of an agent or a user. The plaintext is displayed once and never stored."""

    agent = models.ForeignKey(Agent, null=True, on_delete=models.CASCADE, related_name="keys")
    user = models.ForeignKey(User, null=True, on_delete=models.CASCADE, related_name="keys")
    digest = models.TextField(unique=True)
    prefix = models.TextField()
    label = models.TextField(blank=True)
    subject = models.TextField(blank=True)
    may_confirm = models.BooleanField(default=False)
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)
    rotated_at = models.DateTimeField(null=True)
    last_used_at = models.DateTimeField(null=True)
    revision = models.BigIntegerField()

    class Meta:
        ordering = ["-id"]
        constraints = [
            models.CheckConstraint(
                name="key_has_one_holder", condition=models.Q(agent__isnull=True) ^ models.Q(user__isnull=True)
            )
        ]

    def __str__(self) -> str:
        return f"{self.prefix}…"

    @property
    def holder(self) -> Agent | User:
        holder = self.agent or self.user
        assert holder is not None
        return holder

    @property
    def is_usable(self) -> bool:
        return self.revoked_at is None and (self.expires_at is None or self.expires_at > timezone.now())


class FormSubmission(models.Model):
    """A POST of a console form. A second POST with the same digest is not processed."""

    digest = models.TextField(primary_key=True)
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)
    # The response's redirect target, whose query may name a subject. Empty until the request has finished.
    encrypted_location = models.TextField(blank=True)

    def __str__(self) -> str:
        return self.digest
