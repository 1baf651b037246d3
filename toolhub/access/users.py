"""Manages users, their groups and their first sign-in."""

from collections.abc import Collection

from allauth.mfa.models import Authenticator
from django.contrib.auth.models import Group
from django.contrib.auth.tokens import default_token_generator
from django.db import transaction
from django.urls import reverse
from django.utils.http import urlsafe_base64_encode
from django.utils.translation import gettext as _

from audit import changes
from toolhub.access.models import ADMINS, BUILT_IN_GROUPS, User
from toolhub.access.specs import UserSpec
from toolhub.common.actors import Actor
from toolhub.common.errors import Conflict, Forbidden, find_typos, raise_if_any
from toolhub.common.models import ConfigurationModel


def save_user(*, actor: Actor, spec: UserSpec, revision: int | None) -> bool:
    with changes.begin_configuration_change():
        user = changes.load_for_edit(User, spec.name, revision)
        raise_if_any(
            problem
            for index, name in enumerate(spec.groups)
            for problem in find_typos(name, BUILT_IN_GROUPS, ("groups", index))
        )
        if actor.is_user(spec.name) and _is_privilege_escalation(user.spec, spec):
            raise Forbidden(_("You cannot join a group, or change your own subjects or email. Another admin must."))
        if user.pk is None:
            user.set_unusable_password()
        elif not (spec.active and ADMINS in spec.groups):
            _check_not_last_admin(user)
        user.is_active = spec.active
        changed = changes.save_spec(actor=actor, target=user, spec=spec)
        user.groups.set(Group.objects.get_or_create(name=name)[0] for name in spec.groups)
        return changed


def delete_user(*, actor: Actor, target: ConfigurationModel, along_with: Collection[ConfigurationModel] = ()) -> None:
    with changes.begin_configuration_change():
        _check_not_last_admin(target)
        changes.delete_object(actor=actor, target=target, along_with=along_with)


def set_password(*, actor: Actor, user: User, password: str) -> None:
    with changes.begin_configuration_change():
        user.set_password(password)
        user.save(update_fields=["password"])
        changes.record_change(actor=actor, action="password set", kind=user.kind, name=user.name)


def issue_sign_in_link(*, actor: Actor, user: User) -> str:
    """Return the URL path at which `user` sets a password. It becomes invalid once they sign in."""
    if actor.via in ("console", "api") and user.last_login and not actor.is_user(user.name):
        message = _("A link would let you act as {name}. On the server, run: toolhub sign-in-link {name}")
        raise Forbidden(message.format(name=user.name))
    changes.record_change(actor=actor, action="sign-in link issued", kind=user.kind, name=user.name)
    token = default_token_generator.make_token(user)
    return reverse("welcome", args=[urlsafe_base64_encode(str(user.pk).encode()), token])


@transaction.atomic
def remove_second_factor(*, actor: Actor, user: User) -> None:
    if Authenticator.objects.filter(user=user).delete()[0]:
        changes.record_change(actor=actor, action="second factor removed", kind=user.kind, name=user.name)


def list_group_members(group: str) -> list[str]:
    return list(User.objects.filter(groups__name=group, is_active=True).values_list("name", flat=True))


def _is_privilege_escalation(old: UserSpec, new: UserSpec) -> bool:
    """Email and subjects count as privileges, because they determine which calls belong to the user."""
    return bool(set(new.groups) - set(old.groups)) or new.subjects != old.subjects or old.email not in (None, new.email)


def _check_not_last_admin(user: ConfigurationModel) -> None:
    if list_group_members(ADMINS) == [user.name]:
        raise Conflict(_("{name} is the only admin. Make someone else an admin first.").format(name=user.name))
