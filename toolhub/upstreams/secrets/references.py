"""The syntax of `${file:…}` and `${vault:…}`, and who may set them. A reference is the text between the braces."""

import os
import re
from collections.abc import Iterator

from django.utils.translation import gettext as _

from toolhub.common.actors import Actor
from toolhub.common.errors import Path, Problem
from toolhub.common.templating import EXTERNAL_REFERENCE

_FILE_REFERENCE = re.compile(r"file:/[^\x00-\x1f]+")
# No segment is `.` or `..`, and none needs percent-encoding, so that a prefix comparison is sufficient.
_VAULT_SEGMENT = r"(?!\.\.?[/#])[\w.@=+~:-]+"
_VAULT_REFERENCE = re.compile(rf"vault:({_VAULT_SEGMENT}(?:/{_VAULT_SEGMENT})+)#([^\x00-\x1f]+)")


def parse_vault_reference(reference: str) -> tuple[str, str] | None:
    """Return the path and the key, or None if `reference` is not a valid Vault reference."""
    match = _VAULT_REFERENCE.fullmatch(reference)
    return (match[1], match[2]) if match else None


def validate_references(actor: Actor, path: Path, text: str, *, previous_text: str) -> Iterator[Problem]:
    """Yield a problem for each reference in `text` that is malformed, or that `actor` may not set.

    `previous_text` is the stored value of the same field, or "" if the destination has changed.
    """
    for reference in EXTERNAL_REFERENCE.findall(text):
        location = parse_vault_reference(reference)
        if not (location or _FILE_REFERENCE.fullmatch(reference)):
            message = _("must have the form ${file:/absolute/path} or ${vault:mount/path#key}.")
        elif actor.via in ("apply", "command") or reference in EXTERNAL_REFERENCE.findall(previous_text):
            continue
        elif location is None:
            message = _("is a file reference, which only `toolhub apply` can set or send to another destination.")
        elif not _is_vault_path_allowed(location[0]):
            message = _(
                "is not under TOOLHUB_VAULT_ALLOWED_PATHS, so only `toolhub apply` can set it or send it to another "
                "destination."
            )
        elif not actor.permissions.is_admin:
            message = _("is a Vault reference, which only an admin can set or send to another destination.")
        else:
            continue
        yield Problem(path, f"${{{reference}}} {message}")


def _is_vault_path_allowed(path: str) -> bool:
    prefixes = os.environ.get("TOOLHUB_VAULT_ALLOWED_PATHS", "").replace(",", " ").split()
    return any(f"{path}/".startswith(f"{prefix.strip('/')}/") for prefix in prefixes)
