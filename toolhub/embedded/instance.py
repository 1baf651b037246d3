"""The instance's data directory, secret keys, lock file and server socket paths."""

import fcntl
import hmac
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from toolhub.common.errors import ToolhubError
from toolhub.common.files import write_private_file

MIN_KEY_LENGTH = 32
KEY_FILE = "secret.key"


class LocalInstance:
    def __init__(self) -> None:
        _validate_environment()
        self.data_directory = _get_data_directory()
        self.embeds_database = not os.environ.get("DATABASE_URL")
        self.embeds_broker = not os.environ.get("REDIS_URL")

    @cached_property
    def secret_keys(self) -> list[str]:
        """The secret keys, with the current key first."""
        keys = (os.environ.get("TOOLHUB_SECRET_KEY") or self._get_or_create_secret(KEY_FILE)).split()
        if min(map(len, keys), default=0) < MIN_KEY_LENGTH:
            raise ToolhubError(
                f"TOOLHUB_SECRET_KEY must be at least {MIN_KEY_LENGTH} random characters, with no space."
            )
        return keys

    @cached_property
    def database_password(self) -> str:
        return self._get_or_create_secret("database.password")

    @cached_property
    def socket_directory(self) -> Path:
        """A directory under /tmp, because the data directory's path may exceed the length limit of a Unix
        socket path.
        """
        name = hmac.digest(self.secret_keys[-1].encode(), bytes(self.data_directory), "sha256")[:8].hex()
        return Path("/tmp") / f"toolhub-{name}"

    @property
    def url(self) -> str:
        url_path = self.data_directory / "url"
        return os.environ.get("TOOLHUB_URL") or (url_path.read_text() if url_path.exists() else "http://127.0.0.1:8000")

    def build_environment(self) -> dict[str, str]:
        """Return the environment variables that point the Django settings at this instance."""
        variables = {
            "TOOLHUB_DATA_DIR": str(self.data_directory),
            "TOOLHUB_SECRET_KEY": " ".join(self.secret_keys),
            "TOOLHUB_URL": self.url,
        }
        if self.embeds_database:
            host = quote(str(self.socket_directory / "postgresql"), safe="")
            variables["DATABASE_URL"] = f"postgresql://toolhub:{self.database_password}@{host}:5432/toolhub"
        if self.embeds_broker:
            variables["REDIS_URL"] = f"unix://{self.socket_directory / 'valkey'}"
        return variables

    @contextmanager
    def acquire_lock(self, purpose: Literal["up", "command"]) -> Iterator[bool]:
        """Lock the data directory. Yield False if `toolhub up` holds the lock; wait for other, short-lived holders."""
        self.create_data_directory()
        with (self.data_directory / "lock").open("a+") as lock_file:
            while True:
                try:
                    fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    lock_file.seek(0)
                    if lock_file.read() == "up":
                        yield False
                        return
                    time.sleep(0.05)
            lock_file.truncate(0)
            lock_file.write(purpose)
            lock_file.flush()
            try:
                yield True
            finally:
                lock_file.truncate(0)

    def create_data_directory(self) -> None:
        self.data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _get_or_create_secret(self, name: str) -> str:
        path = self.data_directory / name
        if not path.exists():
            self.create_data_directory()
            write_private_file(path, secrets.token_hex(32), replace=False)
        return path.read_text().strip()


def _get_data_directory() -> Path:
    if configured_path := os.environ.get("TOOLHUB_DATA_DIR"):
        return Path(configured_path).expanduser().resolve()
    if Path(".toolhub").is_dir():
        return Path(".toolhub").resolve()
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share").resolve() / "toolhub"


def parse_group_mapping() -> list[tuple[str, str]]:
    """Return (provider group, local group) pairs from TOOLHUB_OIDC_GROUPS. A provider group may contain "="."""
    entries = [entry.rpartition("=") for entry in os.environ.get("TOOLHUB_OIDC_GROUPS", "").split(";") if entry.strip()]
    if not all(
        provider_group.strip()
        and re.fullmatch(r"[A-Za-z_][\w-]*", local_group.strip())
        and not re.search(r"=(admins|reviewers|analysts) *,", provider_group)
        for provider_group, _separator, local_group in entries
    ):
        raise ToolhubError("TOOLHUB_OIDC_GROUPS must read like “platform=admins; risk-team=reviewers”.")
    return [(provider_group.strip(), local_group.strip()) for provider_group, _separator, local_group in entries]


def _validate_environment() -> None:
    schemes_by_variable = {
        "DATABASE_URL": ("postgresql://", "postgres://"),
        "REDIS_URL": ("redis://", "rediss://", "unix://"),
        "TOOLHUB_URL": ("http://", "https://"),
        "TOOLHUB_OIDC_ISSUER": ("https://", "http://127.0.0.1", "http://localhost"),
    }
    for name, schemes in schemes_by_variable.items():
        if (value := os.environ.get(name)) and not value.startswith(schemes):
            raise ToolhubError(f"{name} must start with {' or '.join(schemes)}.")
    if os.environ.get("TOOLHUB_OIDC_ISSUER") and not os.environ.get("TOOLHUB_OIDC_CLIENT_ID"):
        raise ToolhubError("TOOLHUB_OIDC_ISSUER needs TOOLHUB_OIDC_CLIENT_ID too.")
    parse_group_mapping()
    if os.environ.get("TOOLHUB_LOG_LEVEL", "info").lower() not in ("debug", "info", "warning", "error"):
        raise ToolhubError("TOOLHUB_LOG_LEVEL must be debug, info, warning or error.")
    if os.environ.get("TOOLHUB_RUN_ON", "auto") not in ("auto", "worker"):
        raise ToolhubError("TOOLHUB_RUN_ON must be auto or worker.")
