"""Decodes the body of an HTTP response into a JSON value."""

import base64
import re
from contextlib import suppress
from typing import Any

import msgspec
import webencodings

from toolhub.common.exact_json import decode_json
from toolhub.common.scrubbing import DISTINCTIVE_LENGTH, Scrubber
from toolhub.common.strict_json import MAX_CONTAINERS, escape_unstorable, estimate_container_count

MAX_RESULT_DEPTH = 100
_TEXT_MEDIA_TYPE = re.compile(r"text/.*|.*[/+](json|xml|yaml|javascript|x-ndjson|x-www-form-urlencoded|csv)|")
_BINARY_MEDIA_TYPE = re.compile(
    r"(image|audio|video|font)/.*|application/(pdf|g?zip|octet-stream|vnd\.(ms-|openxml).*)"
)


def decode_body(body: bytes, media_type: str, charset: str | None) -> tuple[Any, bool]:
    """Return the value, and whether it wraps binary content."""
    if not body:
        return None, False
    if _TEXT_MEDIA_TYPE.fullmatch(media_type) or (charset and not _BINARY_MEDIA_TYPE.fullmatch(media_type)):
        encoding = webencodings.lookup(charset or "utf-8") or webencodings.UTF8
        with suppress(UnicodeDecodeError):
            text, _used = webencodings.decode(body, encoding, errors="replace" if media_type else "strict")
            return _parse_json_or_text(text, declared_json=media_type.endswith("json")), False
    encoded = base64.b64encode(body).decode()
    return {
        "media_type": escape_unstorable(media_type) or "application/octet-stream",
        "size": len(body),
        "base64": encoded,
    }, True


def contains_secret(binary: dict[str, Any], scrubber: Scrubber) -> bool:
    return scrubber.contains_secret(base64.b64decode(binary["base64"]), DISTINCTIVE_LENGTH)


def _parse_json_or_text(text: str, *, declared_json: bool) -> Any:
    container_count = estimate_container_count(text)
    if container_count > MAX_CONTAINERS or (not declared_json and text.lstrip()[:1] not in ("{", "[")):
        return text
    try:
        value = decode_json(text)
    except msgspec.DecodeError, RecursionError, ValueError, ArithmeticError:
        return text
    return text if container_count > MAX_RESULT_DEPTH and is_too_deep(value) else value


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _depth in range(MAX_RESULT_DEPTH):
        containers = [
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        ]
        level = [item for container in containers for item in container]
    return bool(level)
