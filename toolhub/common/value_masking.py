"""Masks any number of known values in text and JSON, in time that is linear in their total size."""

import html
import json
import re
import unicodedata
from array import array
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any
from urllib.parse import quote, unquote

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

MASK = "[hidden]"
# A shorter value may be part of an unrelated word or number, so it is masked only between word boundaries.
_DISTINCTIVE_LENGTH = 8
_MIN_LENGTH = 3
# A leftmost-longest search rescans up to one pattern's length after each match, so longer values are split.
_MAX_PATTERN_LENGTH = 64
_TRIVIAL_WORDS = frozenset({"true", "false", "null", "none", "yes", "n/a", "unknown"})
# Digits with the separators of amounts, phone numbers and card numbers.
_FORMATTED_NUMBER = re.compile(r"[0-9]++(?:(?:\) ?|[,'\- ])[0-9]++)*+(?:\.[0-9]++)?")
_PLAIN_NUMBER = re.compile(r"[0-9]++(?:[,'][0-9]{3})*+(?:\.[0-9]++)?")
_SEPARATORS = str.maketrans("", "", ",'- +()")
# As in 1.234,56 and 1 234,56. The first alternative is a phone number, as in 555.123.4567.
_DECIMAL_COMMA_NUMBERS = [
    re.compile(rf"(?<![0-9])(?:{integer_part}|[0-9]++)(?:,[0-9]++)?")
    for integer_part in (
        r"[0-9]{2,}+(?:\.[0-9]{2,}+){2,}+|[1-9][0-9]{0,2}(?:\.[0-9]{3}(?![0-9]))++",
        r"[1-9][0-9]{0,2}(?:[' ][0-9]{3}(?![0-9]))++",
    )
]
_TO_DECIMAL_POINT = str.maketrans(",", ".", ".")
# One character as an HTML character reference, in percent-encoding or as a backslash escape.
_ESCAPE = re.compile(
    r"&(?:#[0-9]{1,7}|#x[0-9a-f]{1,6}|[a-z][a-z0-9]{1,31});|%[0-7][0-9a-f]|%[c-f][0-9a-f](?:%[89ab][0-9a-f]){1,3}"
    r"""|\\(?-i:u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|[nrt/"'])""",
    re.IGNORECASE,
)
# Typographic quotes and dashes, and invisible characters.
_ASCII_EQUIVALENTS = {
    **dict.fromkeys("\u2018\u2019\u02bc", "'"),
    **dict.fromkeys("\u201c\u201d", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"),
    **dict.fromkeys("\u00ad\u200b\u2060\ufeff", ""),
}
# One of those characters, or any whitespace other than a single space.
_TYPOGRAPHY = re.compile(rf"[{''.join(_ASCII_EQUIVALENTS)}]|(?! [^\s<])(?:\s|<(?:br|BR) ?/?>)++")


def _decode_escape(match: re.Match[str]) -> str:
    escape = match[0]
    if escape[0] == "\\":
        return "'" if escape[1] == "'" else str(json.loads(f'"{escape}"'))
    return html.unescape(escape) if escape[0] == "&" else unquote(escape)


type _Rewrite = tuple[re.Pattern[str], Callable[[re.Match[str]], str]]
# Escapes are decoded twice, for text such as &amp;#39;.
_REWRITES: tuple[_Rewrite, ...] = (
    (_ESCAPE, _decode_escape),
    (_ESCAPE, _decode_escape),
    (_TYPOGRAPHY, lambda match: _ASCII_EQUIVALENTS.get(match[0], " ")),
)


class ValueMasker:
    """Ignores trivial values such as true, 0 and "US", which an unrelated field is as likely to hold."""

    def __init__(self, values: Iterable[Any]) -> None:
        texts = {text for value in values for text in _list_spellings(value) if not is_trivial(text)}
        self._numbers = {number for text in texts if len(number := _normalize_number(text)) >= _MIN_LENGTH}
        patterns = {_fold_case(encoded_form) for text in texts for encoded_form in _list_encoded_forms(text)}
        patterns |= {number for number in self._numbers if len(number) >= _DISTINCTIVE_LENGTH}
        short_patterns = {pattern for pattern in patterns if len(pattern) <= _MAX_PATTERN_LENGTH}
        pieces = {piece for pattern in patterns - short_patterns for piece in _split_pattern(pattern)}
        # Pieces have one length, so even their overlapping matches are at most one for each character.
        self._searches = [
            (AhoCorasick(group, kind, implementation=Implementation.ContiguousNFA), group is pieces)
            for group, kind in ((short_patterns, MatchKind.LeftmostLongest), (pieces, MatchKind.Standard))
            if group
        ]

    def __bool__(self) -> bool:
        return bool(self._searches)

    def mask_text(self, text: str) -> str:
        if not self._searches:
            return text
        parts: list[str] = []
        offset = 0
        for start, end in sorted(self._find_spans(text)):
            if start > offset or not parts:
                parts += [text[offset:start], MASK]
            offset = max(offset, end)
        return "".join([*parts, text[offset:]]) if parts else text

    def mask_number(self, number: float | Decimal) -> Any:
        """Ids and counts collide with three-digit values too often, so those are left to the caller."""
        text = _normalize_number(str(number))
        return MASK if len(text) > _MIN_LENGTH and text in self._numbers else number

    def _find_spans(self, text: str, rewrites: tuple[_Rewrite, ...] = _REWRITES) -> Iterator[tuple[int, int]]:
        """Searches `text`, and its form after each of `rewrites`. All spans are offsets into `text`."""
        yield from self._find_literal_spans(text)
        for index, (pattern, replace) in enumerate(rewrites):
            if (rewritten := pattern.sub(replace, text)) != text:
                if spans := list(self._find_spans(rewritten, rewrites[index + 1 :])):
                    offsets = _map_offsets(text, rewrites[index])
                    yield from ((offsets[start], offsets[end]) for start, end in spans)
                return

    def _find_literal_spans(self, text: str) -> Iterator[tuple[int, int]]:
        folded = _fold_case(text)
        for automaton, is_overlapping in self._searches:
            for _index, start, end in automaton.find_matches_as_indexes(folded, overlapping=is_overlapping):
                if end - start >= _DISTINCTIVE_LENGTH or (_is_boundary(text, start) and _is_boundary(text, end)):
                    yield start, end
        for pattern in (_FORMATTED_NUMBER, _PLAIN_NUMBER) if self._numbers else ():
            yield from (
                match.span() for match in pattern.finditer(text) if _normalize_number(match[0]) in self._numbers
            )
        for pattern in _DECIMAL_COMMA_NUMBERS if self._numbers else ():
            for match in pattern.finditer(text):
                if _normalize_number(match[0].translate(_TO_DECIMAL_POINT)) in self._numbers:
                    yield match.span()


def is_trivial(text: str) -> bool:
    # Two CJK characters can be a whole name.
    if len(text) < (_MIN_LENGTH if text.isascii() else 2) or text.lower() in _TRIVIAL_WORDS:
        return True
    return not any(map(str.isalnum, text)) or 0 < len(_normalize_number(text)) < _MIN_LENGTH


def _normalize_number(text: str) -> str:
    """Returns the digits without separators or trailing decimal zeros, or "" if `text` is not a number."""
    integer_part, _point, fraction = text.translate(_SEPARATORS).partition(".")
    if not integer_part.isdecimal() or (fraction and not fraction.isdecimal()):
        return ""
    return f"{integer_part}.{fraction}".rstrip("0").removesuffix(".")


def _list_spellings(value: Any) -> set[str]:
    text = rewritten = str(value).strip()
    if not isinstance(value, str) or (text.isascii() and text.isalnum()):
        return {text}
    for pattern, replace in _REWRITES:
        rewritten = pattern.sub(replace, rewritten).strip()
    spellings = {text, unicodedata.normalize("NFC", rewritten), rewritten}
    # Decomposition would make a single character long enough to count as a value.
    if not is_trivial(rewritten):
        spellings.add(unicodedata.normalize("NFD", rewritten))
    if any(pattern.fullmatch(rewritten) for pattern in _DECIMAL_COMMA_NUMBERS):
        spellings.add(rewritten.translate(_TO_DECIMAL_POINT))
    return spellings


def _map_offsets(text: str, rewrite: _Rewrite) -> array[int]:
    """Returns the offset in `text` of each character of the rewritten text, and of its end."""
    pattern, replace = rewrite
    offsets, offset = array("L"), 0
    for match in pattern.finditer(text):
        if (replacement := replace(match)) != match[0]:
            offsets.extend(range(offset, match.start()))
            offsets.extend([match.start()] * len(replacement))
            offset = match.end()
    offsets.extend(range(offset, len(text) + 1))
    return offsets


def _list_encoded_forms(text: str) -> set[str]:
    if text.isascii() and text.isalnum():
        return {text}
    quoted = quote(text, safe="")
    return {text, quoted, quoted.replace("%20", "+"), json.dumps(text)[1:-1]}


def _split_pattern(pattern: str) -> list[str]:
    """Returns pieces of _MAX_PATTERN_LENGTH that cover `pattern`. The last may overlap the one before it."""
    last_start = len(pattern) - _MAX_PATTERN_LENGTH
    starts = (*range(0, last_start, _MAX_PATTERN_LENGTH), last_start)
    return [pattern[start : start + _MAX_PATTERN_LENGTH] for start in starts]


def _fold_case(text: str) -> str:
    """Preserves offsets: U+0130 is the only character whose lower case is longer."""
    return text.replace("\u0130", "i").lower()


def _is_boundary(text: str, index: int) -> bool:
    """Scripts without spaces, such as Chinese, have a boundary at every character."""
    if not 0 < index < len(text):
        return True
    before, after = text[index - 1], text[index]
    if before.isdigit() and after.isdigit():
        return False
    return not (before.isalpha() and after.isalpha() and max(before, after) < "\u0e00")
