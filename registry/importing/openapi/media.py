"""Selects among the media types that an operation declares."""

from collections.abc import Iterable

from toolhub.upstreams.http.binding import FORM, JSON, MULTIPART
from toolhub.upstreams.http.bodies import is_json


def choose_request_type(media_types: Iterable[str]) -> str:
    """JSON Patch ranks last among JSON types: documents give it the object's schema although it is a list."""
    return min(
        media_types,
        key=lambda name: (
            not is_json(name),
            not name.startswith(JSON) or "patch" in name,
            "json-patch" in name,
            name != "*/*",
            FORM not in name,
            MULTIPART not in name,
        ),
    )


def choose_accept_type(media_types: set[str]) -> str | None:
    """Return the Accept header, or None if `media_types` is only application/json or has no JSON type."""
    json_types = sorted(name for name in media_types if is_json(name) and "*" not in name)
    return choose_request_type(json_types) if json_types and media_types != {JSON} else None
