"""Installs PostgreSQL, pgvector and Valkey from conda-forge into a cache directory on first use."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

from toolhub.common.errors import ToolhubError

PACKAGES = ["postgresql 18.*", "pgvector", "valkey-server"]


def ensure_programs_installed() -> Path:
    """Install the packages if necessary, and return the directory that contains the executables."""
    prefix = _get_cache_directory() / "postgresql-18"
    marker_path = prefix / ".installed"
    if marker_path.exists():
        return prefix / "bin"
    umask = os.umask(0o022)
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / "install.lock").open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            if not marker_path.exists():
                print(f"Downloading PostgreSQL and Valkey into {prefix.parent} (once, about 55 MB)…", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                _install_packages(prefix)
                marker_path.touch()
    finally:
        os.umask(umask)
    return prefix / "bin"


def _get_cache_directory() -> Path:
    if configured_path := os.environ.get("TOOLHUB_CACHE_DIR"):
        return Path(configured_path).resolve()
    if os.geteuid() == 0:
        # Under root, PostgreSQL runs as another user, which cannot read root's home directory.
        return Path("/var/cache/toolhub")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "toolhub"


def _install_packages(prefix: Path) -> None:
    # Use a subprocess, so that the long-lived supervisor does not retain the solver's memory or threads.
    process = subprocess.run(
        [sys.executable, "-P", "-m", "toolhub.embedded.download", str(prefix), *PACKAGES],
        capture_output=True,
        text=True,
        check=False,
    )
    if process.returncode:
        reason = (process.stderr.strip().splitlines() or ["no reason given"])[-1]
        raise ToolhubError(
            f"PostgreSQL and Valkey could not be downloaded ({reason}). "
            "Check the network, or set DATABASE_URL and REDIS_URL to use servers of your own."
        )
