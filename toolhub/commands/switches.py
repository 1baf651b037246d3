"""`toolhub suspend` and `toolhub resume`."""

import sys
from argparse import Namespace

from toolhub.commands.actor import get_shell_actor
from toolhub.common.errors import NotFound
from toolhub.execution.services import kill_switches


def suspend_target(arguments: Namespace) -> None:
    spec = kill_switches.SwitchSpec.parse(
        {"scope": arguments.scope, "name": arguments.name, "reason": arguments.reason}
    )
    print(f"Switched off: {kill_switches.activate_kill_switch(actor=get_shell_actor(), spec=spec)}.", file=sys.stderr)


def resume_target(arguments: Namespace) -> None:
    target = f"{arguments.scope} {arguments.name or ''}".strip()
    if not kill_switches.deactivate_kill_switch(
        actor=get_shell_actor(), scope=arguments.scope, name=arguments.name or ""
    ):
        raise NotFound(f"There is no kill switch for {target}.")
    print(f"Switched on: {target}.", file=sys.stderr)
