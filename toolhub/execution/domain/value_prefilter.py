"""A fast prefilter on JSON text that excludes most documents in which `find_values_in_texts` would find no match."""

import re
from collections.abc import Callable, Iterable

from toolhub.execution.domain.value_matching import SearchValue

_ESCAPED_IN_JSON = re.compile(r'["\\\x00-\x1f]')
_NON_ASCII_DIGIT = re.compile(r"[^\D0-9]")
# JSON and `str` spell the exponent of a float differently.
_NUMBER_TEXT = re.compile(r"[-+.e0-9]+")


def build_prefilter(values: Iterable[SearchValue]) -> Callable[[str], bool]:
    """Return a predicate that is true for each JSON text with a string or a number that contains one of `values`."""
    fragments, integer_parts = set[str](), set[str]()
    for value in values:
        if not isinstance(value, str):
            # An exponent such as 1e999999 must not be expanded. `find_values_in_texts` reads at most 30 consecutive
            # digits.
            integer_parts.add(str(abs(int(value))) if value.adjusted() < 100 else "")
        elif _NUMBER_TEXT.fullmatch(value) and "e" in value:
            fragments.add("")
        else:
            fragments.add(max(_ESCAPED_IN_JSON.split(value), key=len))

    def is_candidate(document: str) -> bool:
        text = document.casefold()
        if any(fragment in text for fragment in fragments):
            return True
        if not integer_parts:
            return False
        # A number may have thousands separators, or the digits of another script.
        text = text.replace(",", "")
        return any(digits in text for digits in integer_parts) or bool(
            not text.isascii() and _NON_ASCII_DIGIT.search(text)
        )

    return is_candidate
