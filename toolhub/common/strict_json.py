"""Parses JSON strictly, and reports values that different parsers would interpret differently."""

import json
import math
import re
from collections import Counter
from decimal import Decimal
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from toolhub.common.errors import Path, Problem
from toolhub.common.exact_json import MAX_DIGITS, parse_number

MAX_DEPTH = 32
MAX_EXACT_INTEGER = 2**53
# Each container uses a few hundred bytes of memory during processing, however short its text.
MAX_CONTAINERS = 500_000
# PostgreSQL cannot store these characters, and the rule engine truncates a string at NUL.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class JsonViolation(NamedTuple):
    """A placeholder for a value that could not be parsed exactly, so that the error can be reported with its path."""

    message: str


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        value |= {
            key: build_duplicate_key_violation()
            for key, count in Counter(key for key, _item in pairs).items()
            if count > 1
        }
    return value


def build_duplicate_key_violation() -> JsonViolation:
    return JsonViolation(_("is given more than once. Keep one."))


def _parse_finite_number(text: str) -> float | Decimal | JsonViolation:
    if not math.isfinite(float(text)):
        return JsonViolation(_("must be a finite number."))
    value = parse_number(text)
    if isinstance(value, str):
        return JsonViolation(_("must have at most {limit:,} digits and decimal places.").format(limit=MAX_DIGITS))
    return value


_decoder = json.JSONDecoder(
    object_pairs_hook=_build_object, parse_float=_parse_finite_number, parse_constant=_parse_finite_number
)


def loads(text: str) -> Any:
    """Raise ValueError for malformed JSON.

    The result may contain a JsonViolation: pass it to `find_violation` first.
    """
    try:
        return _decoder.decode(text)
    except RecursionError:
        raise ValueError(_("it is nested too deeply")) from None


def estimate_container_count(text: str) -> int:
    """Return an upper bound on the number of arrays and objects in `text`, without parsing it."""
    return text.count("[") + text.count("{")


def find_violation(value: Any, path: Path = (), max_depth: int = MAX_DEPTH) -> Problem | None:
    if isinstance(value, str):
        return None if is_storable(value) else Problem(path, _("must not hold NUL or half of a surrogate pair."))
    if isinstance(value, JsonViolation):
        return Problem(path, value.message)
    if not isinstance(value, dict | list):
        return None
    if len(path) >= max_depth:
        return Problem(path[:1], _("is nested more than {limit} levels deep.").format(limit=max_depth))
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if violation := find_violation(key, path) or find_violation(item, (*path, key), max_depth):
            return violation
    return None


def is_storable(text: str) -> bool:
    return _UNSTORABLE.search(text) is None


def escape_unstorable(text: str) -> str:
    """Replace NUL and surrogate characters, which cannot be stored, with escape sequences."""
    return _UNSTORABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
