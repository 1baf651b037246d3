"""Detects e-mail addresses, IP addresses, and the numbers that have a checksum or a fixed structure."""

import ipaddress
import re
from collections.abc import Iterator
from functools import cache

from stdnum import numdb
from stdnum.cn import ric
from stdnum.iso7064 import mod_97_10
from stdnum.us import ssn

from toolhub.redaction.detection.cues import IDENTIFIER, VERSION, build_cue_trigger, find_cue
from toolhub.redaction.detection.spans import Finder, Range

# A pattern starts with a character class, not a lookbehind, because `re` then skips to it much faster.
# Latin, Greek and Cyrillic. Chinese text has no spaces, so its characters must end an address.
_LETTER = "A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u0370-\u04ff"
_DOMAIN = re.compile(rf"@(?:[{_LETTER}0-9-]{{1,63}}+\.){{1,8}}(xn--[a-z0-9-]++|[{_LETTER}]{{2,24}}+)")
# Matched against the reversed text before the @.
_REVERSED_LOCAL_PART = re.compile(rf"(?:[.+%'-]*+[{_LETTER}0-9_]++)++")
_FILE_EXTENSIONS = frozenset({"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "json", "service", "tgz"})
_URL_USER = re.compile(r"://[^\s/@:]*+:[^\s/@]*+\Z")

_CARD = re.compile(
    r"\d(?<![\w+]\d)(?<!\d\.\d)(?:\d{11,18}+"
    r"|\d{3}( {1,2}|[.\n-]| - )(?:\d{6}\1\d{4,5}+|\d{4}\1\d{4}(?:\1\d{1,4}+){0,2})"
    r"|\d{5} \d{13}|(?P<irregular>(?:[ -]?\d){12,18}+))(?!\w|\.\d)",
    re.ASCII,
)
_CARD_ISSUER = re.compile(
    rb"4\d{12}(?:\d{3})?|(?:5[0-8]|2[2-7]|35|6\d)\d{14}|3[47]\d{13}|3[0689]\d{12}|(?:1800|2131)\d{11}|62\d{15,17}"
)
_LUHN_DOUBLED_DIGITS = bytes.maketrans(b"0123456789", b"0246813579")

_IBAN = re.compile(r"[0-9](?<=([A-Za-z]{2}).)(?<![A-Za-z0-9]...)[0-9](?=[ -]?[A-Za-z0-9]{4})")
_SSN = re.compile(r"\d(?<![\w.]\d)(?<!\d-\d)\d\d([ .-]?)\d\d\1\d{4}(?!\w|[.-]\d)", re.ASCII)
_RESIDENT_ID_TAIL = r"\d{5}[ -]?(?:19|20)\d\d[ -]?[01]\d[ -]?[0-3]\d[ -]?\d{3}[\dXx]"
_RESIDENT_ID = re.compile(rf"[1-8](?<!\w.)(?:{_RESIDENT_ID_TAIL}|(?P<old>\d{{7}}[01]\d[0-3]\d{{4}}))(?!\w)", re.ASCII)
_IPV4 = re.compile(r"\d(?<!\w\d)(?<!\d\.\d)\d{0,2}+(?:\.\d{1,3}+){3}(?!\w|\.\d)", re.ASCII)
_IPV6 = re.compile(
    r"(?<!\w)(?<![0-9a-f:]:)(?:[0-9a-f]{0,4}+:){2,7}(?:\d+(?:\.\d+){3}|[0-9a-f]{0,4}+)(?!\w)", re.A | re.I
)


def _find_emails(text: str, key_cue: str) -> Iterator[Range]:
    for domain in _DOMAIN.finditer(text):
        at_index = domain.start()
        window = text[max(0, at_index - 128) : at_index]
        local_part = _REVERSED_LOCAL_PART.match(window[::-1])
        if local_part and domain[1] not in _FILE_EXTENSIONS and not ("://" in window and _URL_USER.search(window)):
            yield at_index - local_part.end(), domain.end()


def has_luhn_checksum(digits: bytes) -> bool:
    """Equivalent to `stdnum.luhn.is_valid`, which is too slow for a text that consists of digits."""
    return (sum(digits[::-2] + digits[-2::-2].translate(_LUHN_DOUBLED_DIGITS)) - ord("0") * len(digits)) % 10 == 0


def _is_card(text: str, start: int, end: int, key_cue: str, *, needs_cue: bool) -> bool:
    digits = text[start:end].encode().translate(None, b" .\n-")
    if not 12 <= len(digits) <= 19 or digits[0] == ord("0") or not has_luhn_checksum(digits):
        return False
    has_issuer = not needs_cue and _CARD_ISSUER.fullmatch(digits)
    if has_issuer and len(digits) < end - start:
        return True
    cue = find_cue(text, start) or key_cue
    return cue == "credit_card" or bool(has_issuer and cue not in (IDENTIFIER, "phone"))


def _find_cards(text: str, key_cue: str) -> Iterator[Range]:
    position = 0
    while match := _CARD.search(text, position):
        start, end = match.span()
        position = start + 4
        if _is_card(text, start, end, key_cue, needs_cue=bool(match["irregular"])):
            yield start, end
            position = end
        # The last group may be an expiry month or a security code.
        elif match[1] and (end := text.rfind(match[1], start, end)) - start > 16:
            if _is_card(text, start, end, key_cue, needs_cue=False):
                yield start, end
                position = end
        elif match["irregular"] and not text[end - 4 : end].isdigit():
            position = max(position, match.end() - 8)


@cache
def _compile_account_pattern(country: str) -> re.Pattern[str] | None:
    """Return a pattern for the part of an IBAN after its check digits, from the registry's format, such as 4!a14!n."""
    structure = numdb.get("iban").info(country)[0][1].get("bban", "")
    length = sum(map(int, re.findall(r"\d+", structure)))
    return re.compile(rf"(?:[ -]?[A-Za-z0-9]){{{length}}}(?![A-Za-z0-9])") if length else None


def _find_ibans(text: str, key_cue: str) -> Iterator[Range]:
    for match in _IBAN.finditer(text):
        pattern = _compile_account_pattern(match[1].upper())
        account = pattern and pattern.match(text, match.end())
        if account and mod_97_10.is_valid((account[0].replace(" ", "").replace("-", "") + match[1] + match[0]).upper()):
            yield match.start(1), account.end()


def _find_ssns(text: str, key_cue: str) -> Iterator[Range]:
    for match in _SSN.finditer(text):
        cue = find_cue(text, match.start()) or key_cue
        if cue == "us_ssn" or (match[1] == "-" and cue not in (IDENTIFIER, "phone") and ssn.is_valid(match[0])):
            yield match.span()


def _find_resident_ids(text: str, key_cue: str) -> Iterator[Range]:
    for match in _RESIDENT_ID.finditer(text):
        number = match[0].replace(" ", "").replace("-", "").upper()
        has_checksum = not match["old"] and ric.calc_check_digit(number) == number[-1]
        if (has_checksum and number[10:12] <= "12" and number[12:14] <= "31") or (
            (find_cue(text, match.start()) or key_cue) == "cn_resident_id"
        ):
            yield match.span()


def _find_ipv4_addresses(text: str, key_cue: str) -> Iterator[Range]:
    for match in _IPV4.finditer(text):
        start = match.start()
        if max(map(int, match[0].split("."))) > 255:
            continue
        # As in the user agent Chrome/120.0.0.0.
        is_product_version = text[start - 1 : start] == "/" and match[0].endswith(".0.0") and text[start - 2].isalpha()
        if not is_product_version and (find_cue(text, start) or key_cue) != VERSION:
            yield match.span()


def _find_ipv6_addresses(text: str, key_cue: str) -> Iterator[Range]:
    for match in _IPV6.finditer(text):
        address = match[0] if match[0].endswith("::") else match[0].rstrip(":")
        groups = address.split(":")
        # Excludes slices and scoped names in source code, and fingerprints.
        if max(map(len, groups)) < 4 or not any(map(str.isdigit, address)) or (len(groups) < 8 and "::" not in address):
            continue
        try:
            ipaddress.IPv6Address(address)
        except ValueError:
            continue
        yield match.start(), match.start() + len(address)


FINDERS = (
    Finder("email", (rf"@[{_LETTER}0-9-]+\.",), _find_emails),
    Finder("cn_resident_id", (_RESIDENT_ID_TAIL,), _find_resident_ids),
    Finder(
        "cn_resident_id",
        (r"\d{15}", r"身份证|身分證|证件号|(?i:id.?card|(?:resident|national).?id)"),
        _find_resident_ids,
    ),
    Finder("iban", (r"(?:\b|_|\\[bfnrt])[A-Za-z]{2}\d\d(?:[ -]?[A-Za-z0-9]){11}",), _find_ibans),
    Finder(
        "credit_card",
        (r"(?:^|[^\w+]|\\[bfnrt])[1-9](?:[ -]?\d){11}|\d{4}(?:(?:[ .\n-]{1,3}|\\+n)\d{4,6}){2}",),
        _find_cards,
    ),
    Finder("us_ssn", (r"\d{3}-\d\d-\d{4}",), _find_ssns),
    Finder("us_ssn", (r"\d{3}[ .]?\d\d[ .]?\d{4}", build_cue_trigger("us_ssn")), _find_ssns),
    Finder("ip_address", (r"\d\.\d{1,3}\.\d{1,3}\.\d",), _find_ipv4_addresses),
    Finder("ip_address", (r"(?i:[0-9a-f]::|::[0-9a-f]|(?::[0-9a-f]{1,4}){6})",), _find_ipv6_addresses),
)
