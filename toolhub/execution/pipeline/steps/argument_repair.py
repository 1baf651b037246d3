"""Unambiguous repairs to a model's arguments. Nothing is completed or guessed."""

import re
from decimal import Decimal
from typing import Any

from django.utils.translation import gettext as _

from toolhub.common import strict_json
from toolhub.common.errors import Invalid, Path, Problem
from toolhub.common.exact_json import is_integral, to_decimal
from toolhub.common.shapes import ALL_TYPES, ANY, Shape

_FENCE = re.compile(r"```(?:json5?|javascript|js|python)?(.*)```", re.DOTALL | re.IGNORECASE)
# Strings match first, so that their content is never altered. An unclosed string extends to the end and stays invalid.
_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\]|\\.)*+"?)|(?P<single>'(?:[^'\\]|\\.)*+(?P<closed>')?)"""
    r"""|(?P<comma>,(?=\s*+[}\]]))|(?P<word>(?<![\w.])[A-Za-z_]\w*+)(?P<colon>(?=\s*+:))?""",
    re.DOTALL,
)
_PYTHON_LITERALS = {"True": "true", "False": "false", "None": "null"}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,39})(?:\.[0-9]{1,40})?(?:[eE][+-]?[0-9]{1,4})?")


def parse_lenient_json(text: str, repairs: list[str]) -> Any:
    """Raises ValueError if the text is not JSON even after repair."""
    text = text.strip()
    if fenced := _FENCE.fullmatch(text):
        repairs.append("removed a code fence")
        text = fenced[1]
    try:
        return strict_json.loads(text)
    except ValueError:
        applied_repairs: dict[str, None] = {}
        value = strict_json.loads(_TOKEN.sub(lambda token: _repair_token(token, applied_repairs), text))
        repairs.extend(applied_repairs)
        return value


def _repair_token(token: re.Match[str], applied_repairs: dict[str, None]) -> str:
    if token["closed"]:
        applied_repairs["replaced single quotes"] = None
        replacements = {"\\'": "'", '"': '\\"'}
        return '"' + re.sub(r'\\.|"', lambda part: replacements.get(part[0], part[0]), token[0][1:-1]) + '"'
    if token["comma"]:
        applied_repairs["removed a trailing comma"] = None
        return ""
    if token["colon"] is not None:
        applied_repairs["put quotes around a key"] = None
        return f'"{token[0]}"'
    if token["word"] in _PYTHON_LITERALS:
        applied_repairs["replaced Python's True, False or None"] = None
        return _PYTHON_LITERALS[token[0]]
    return token[0]


def coerce_to_schema(value: Any, shape: Shape, repairs: list[str], *, convert: bool, path: Path = ()) -> Any:
    """If `convert` is true, convert strings to the type that `shape` requires."""
    if shape is ANY or len(path) > strict_json.MAX_DEPTH:
        return value
    if isinstance(value, str):
        if not convert or "string" in shape.types:
            return value
        value = _coerce_string(value, shape, repairs, path)
    if isinstance(value, dict):
        properties = shape.properties
        return {
            name: coerce_to_schema(item, properties.get(name, ANY), repairs, convert=convert, path=(*path, name))
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [
            coerce_to_schema(item, shape.items, repairs, convert=convert, path=(*path, i))
            for i, item in enumerate(value)
        ]
    if (
        isinstance(value, float | Decimal)
        and "number" not in shape.types
        and "integer" in shape.types
        and is_integral(value)
    ):
        _record_repair(repairs, path, "wrote as an integer")
        return int(to_decimal(value))
    return value


def drop_optional_nulls(value: Any, shape: Shape, repairs: list[str], path: Path = ()) -> Any:
    """Remove each optional field that is null but not nullable."""
    if isinstance(value, list):
        return [drop_optional_nulls(item, shape.items, repairs, (*path, index)) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    result = {}
    for name, item in value.items():
        field = shape.properties.get(name, ANY)
        if item is None and name not in shape.required and "null" not in field.types:
            _record_repair(repairs, (*path, name), "left out, being null")
        else:
            result[name] = drop_optional_nulls(item, field, repairs, (*path, name))
    return result


def apply_defaults(value: Any, shape: Shape) -> Any:
    if shape is ANY or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [apply_defaults(item, shape.items) for item in value]
    result = {name: apply_defaults(item, shape.properties.get(name, ANY)) for name, item in value.items()}
    return result | {name: default for name, default in shape.defaults.items() if name not in result}


def _coerce_string(text: str, shape: Shape, repairs: list[str], path: Path) -> Any:
    types = shape.types
    value: Any = text
    if "integer" in types and _NUMBER.fullmatch(text):
        value = strict_json.loads(text)
    elif "boolean" in types and text.lower() in ("true", "false"):
        value = text.lower() == "true"
    elif types != ALL_TYPES and {"{": "object", "[": "array"}.get(text.lstrip()[:1]) in types:
        try:
            value = parse_lenient_json(text, repairs)
        except ValueError:
            raise Invalid(Problem(path, _("is text that is not whole, valid JSON. Send the value itself."))) from None
    if value is not text:
        if violation := strict_json.find_violation(value, path):
            raise Invalid(violation)
        _record_repair(repairs, path, "read from a string")
    return value


def _record_repair(repairs: list[str], path: Path, description: str) -> None:
    if len(repairs) < 50:
        repairs.append(str(Problem(path, description)))
