"""OpenAPI's serialization styles for path, query and header parameters. Most are RFC 6570 templates."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import uritemplate

from toolhub.common.exact_json import encode_json
from toolhub.common.templating import as_text
from toolhub.upstreams.http.binding import Placement

_OPERATORS = {"simple": "", "label": ".", "matrix": ";", "form": "&"}
_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C", "tabDelimited": "%09"}


def serialize_path_parameter(name: str, value: Any, placement: Placement | None) -> str:
    if placement is None and not isinstance(value, list | dict):
        return _quote_value(value)
    style, explode = (placement.style, placement.explode) if placement else (None, None)
    return _expand_template(name, value, style or "simple", bool(explode))


def serialize_query_parameter(name: str, value: Any, placement: Placement | None) -> str:
    """Return `name=value` pairs joined by `&`.

    Without a style, a list repeats `name` and an object is encoded as JSON.
    """
    style, explode = (placement.style, placement.explode) if placement else (None, None)
    if style == "json" or not isinstance(value, list | dict) or (style is None and isinstance(value, dict)):
        return f"{_quote_value(name)}={_quote_value(_as_json(value) if style == 'json' else value)}"
    if style == "deepObject":
        return "&".join(f"{_quote_value(key)}={_quote_value(item)}" for key, item in _flatten_deep_object(name, value))
    if style in _DELIMITERS and not explode:
        items = value if isinstance(value, list) else [part for pair in value.items() for part in pair]
        return f"{_quote_value(name)}={_DELIMITERS[style].join(map(_quote_value, items))}" if items else ""
    if isinstance(value, dict) and explode is not False:
        return "&".join(
            filter(
                None, (serialize_query_parameter(key, item, None) for key, item in value.items() if item is not None)
            )
        )
    return _expand_template(name, value, "form", explode is not False).removeprefix("&")


def serialize_header_parameter(value: Any, placement: Placement) -> str:
    if placement.style == "json":
        return _as_json(value)
    if isinstance(value, dict):
        return ",".join(f"{key}{'=' if placement.explode else ','}{as_text(item)}" for key, item in value.items())
    return ",".join(map(as_text, value)) if isinstance(value, list) else as_text(value)


def _expand_template(name: str, value: Any, style: str, explode: bool) -> str:
    if style == "json":
        return _quote_value(_as_json(value))
    text_value: Any = as_text(value)
    if isinstance(value, list):
        text_value = [as_text(item) for item in value if item is not None]
    elif isinstance(value, dict):
        text_value = {key: as_text(item) for key, item in value.items() if item is not None}
    variable = _quote_value(name)
    template = f"{{{_OPERATORS.get(style, '')}{variable}{'*' if explode else ''}}}"
    return uritemplate.expand(template, {variable: text_value})


def _flatten_deep_object(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten_deep_object(f"{name}[{key}]", item)
    elif value is not None:
        yield name, value


def _quote_value(value: Any) -> str:
    return quote(as_text(value), safe="")


def _as_json(value: Any) -> str:
    return encode_json(value).decode()
