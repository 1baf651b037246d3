import getpass
import os

from toolhub.common.actors import Actor, Via
from toolhub.common.permissions import ALL_PERMISSIONS


def get_shell_actor(via: Via = "command") -> Actor:
    try:
        return Actor(getpass.getuser(), via, ALL_PERMISSIONS)
    except KeyError, OSError:
        # Containers often run under a uid that has no passwd entry.
        return Actor(f"uid {os.getuid()}", via, ALL_PERMISSIONS)
