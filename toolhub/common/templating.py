"""Placeholders such as `{order_id}` and `${TOKEN}`. Unlike `str.format`, they only look up names."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from toolhub.common.exact_json import encode_json

CONTEXT_NAMES = ("subject.id", "agent.name", "conversation.id", "call.id")
PLACEHOLDER = re.compile(r"(?<!\$)\{([^{}\s\"]+)\}")
_EXTERNAL_NAME = r"(?:file|vault):[^{}]*"
# A secret that is read at use, and never stored.
EXTERNAL_REFERENCE = re.compile(rf"\$\{{({_EXTERNAL_NAME})\}}")
SECRET_REFERENCE = re.compile(rf"\$\{{([A-Za-z_][A-Za-z0-9_]*|{_EXTERNAL_NAME})\}}")
_PLACEHOLDER_OR_SECRET = re.compile(f"{PLACEHOLDER.pattern}|{SECRET_REFERENCE.pattern}")


def find_placeholders(template: str) -> list[str]:
    return PLACEHOLDER.findall(template)


def is_external_name(name: str) -> bool:
    """Return whether `name`, as matched by SECRET_REFERENCE, refers to a file or to Vault."""
    return ":" in name


def is_context_name(name: str) -> bool:
    return name in CONTEXT_NAMES or name.startswith("subject.")


def fill_template(template: str, get_value: Callable[[str], str]) -> str:
    return PLACEHOLDER.sub(lambda match: get_value(match[1]), template)


def fill_with_secrets(template: str, values: Mapping[str, Any], secrets: Mapping[str, str]) -> str:
    """Substitute placeholders and secrets in one pass, so that a caller's value is never parsed as a
    secret reference.
    """
    return _PLACEHOLDER_OR_SECRET.sub(
        lambda match: as_text(values[match[1]]) if match[1] else secrets[match[2]], template
    )


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else encode_json(value).decode()
