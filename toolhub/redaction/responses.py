"""Redacts the parts of a response that are not plain JSON: headers and files."""

from collections.abc import Callable
from typing import Any

from django.utils.translation import gettext as _

from toolhub.upstreams.http.response_headers import mask_header

UNSCANNABLE = "it cannot be scanned"


def redact_headers(headers: dict[str, str], redact_text: Callable[[str], str]) -> dict[str, str]:
    """Return `headers` itself if nothing changes."""
    redacted = {name: mask_header(value, redact_text) for name, value in headers.items()}
    return headers if redacted == headers else redacted


def describe_withheld_file() -> str:
    return _("The file was withheld, because a redaction policy covers this result and a file cannot be scanned.")


def withhold_files(data: Any, *, is_binary: bool) -> Any:
    """Remove a file, or the files among MCP content blocks. Return `data` itself if it has none."""
    if is_binary:
        return data and {**data, "base64": "", "withheld": UNSCANNABLE}
    blocks = data.get("content") if isinstance(data, dict) else None
    if not (isinstance(blocks, list) and any(map(_is_file_block, blocks))):
        return data
    notice = {"type": "text", "text": describe_withheld_file()}
    return data | {"content": [notice if _is_file_block(block) else block for block in blocks]}


def _is_file_block(block: Any) -> bool:
    match block:
        case {"type": "image" | "audio", "data": _} | {"type": "resource", "resource": {"blob": _}}:
            return True
    return False
