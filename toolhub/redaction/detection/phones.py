"""Detects phone numbers: by their format where it is distinctive, and otherwise by a nearby cue."""

import re
from collections.abc import Iterator
from functools import cache

from toolhub.redaction.detection.cues import (
    ACCOUNT,
    CHINESE_CHARACTER,
    CONTACT,
    IDENTIFIER,
    VERSION,
    build_cue_trigger,
    find_cue,
)
from toolhub.redaction.detection.spans import Finder, Range

_MIN_DIGITS = 7
_MAX_DIGITS = 15
_CANDIDATE = re.compile(
    r"(?P<number>[+(0-9](?<![\w$€£¥@].)(?=[0-9 ().+/-]{6})(?:(?<=0)[0-9]{2,4} ?/ ?(?=[0-9]{3}))?[0-9]*+"
    r"(?:(?:[ .-]?\(|\)[ .-]?|(?<=\()\+|(?<=[0-9+])[ .-])[0-9]++|(?<=\+)[0-9]++)*+)"
    r"(?: ?(?:x|ext\.? ?|转)[0-9]{1,6})?",
    re.ASCII,
)
_SEPARATORS = b" ().+/-"
_NORTH_AMERICAN = r"(?:(?:00)?1[ .-]?)?(?:\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d-\d{3}-|[2-9]\d\d\.\d{3}\.)\d{4}"
_CHINESE_MOBILE = r"(?:(?:00)?86[ -]?)?1[3-9]\d[ -]?\d{4}[ -]?\d{4}"
# An area code in parentheses, or a trunk prefix.
_NATIONAL = r"\(0?[1-9]\d{0,3}\) ?\d{3,5}[ -]\d{3,4}|0[1-9]\d{0,3}(?:[ .-]\d{2,8}){1,4}"
_DISTINCTIVE_FORMAT = re.compile(rf"{_NORTH_AMERICAN}|(?P<chinese>{_CHINESE_MOBILE})|(?P<national>{_NATIONAL})")
_OTHER_FORMAT = re.compile(
    r"(?:19|20)\d\d([.-])[01]?\d\1[0-3]?\d(?: .*)?|[0-3]?\d([.-])[0-3]?\d\2(?:19|20)\d\d(?: .*)?"
    r"|(?:19|20)\d\d-(?:19|20)\d\d|\+?\d+\.\d{1,2}|\+?\d{1,3}\.\d+|\d{1,3}(?:\.\d{1,3}){3}"
)
_TIMESTAMP = re.compile(r"1[5-9]\d{8}(?:\d{3})?|20\d\d[01]\d[0-3]\d(?:\d{6})?")
_AMBIGUOUS_FORMAT = re.compile(rf"\d{{1,9}}|\d{{5}}-\d{{3,4}}|[\d .]+[ .]000|\d+\.\d+|{_TIMESTAMP.pattern}")
_CONTINUATION = re.compile(r"[\w%@]|[-:,][0-9]{1,3}\b(?![ -]?[0-9])|-[0-9a-f]{4}", re.ASCII)
_LABEL_AFTER = re.compile(
    r"[ -]{0,3}\(?(?:office|fax|mobile|cell|home|work|phone|tel|desk)\b(?! ?[a-z:])"
    r"| is (?:my|his|her|our|their|the) (?:\w+ )?(?:phone|mobile|cell|fax|number)|是?[我他她]?的(?:电话|手机)",
    re.IGNORECASE,
)
_STREET_AFTER = re.compile(r"(?: [A-Z][\w.]*){1,3} (?:St|Street|Rd|Road|Ave|Avenue|Drive|Lane|Blvd|Way)\b| Rue ")
_LIST_SEPARATOR = re.compile(r"[\s,;/\"、]*(?:or|and|或者?|和)?\s*")
_EMBEDDED_NUMBER = re.compile(
    rf"(?<![\d.-])(?:{_NORTH_AMERICAN}|1[3-9]\d{{9}}|\d{{3}}-\d{{4}}-\d{{4}})(?![\d-])", re.ASCII
)
_GROUP = re.compile(r"[^ ]+")
_UNRELATED_CUES = (IDENTIFIER, ACCOUNT, VERSION)


