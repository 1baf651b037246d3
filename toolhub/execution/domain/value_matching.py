"""Finds values that occur as complete tokens in a text. 100 does not match in A-100 or 100.5."""

import re
from collections.abc import Iterable
from decimal import Decimal
from operator import itemgetter

_TOKEN_START = r"(?<![a-z0-9]{0})(?<![a-z0-9][-_.]{0})"
_TOKEN_END = r"(?![a-z0-9])(?![-_.][a-z0-9])"
_NUMBER = re.compile(rf"{_TOKEN_START.format('')}-?\d{{1,30}}+(?:,\d{{3}}(?!\d))*+(?:\.\d{{1,30}})?+{_TOKEN_END}")
_TOKEN = re.compile(r"[a-z0-9]++(?:[-_.][a-z0-9]++)*+")
# One pass over every token in a text costs about as much as this many searches.
_MAX_INDIVIDUAL_SEARCHES = 30

# A string is matched literally after casefolding, and a number by its value.
SearchValue = str | Decimal


def find_values_in_texts(values: set[SearchValue], texts: Iterable[str]) -> set[SearchValue]:
    text = "\n".join(texts).casefold() if values else ""
    strings = {string for string in values if isinstance(string, str)}
    tokens = set(filter(_TOKEN.fullmatch, strings)) if len(strings) > _MAX_INDIVIDUAL_SEARCHES else set()
    matches: set[SearchValue] = {
        string for string in strings - tokens if string in text and _contains_token(string, text)
    }
    if tokens:
        matches |= tokens.intersection(map(itemgetter(0), _TOKEN.finditer(text)))
    if values - strings:
        matches |= values & {Decimal(number.replace(",", "")) for number in _NUMBER.findall(text)}
    return matches


def _contains_token(string: str, text: str) -> bool:
    # With the literal first in the pattern, the regex engine can skip from one occurrence to the next.
    return bool(re.search(re.escape(string) + _TOKEN_START.format(f".{{{len(string)}}}") + _TOKEN_END, text, re.DOTALL))
