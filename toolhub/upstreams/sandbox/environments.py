"""Installs each list of requirements into its own directory, once per machine."""

import fcntl
import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

from django.conf import settings
from django.utils.translation import gettext as _

from toolhub.upstreams.outcomes import NoResponseError

_INSTALL_TIMEOUT_S = 900


def get_environment_directory(requirements: tuple[str, ...]) -> Path:
    digest = hashlib.sha256(repr((sys.version_info[:2], sorted(requirements))).encode()).hexdigest()[:24]
    return Path(settings.TOOLHUB_DATA_DIR, "environments", digest).resolve()


def install_requirements(requirements: tuple[str, ...]) -> None:
    directory = get_environment_directory(requirements)
    directory.parent.mkdir(parents=True, exist_ok=True)
    with directory.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if directory.exists():
            return
        staging_directory = directory.with_suffix(".partial")
        shutil.rmtree(staging_directory, ignore_errors=True)
        # Wheels only, so that none of a library's code runs outside the sandbox.
        command = [
            sys.executable,
            "-P",
            "-m",
            "pip",
            "install",
            "--only-binary=:all:",
            "--target",
            str(staging_directory),
            *requirements,
        ]
        completed_process = subprocess.run(
            command, capture_output=True, text=True, timeout=_INSTALL_TIMEOUT_S, umask=0o022, check=False
        )
        if completed_process.returncode:
            message = _("This tool's libraries could not be installed. An administrator can see why.")
            raise NoResponseError(
                message,
                sent=False,
                transient=False,
                detail=completed_process.stderr.strip().rpartition("ERROR: ")[2][:300],
            )
        staging_directory.rename(directory)
