"""`toolhub key create` and `toolhub sign-in-link`."""

from argparse import Namespace

from django.conf import settings

from toolhub.access import keys
from toolhub.access.models import Agent, User
from toolhub.access.users import issue_sign_in_link, remove_second_factor
from toolhub.commands.actor import get_shell_actor
from toolhub.common.permissions import ALL_PERMISSIONS


def create_key(arguments: Namespace) -> None:
    holder = (
        Agent.get_by_name(arguments.agent, ALL_PERMISSIONS)
        if arguments.user is None
        else User.get_by_name(arguments.user, ALL_PERMISSIONS)
    )
    options = keys.KeyOptions.parse({name: getattr(arguments, name) for name in keys.KeyOptions.__struct_fields__})
    _key, token = keys.create_key(actor=get_shell_actor(), holder=holder, options=options)
    print(token)


def print_sign_in_link(arguments: Namespace) -> None:
    if arguments.remove_second_factor:
        remove_second_factor(actor=get_shell_actor(), user=User.get_by_name(arguments.user, ALL_PERMISSIONS))
    print(
        settings.TOOLHUB_URL
        + issue_sign_in_link(actor=get_shell_actor(), user=User.get_by_name(arguments.user, ALL_PERMISSIONS))
    )
