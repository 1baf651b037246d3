"""Evaluates a rule over numbers that CEL cannot represent: Decimals, and integers beyond 64 bits.

Each is replaced by a surrogate: an adjacent double that equals no other number in the rule or its variables. Comparing
surrogates therefore gives the same result as comparing the exact values. Arithmetic stays that of doubles.
"""

import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

from toolhub.common.exact_json import is_integral, to_decimal
from toolhub.common.scrubbing import iter_leaves

_NUMERIC_LITERAL = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_STRING_CONVERSION = re.compile(r"\b(?:string|format)\s*\(")
_INTEGER_RANGE = range(-(2**63), 2**64)

Variables = dict[str, Any]


class PrecisionError(Exception):
    """The rule's result depends on digits that a double does not hold."""


def is_unrepresentable(value: Any) -> bool:
    return type(value) is Decimal or (type(value) is int and value not in _INTEGER_RANGE)


def evaluate_with_surrogates(evaluate: Callable[[Variables], Any], rule_text: str, variables: Variables) -> Any:
    numbers = [leaf for leaf in iter_leaves(variables) if type(leaf) in (int, float, Decimal)]
    decimals = {Decimal(number) for number in numbers if is_unrepresentable(number)}
    reserved = {0.0, *(float(number) for number in numbers if not is_unrepresentable(number))}
    reserved |= {sign * float(literal) for literal in _NUMERIC_LITERAL.findall(rule_text) for sign in (1, -1)}
    surrogates = _choose_surrogates(decimals, reserved)

    def evaluate_with(convert: Callable[[Any], Any]) -> Any:
        return evaluate(_map_leaves(variables, lambda leaf: convert(leaf) if is_unrepresentable(leaf) else leaf))

    result = evaluate_with(surrogates.__getitem__)
    if isinstance(result, bool):
        # An upstream may read an argument exactly or as a double, so a condition must hold for both.
        rounded_result = evaluate_with(lambda number: float(Decimal(number)))
        if rounded_result == result:
            return result
        # Some languages print every double with 17 digits: in a result, 19.989999999999998 means 19.99.
        is_in_arguments = any(map(is_unrepresentable, iter_leaves(variables.get("args"))))
        if is_in_arguments or any(number != Decimal(f"{float(number):.17g}") for number in decimals):
            raise PrecisionError
        return rounded_result
    # A string that changes with the numbers was formatted from a surrogate.
    if _STRING_CONVERSION.search(rule_text) and _list_strings(result) != _list_strings(evaluate_with(lambda _: 1.0)):
        raise PrecisionError
    originals = {surrogates[number]: number for number in numbers if is_unrepresentable(number)}
    return _map_leaves(result, lambda leaf: _restore_number(leaf, originals))


def _choose_surrogates(decimals: Iterable[Decimal], reserved: set[float]) -> dict[Decimal, int | float | bytes]:
    """Where no adjacent double is free, the surrogate is bytes, which fail any ordering against a number."""
    surrogates: dict[Decimal, int | float | bytes] = {}
    previous = -math.inf
    for number in sorted(decimals):
        if is_integral(number) and int(number) in _INTEGER_RANGE:
            surrogates[number] = int(number)
            continue
        nearest = float(number)
        adjacent = math.nextafter(nearest, math.inf if number > to_decimal(nearest) else -math.inf)
        available = [value for value in (nearest, adjacent) if previous < value < math.inf and value not in reserved]
        if available:
            # The longer literal is less likely to equal a limit that the rule computes.
            surrogates[number] = previous = max(available, key=lambda value: len(repr(value)))
        else:
            surrogates[number] = _encode_ordinal(len(surrogates))
    return surrogates


def _encode_ordinal(index: int) -> bytes:
    """Zero-padded, so that two such surrogates compare as their numbers do."""
    return b"\xff%012d" % index


def _restore_number(leaf: Any, originals: dict[Any, Any]) -> Any:
    if isinstance(leaf, bytes | bytearray):
        return originals.get(bytes(leaf), leaf)
    return originals.get(leaf, leaf) if type(leaf) is float else leaf


def _list_strings(value: Any) -> list[str]:
    return sorted(leaf for leaf in iter_leaves(value) if isinstance(leaf, str))


def _map_leaves(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {name: _map_leaves(item, convert) for name, item in value.items()}
    return [_map_leaves(item, convert) for item in value] if isinstance(value, list) else convert(value)
