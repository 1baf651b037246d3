"""`toolhub rotate-key`. This process has loaded the old key, so a subprocess completes the rotation."""

import os
import secrets
import subprocess
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any, cast

from django.conf import settings
from django.db import connection

from toolhub.common.errors import ToolhubError
from toolhub.common.files import write_private_file
from toolhub.embedded.instance import KEY_FILE
from toolhub.rotation import is_in_use


def get_key_path() -> Path | None:
    """Return the path of the key file, or None if the active key comes from the environment."""
    key_path = Path(settings.TOOLHUB_DATA_DIR, KEY_FILE)
    return key_path if key_path.exists() and key_path.read_text().split() == settings.TOOLHUB_SECRET_KEYS else None


def rotate_secret_key(arguments: Namespace) -> None:
    if (key_path := get_key_path()) is None:
        raise ToolhubError(
            "The key comes from TOOLHUB_SECRET_KEY. Stop every process, put a new key and a space in front of its "
            "value, and run `toolhub migrate`."
        )
    if is_in_use():
        raise ToolhubError("Stop Toolhub first.")
    keys = "\n".join([secrets.token_hex(32), *settings.TOOLHUB_SECRET_KEYS])
    write_private_file(key_path, keys)
    connection.close()
    cast(Any, connection).close_pool()
    command = [sys.executable, "-P", "-m", "toolhub", "migrate"]
    sys.exit(subprocess.call(command, env=os.environ | {"TOOLHUB_SECRET_KEY": keys}))
