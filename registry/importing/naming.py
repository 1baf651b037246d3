"""Generates unique, stable names for imported tools that every vendor accepts."""

import hashlib
import re
from collections.abc import Container

from anyascii import anyascii

MAX_NAME_LENGTH = 64
_SUFFIX_LENGTH = 6


def build_tool_name(source: str, original: str, key: str, used_names: Container[str]) -> str:
    """A name that is too long or in `used_names` gets a digest of `key` as a suffix, independent of document order."""
    name = f"{source}__{sanitize_identifier(original) or 'tool'}"
    while len(name) > MAX_NAME_LENGTH or name in used_names:
        key = hashlib.sha256(key.encode()).hexdigest()
        name = f"{name[: MAX_NAME_LENGTH - _SUFFIX_LENGTH - 1].rstrip('_')}_{key[:_SUFFIX_LENGTH]}"
    return name


def sanitize_identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", anyascii(text)).strip("_")


def split_words(text: str) -> list[str]:
    """Split snake_case, camelCase or a path into lowercase words."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)]
