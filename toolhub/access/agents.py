"""Validates and saves agents."""

from django.utils.translation import gettext as _

from audit import changes
from registry.sources import validate_url
from toolhub.access.models import Agent, IdentityProvider, Role, User
from toolhub.access.specs import AgentSpec
from toolhub.common.actors import Actor
from toolhub.common.errors import Problem, raise_if_any
from toolhub.common.permissions import Permissions
from toolhub.notifications.models import Channel


def save_agent(*, actor: Actor, spec: AgentSpec, revision: int | None) -> bool:
    with changes.begin_configuration_change():
        agent = changes.load_for_edit(Agent, spec.name, revision)
        problems = User.validate_reference(spec.owner, ("owner",), actor.permissions) if spec.owner else []
        for index, name in enumerate(spec.roles):
            problems += Role.validate_reference(name, ("roles", index), actor.permissions)
        if spec.identity_provider:
            problems += IdentityProvider.validate_reference(
                spec.identity_provider, ("identity_provider",), actor.permissions
            )
        if spec.webhook:
            problems += Channel.validate_reference(spec.webhook, ("webhook",), actor.permissions) or _validate_webhook(
                spec.webhook, actor.permissions
            )
        if spec.connect_return_url:
            problems += validate_url(spec.connect_return_url, ("connect_return_url",))
        raise_if_any(problems)
        return changes.save_spec(actor=actor, target=agent, spec=spec)


def _validate_webhook(name: str, permissions: Permissions) -> list[Problem]:
    if Channel.get_by_name(name, permissions).spec.events == ["calls"]:
        return []
    return [Problem(("webhook",), _("must be a webhook channel whose events are [calls]."))]