@cache
def _get_national_lengths(country_code: int) -> tuple[int, ...]:
    import phonenumbers  # noqa: PLC0415

    metadata = phonenumbers.PhoneMetadata.metadata_for_region_or_calling_code(
        country_code, phonenumbers.region_code_for_country_code(country_code)
    )
    return tuple(metadata.general_desc.possible_length) if metadata and metadata.general_desc else ()


def _is_international(digits: bytes) -> bool:
    for code_length in (1, 2, 3):
        if lengths := _get_national_lengths(int(digits[:code_length])):
            return len(digits[code_length:].removeprefix(b"0")) in lengths or len(digits) - code_length in lengths
    return False


def _is_phone(text: str, start: int, end: int, number: str, key_cue: str) -> bool:
    digits = number.encode().translate(None, _SEPARATORS)
    if not _MIN_DIGITS <= len(digits) <= _MAX_DIGITS:
        return False
    if ("." in number or "-" in number) and _OTHER_FORMAT.fullmatch(number):
        return key_cue == "phone" and number.count(".") == 3
    if "+" in number and len(digits) > 8 and _is_international(digits):
        return True
    if _LABEL_AFTER.match(text, end) or (cue := find_cue(text, start) or key_cue) == "phone":
        return True
    if cue in _UNRELATED_CUES or _STREET_AFTER.match(text, end, end + 64):
        return False
    if match := _DISTINCTIVE_FORMAT.fullmatch(number):
        if match.lastgroup == "chinese" and number.isdigit():
            return cue == CONTACT or bool(CHINESE_CHARACTER.search(text, max(0, start - 12), end + 12))
        if match.lastgroup != "national" or 10 <= len(digits) <= 12:
            return text[start - 1 : start] != "-" or cue == CONTACT
    if cue == CONTACT and number.isdigit() and text.endswith((" at ", " on "), 0, start):
        return not _TIMESTAMP.fullmatch(number)
    return cue == CONTACT and not _AMBIGUOUS_FORMAT.fullmatch(number)


def _split_run(text: str, start: int, end: int, key_cue: str) -> Iterator[Range]:
    """Find the phone numbers in a run of digit groups that is not one itself, such as two numbers and a space."""
    groups = [match.span() for match in _GROUP.finditer(text, start, min(end, start + 40))]
    if text[start] == "+":
        for _, group_end in reversed(groups[:-1]):
            if _is_phone(text, start, group_end, text[start:group_end], ""):
                yield start, group_end
                start = group_end
                break
    for match in _EMBEDDED_NUMBER.finditer(text, start, end):
        if _is_phone(text, *match.span(), match[0], key_cue):
            yield match.span()
            key_cue = "phone"


def _find_phones(text: str, key_cue: str) -> Iterator[Range]:
    previous_end = -100
    for match in _CANDIDATE.finditer(text):
        start, end = match.span()
        number = match["number"]
        if len(number) < _MIN_DIGITS:
            continue
        if number[0] == "(" and ")" not in number:
            start, number = start + 1, number[1:]
        is_listed = start - previous_end < 8 and _LIST_SEPARATOR.fullmatch(text, previous_end, start)
        cue = CONTACT if is_listed and not key_cue else key_cue
        if not _CONTINUATION.match(text, end) and _is_phone(text, start, end, number, cue):
            yield start, end
            previous_end = end
        elif len(number) > 12 and " " in number:
            yield from _split_run(text, start, end, cue)


_DIGITS_TRIGGER = r"\d(?:[ ()./-]{0,3}\d){6}"
FINDERS = (
    Finder(
        "phone",
        (
            rf"\+ ?\(?{_DIGITS_TRIGGER}|{_NORTH_AMERICAN}|(?:^|\D){_CHINESE_MOBILE}(?:\D|$)|\) ?\d{{3,5}}[ -]\d{{3}}"
            r"|(?:^|[^\d-])0[1-9](?:[ .-]?\d){8}",
        ),
        _find_phones,
    ),
    Finder(
        "phone",
        (_DIGITS_TRIGGER, build_cue_trigger("phone", CONTACT) + "|(?i:(?:my|his|her|our|their) (?:\\w+ )?number)"),
        _find_phones,
    ),
)
