"""The functions that Toolhub adds to CEL."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial, reduce
from operator import itemgetter
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from cel_expr_python import cel
from django.utils.translation import gettext as _

from toolhub.common.canonical_json import encode_canonical_json
from toolhub.common.exact_json import EXACT_CONTEXT, decode_json, to_decimal
from toolhub.common.rules.paths import is_path_within
from toolhub.common.rules.time_values import convert_times

# The functions of CEL's extensions whose cost has no bound.
EXCLUDED_FUNCTIONS = {"lists.range": "", "distinct": "unique"}


def parse_time(text: str, zone: str = "") -> datetime:
    """Parse an ISO 8601 date or time. `zone` applies only if `text` has no offset, and defaults to UTC."""
    try:
        timestamp = datetime.fromisoformat(text)
        default_zone = ZoneInfo(zone) if zone else UTC
        return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=default_zone)).astimezone(UTC)
    except ValueError, KeyError, OverflowError, OSError:
        raise ValueError(_("parse_time() needs an ISO 8601 date or time, and a zone such as Europe/Paris.")) from None


def parse_json(text: str) -> Any:
    """Reject an escaped NUL, at which the runtime would truncate a string."""
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        if r"\u0000" not in text.replace("\\\\", ""):
            return decode_json(text)
    raise ValueError(_("parse_json() needs JSON text without a NUL character."))


def compute_sum(numbers: list[Any]) -> int | float:
    """Add in decimal, so that the sum of 0.1 and 0.2 equals 0.3."""
    types = set(map(type, numbers))
    if not types <= {int, float}:
        raise TypeError(_("sum() needs a list of numbers."))
    return float(reduce(EXACT_CONTEXT.add, map(to_decimal, numbers))) if float in types else int(sum(numbers))


def remove_duplicates(items: list[Any]) -> Any:
    """Keep the first of equal items, in linear time. CEL's own `distinct` is quadratic for lists and maps."""
    first_items: dict[bytes, Any] = {}
    for item in items:
        first_items.setdefault(encode_canonical_json(item), item)
    return convert_times(list(first_items.values()))


def _select_item(name: str, select: Callable[[list[Any]], Any], items: list[Any]) -> Any:
    if not items:
        raise ValueError(_("{function}() needs a list that is not empty.").format(function=name))
    return convert_times(select(items))


_SELECTORS: dict[str, Callable[[list[Any]], Any]] = {
    "min": min,
    "max": max,
    "first": itemgetter(0),
    "last": itemgetter(-1),
}


def declare_functions() -> list[cel.FunctionDecl]:
    string, dynamic = cel.Type.STRING, cel.Type.DYN
    overloads = {
        "path_within": [cel.Overload("path_within", cel.Type.BOOL, [string, string], impl=is_path_within)],
        "parse_json": [cel.Overload("parse_json", dynamic, [string], impl=parse_json)],
        "parse_time": [
            cel.Overload(f"parse_time_{count}", cel.Type.TIMESTAMP, [string] * count, impl=parse_time)
            for count in (1, 2)
        ],
    }
    list_methods: dict[str, Callable[..., Any]] = {"sum": compute_sum, "unique": remove_duplicates}
    list_methods |= {name: partial(_select_item, name, select) for name, select in _SELECTORS.items()}
    for name, function in list_methods.items():
        overloads[name] = [cel.Overload(name, dynamic, [cel.Type.List(dynamic)], is_member=True, impl=function)]
    return [cel.FunctionDecl(name, declared) for name, declared in overloads.items()]
