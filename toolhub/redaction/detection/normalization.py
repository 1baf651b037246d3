"""Decodes the spellings that would hide a value: full-width and zero-width characters, JSON and percent escapes."""

import re
from bisect import bisect_right

_ZERO_WIDTH = "\u00ad\u034f\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
_SPACES = "\u00a0\u2002\u2003\u2007\u2008\u2009\u200a\u202f\u3000"
_DASHES = "\u2010\u2011\u2012\u2013\u2212"
_REPLACEMENTS = {
    **{chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},
    **dict.fromkeys(_SPACES, " "),
    **dict.fromkeys(_DASHES, "-"),
}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "/": "/"}
_VARIANTS = f"{_ZERO_WIDTH}{_SPACES}{_DASHES}\uff01-\uff5e"
_ZERO_WIDTH_CHARACTER = re.compile(f"[{_ZERO_WIDTH}]")
# A run of backslashes is one escape at any depth of nested JSON.
_ENCODED_CHARACTER = re.compile(
    rf"[\\%{_VARIANTS}](?:(?<=\\)\\*+(?:u[0-9a-fA-F]{{4}}|[nrt/])?|(?<=%)(?:25)?[2-7][0-9a-fA-F]|(?<![\\%]))"
)

# RE2 expressions. The first matches every text that normalization changes. The others match where the change may make
# the trigger of a detector match.
ENCODED_TRIGGER = rf"[{_VARIANTS}]|\\[nrtu/]|%[2-7][0-9a-fA-F]"
HIDDEN_DATA_TRIGGER = rf"[{_VARIANTS}]|\\u|%[2-7][0-9a-fA-F]"
HIDDEN_CREDENTIAL_TRIGGER = (
    f"[!-~][{_ZERO_WIDTH}]+[!-~]|[\uff10-\uff19\uff21-\uff3a\uff41-\uff5a]"
    r"|(?i:\\u(?:00(?:2[27bdef]|3[0-9ad]|[4-7]|ad)|200[b-f]|206|feff|ff[1-5][0-9])"
    r"|(?:token|secret|key|password)(?:%22)?%(?:25)?3[ad]|%3a%2f%2f[\w.-]*%3a)"
)


class NormalizedText:
    def __init__(self, original: str) -> None:
        # From each offset of `text` onwards, the original is ahead by the shift at the same index.
        self._offsets = [0]
        self._shifts = [0]
        self.text = _ENCODED_CHARACTER.sub(self._decode_character, original)

    def get_original_range(self, start: int, end: int) -> tuple[int, int]:
        return self._get_original_offset(start), self._get_original_offset(end)

    def _get_original_offset(self, offset: int) -> int:
        return offset + self._shifts[bisect_right(self._offsets, offset) - 1]

    def _decode_character(self, match: re.Match[str]) -> str:
        character = encoded = match[0]
        if encoded[0] == "%":
            character = chr(int(encoded[-2:], 16))
        elif encoded[-1] == "\\":
            return encoded
        elif encoded[0] == "\\":
            character = _ESCAPES.get(encoded[-1]) or chr(int(encoded[-4:], 16))
        character = _REPLACEMENTS.get(character) or ("" if _ZERO_WIDTH_CHARACTER.match(character) else character)
        if removed_count := len(encoded) - len(character):
            self._shifts.append(self._shifts[-1] + removed_count)
            self._offsets.append(match.end() - self._shifts[-1])
        return character
