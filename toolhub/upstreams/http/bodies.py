"""Encodes request bodies as JSON, form data, multipart data or one raw argument."""

import base64
import binascii
import mimetypes
import re
from collections.abc import Iterator
from typing import Any

import httpx2
from django.utils.translation import gettext as _

from toolhub.common.errors import Invalid, Problem
from toolhub.common.exact_json import encode_json
from toolhub.common.templating import as_text
from toolhub.upstreams.http.binding import FORM, JSON, MULTIPART, NO_BODY, HttpBinding, Placement
from toolhub.upstreams.http.styles import serialize_query_parameter

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?(?:;name=([^;,]{1,200}))?;base64,(.*)", re.DOTALL)
_BINARY_MEDIA_TYPE = "application/octet-stream"
_DEFAULT_PLACEMENT = Placement(location="body")


def is_json(media_type: str) -> bool:
    return media_type.partition(";")[0].strip().endswith(("/json", "+json"))


def encode_body(binding: HttpBinding, arguments: dict[str, Any]) -> tuple[str, bytes] | None:
    """Return (content type, content). `arguments` excludes those that are sent outside the body."""
    media_type, body_parameter = binding.media_type, binding.body_parameter
    if media_type == NO_BODY or (body_parameter and body_parameter not in arguments):
        return None
    value = (
        arguments[body_parameter]
        if body_parameter
        else {_get_wire_name(binding, name): item for name, item in arguments.items()}
    )
    if is_json(media_type):
        return media_type, encode_json(value)
    if not isinstance(value, dict) or not media_type.startswith((FORM, MULTIPART)):
        declared_type, _name, content = _decode_file(body_parameter or "", as_text(value))
        return (declared_type or _BINARY_MEDIA_TYPE) if "*" in media_type else media_type, content
    placements = {_get_wire_name(binding, name): p for name, p in binding.parameters.items() if p.location == "body"}
    fields = {name: item for name, item in value.items() if item is not None}
    if media_type.startswith(FORM):
        pairs = (serialize_query_parameter(name, item, placements.get(name)) for name, item in fields.items())
        return media_type, "&".join(filter(None, pairs)).encode()
    parts = [
        part
        for name, item in fields.items()
        for part in _build_multipart_parts(name, item, placements.get(name, _DEFAULT_PLACEMENT))
    ]
    if not parts:
        return f"{MULTIPART}; boundary=empty", b"--empty--\r\n"
    request = httpx2.Request("POST", "/", files=parts)
    return request.headers["content-type"], request.read()


def _get_wire_name(binding: HttpBinding, name: str) -> str:
    placement = binding.parameters.get(name)
    return placement.name or name if placement else name


def _build_multipart_parts(
    name: str, value: Any, placement: Placement
) -> Iterator[tuple[str, tuple[str | None, bytes, str | None]]]:
    if isinstance(value, list) and placement.explode is False:
        value = ",".join(map(as_text, value))
    for item in value if isinstance(value, list) and placement.style != "json" else [value]:
        if placement.file:
            declared_type, filename, content = _decode_file(name, as_text(item))
            content_type: str | None = declared_type or placement.content_type or _BINARY_MEDIA_TYPE
            yield (
                name,
                (filename or name + (mimetypes.guess_extension(declared_type or "") or ""), content, content_type),
            )
        else:
            content_type = placement.content_type or (JSON if isinstance(item, dict | list) else None)
            yield name, (None, as_text(item).encode(), content_type)


def _decode_file(name: str, text: str) -> tuple[str | None, str | None, bytes]:
    """Return (media type, file name, content). `text` is the file's content, or a data URL for a binary file."""
    match = _DATA_URL.fullmatch(text)
    if match is None:
        return None, None, text.encode()
    try:
        return match[1], match[2], base64.b64decode("".join(match[3].split()), validate=True)
    except binascii.Error, ValueError:
        raise Invalid(Problem((name,), _("is a data URL whose base64 is broken."))) from None
