"""Finds the tokens and masks that redaction left in a JSON value."""

import re
from typing import Any

from toolhub.common.templating import as_text

_TOKEN = re.compile(r'\[[^\[\]\s"\\]{1,200}_[a-z2-7]{10}\]')
# The lookahead excludes JSON arrays such as `[1]`.
_MASK = re.compile(r'\[(?![-0-9.]+\])[^\[\]{}\s",\\a-z]{1,200}\]')


def find_tokens(value: Any) -> list[str]:
    """Return each token once. Tokens of credentials are omitted, because they are never revealed."""
    return [token for token in dict.fromkeys(_TOKEN.findall(as_text(value))) if not token.startswith("[CREDENTIAL_")]


def contains_mask(value: Any) -> bool:
    """Masks of credentials are ignored, because they are never revealed."""
    return any(match[0] != "[CREDENTIAL]" for match in _MASK.finditer(as_text(value)))
