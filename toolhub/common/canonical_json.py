"""Canonical encoding of JSON values, so that equal values produce equal bytes."""

from decimal import Decimal
from typing import Any

import msgspec

from toolhub.common.exact_json import EXACT_CONTEXT, is_integral
from toolhub.common.scrubbing import iter_leaves

_encode = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


def encode_canonical_json(value: Any) -> bytes:
    """Encode `value` with sorted keys and exact numbers. 5.0 is encoded as 5."""
    return _encode(_normalize_numbers(value))


def _normalize_numbers(value: Any) -> Any:
    value_type = type(value)
    if value_type is dict:
        return {name: _normalize_numbers(item) for name, item in value.items()}
    if value_type is list:
        return [_normalize_numbers(item) for item in value]
    if value_type is Decimal:
        return int(value) if is_integral(value) else value.normalize(EXACT_CONTEXT)
    return int(Decimal(repr(value))) if value_type is float and value.is_integer() else value


def collect_scalar_strings(value: Any) -> set[str]:
    """Return every string and number in `value` as text. 30.0 becomes "30", and a string is only stripped."""
    return {leaf.strip() if isinstance(leaf, str) else str(leaf).removesuffix(".0") for leaf in iter_leaves(value)}
