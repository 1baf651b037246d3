"""Blocking reads of one secret from a file or from Vault's KV engine."""

import os
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

import requests
from django.utils.translation import gettext as _

from toolhub.common.templating import as_text
from toolhub.upstreams.outcomes import NoResponseError
from toolhub.upstreams.secrets.references import parse_vault_reference

_MAX_FILE_BYTES = 64 * 1024
_VAULT_TIMEOUT_S = 3


class SecretUnavailable(NoResponseError):
    """A reference has no usable value. `detail` names the reference, and only admins see it."""

    def __init__(self, reason: str, *, reference: str = "", transient: bool = False) -> None:
        message = _("A secret could not be read, so nothing was sent. {reason}").format(reason=reason)
        super().__init__(message, sent=False, transient=transient, detail=reference and f"({reference})")
        self.reason = reason


def read_secret(reference: str) -> str:
    """Return the value without surrounding whitespace. It is never empty."""
    try:
        location = parse_vault_reference(reference)
        value = _read_vault_key(*location) if location else _read_file(reference.removeprefix("file:"))
        if not (value := value.strip()):
            raise SecretUnavailable(_("Its value is empty."))
    except SecretUnavailable as error:
        raise SecretUnavailable(error.reason, reference=reference, transient=error.transient) from None
    return value


def _read_file(path: str) -> str:
    try:
        # Opening a FIFO or a device could block indefinitely.
        if not Path(path).is_file():
            raise SecretUnavailable(_("The file does not exist, or is not an accessible regular file."))
        with Path(path).open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise SecretUnavailable(_("The file is larger than {limit} KiB.").format(limit=_MAX_FILE_BYTES >> 10))
        return content.decode("utf-8-sig")
    except OSError as error:
        raise SecretUnavailable(_("The file cannot be read: {error}.").format(error=error.strerror)) from None
    except UnicodeDecodeError:
        raise SecretUnavailable(_("The file is not UTF-8 text.")) from None


def _read_vault_key(path: str, key: str) -> str:
    with requests.Session() as session:
        session.headers.update(_build_vault_headers())
        # As `vault kv get` does. Any token with a capability on the mount may use this endpoint.
        mount = _fetch_vault_data(session, f"sys/internal/ui/mounts/{path}")
        if mount.get("type", "kv") not in ("kv", "generic"):
            raise SecretUnavailable(_("The path is not in a KV secrets engine of Vault."))
        if (mount.get("options") or {}).get("version") == "2":
            values = _fetch_vault_data(session, build_data_path(path, mount.get("path", ""))).get("data")
        else:
            values = _fetch_vault_data(session, path)
    if not values:
        raise SecretUnavailable(_("Vault has no secret at this path."))
    if values.get(key) is None:
        raise SecretUnavailable(_("The secret in Vault does not have this key."))
    return as_text(values[key])


def build_data_path(path: str, mount_path: str) -> str:
    """Insert `data` after the mount, for KV version 2. `mount_path` may start with a namespace that `path` omits."""
    while not path.startswith(mount_path):
        mount_path = mount_path.partition("/")[2]
    return f"{mount_path}data/{path.removeprefix(mount_path)}"


def _build_vault_headers() -> dict[str, str]:
    if not os.environ.get("VAULT_ADDR"):
        raise SecretUnavailable(_("VAULT_ADDR is not set."))
    token = os.environ.get("VAULT_TOKEN", "")
    if token_file := os.environ.get("TOOLHUB_VAULT_TOKEN_FILE"):
        try:
            token = _read_file(token_file)
        except SecretUnavailable as error:
            raise SecretUnavailable(f"TOOLHUB_VAULT_TOKEN_FILE: {error.reason}") from None
    # Without a token, Vault Proxy can add its own.
    headers = {"X-Vault-Token": token.strip(), "X-Vault-Namespace": os.environ.get("VAULT_NAMESPACE", "")}
    return {"X-Vault-Request": "true"} | {name: value for name, value in headers.items() if value}


def _fetch_vault_data(session: requests.Session, path: str) -> dict[str, Any]:
    """Return the response's `data`, which is empty for a 404. The operator sets the address, so it is not guarded."""
    url = f"{os.environ['VAULT_ADDR'].rstrip('/')}/v1/{quote(path)}"
    try:
        response = session.get(url, timeout=_VAULT_TIMEOUT_S, verify=os.environ.get("VAULT_CACERT") or True)
    except requests.exceptions.SSLError:
        raise SecretUnavailable(_("The TLS connection to Vault failed. Check VAULT_CACERT.")) from None
    except requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError:
        raise SecretUnavailable(_("Vault could not be reached."), transient=True) from None
    except OSError, ValueError:
        raise SecretUnavailable(_("VAULT_ADDR, VAULT_CACERT or the Vault token is invalid.")) from None
    status = response.status_code
    if status == HTTPStatus.NOT_FOUND:
        return {}
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        raise SecretUnavailable(_("Vault denied access. Check the token, its policy and the mount's name."))
    try:
        return dict(response.json()["data"])
    except ValueError, KeyError, TypeError:
        message = _("Vault returned status {status} and no data.").format(status=status)
        raise SecretUnavailable(message, transient=status >= 500 or status == HTTPStatus.TOO_MANY_REQUESTS) from None
