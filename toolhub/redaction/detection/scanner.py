"""Finds spans in a text. One RE2 set selects the finders that can match, so a clean text costs a single pass."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import re2

from toolhub.redaction.detection import credentials, normalization
from toolhub.redaction.detection.spans import PLACEHOLDER, Finder, Range, Span, merge_spans

_MAX_PROGRAM_SIZE = 10_000
_BLOCK_LENGTH = 8192
# Exceeds the length of any personal data, together with its cue.
_BLOCK_MARGIN = 640
_KEY_WORDS = {"phone": b"phone", "contact": b"contact", "us_ssn": b"ssn", "cn_resident_id": b"idcard"}
_KEY_SEPARATORS = str.maketrans("", "", "_- ")
_MEMBER = re.compile(r'"([^"\\\n]{1,200}+)"\s*+:\s*+(?=(\S))')
_JSON_DECODER = json.JSONDecoder()
# Every built-in match has four digits or hyphens, a long word, or a symbol. The non-ASCII symbols are the first bytes
# of the characters that normalization changes.
_SYMBOLS = b"@:=%\\\xc2\xcd\xe2\xe3\xef"
_AT_SIGN = ord("@")
_SIGNAL_CLASSES = bytes.maketrans(_SYMBOLS, b"@" * len(_SYMBOLS))
_NON_SIGNALS = bytes(set(range(256)).difference(_SYMBOLS, b"0123456789-"))
_WORD_CLASSES = re.sub(rb"[\w.~+/-]", b"a", bytes(range(256)))
_LONG_WORD = b"a" * 15


def _build_options() -> Any:
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = 64 << 20
    return options


def validate_pattern(pattern: str) -> str | None:
    """Return why `pattern` cannot be used, or None."""
    try:
        expression = re2.compile(pattern, _build_options())
    except UnicodeEncodeError:
        return "The pattern contains an unpaired surrogate."
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        return f"The pattern is not valid RE2 syntax, which has no lookarounds or backreferences: {reason}."
    if expression.programsize > _MAX_PROGRAM_SIZE:
        return f"The pattern compiles to {expression.programsize} instructions, and the limit is {_MAX_PROGRAM_SIZE}."
    # The second sample has the positions at which \b and \B match.
    if any(match.start() == match.end() for sample in ("", "ab ") for match in expression.finditer(sample)):
        return "The pattern matches the empty string."
    return None


def normalize_key(key: str) -> str:
    return key.translate(_KEY_SEPARATORS).lower()


def _find_pattern(expression: Any, text: str, key_cue: str) -> Iterator[Range]:
    # RE2 needs valid UTF-8. Each unpaired surrogate becomes one question mark, which preserves the offsets.
    text = text.encode(errors="replace").decode()
    placeholders = PLACEHOLDER.finditer(text)
    placeholder = next(placeholders, None)
    for match in expression.finditer(text):
        start, end = match.span()
        while placeholder and placeholder.end() <= start:
            placeholder = next(placeholders, None)
        is_inside = placeholder and placeholder.start() <= start and end <= placeholder.end()
        # An id in brackets, such as [E123456], has the syntax of a mask but is still a value.
        if start < end and not (is_inside and placeholder and _is_generated(placeholder[0], text[start:end])):
            yield start, end


def _is_generated(placeholder: str, matched_text: str) -> bool:
    has_digit = any(map(str.isdigit, matched_text))
    return not has_digit or (matched_text not in (placeholder, placeholder[1:-1]) and not placeholder.isupper())


class _Plan(NamedTuple):
    finders: tuple[Finder, ...]
    is_encoded: bool
    may_hide_value: bool
    has_field: bool


class Scanner:
    """Immutable apart from its caches, and safe to share between threads."""

    def __init__(self, detectors: frozenset[str], fields: tuple[str, ...], patterns: tuple[tuple[str, str], ...]):
        self._credential_cues = ("credential", credentials.AUTHORIZATION) if "credential" in detectors else ()
        self.fields = {normalize_key(field): field for field in fields}
        self.has_patterns = bool(patterns)
        finders = list(credentials.FINDERS)
        if detectors - {"credential"}:
            from toolhub.redaction.detection import identifiers, phones  # noqa: PLC0415

            finders += *identifiers.FINDERS, *phones.FINDERS
        self._finders = [finder for finder in finders if finder.type in detectors]
        self._finders += (
            Finder(name, (pattern,), partial(_find_pattern, re2.compile(pattern, _build_options())))
            for name, pattern in patterns
        )
        # These types are also searched before normalization, where an escape is a part of the value.
        self._literal_types = {"credential", *dict(patterns)}
        is_default = detectors == {"credential"} and not fields and not patterns
        self._hidden_trigger = (
            normalization.HIDDEN_CREDENTIAL_TRIGGER if is_default else normalization.HIDDEN_DATA_TRIGGER
        )
        names = "|".join(
            "[_ -]*".join(re2.escape(json.dumps(c, ensure_ascii=False)[1:-1]) for c in name) for name in self.fields
        )
        self._field_trigger = rf'(?i:{names})[_ -]*\\*"(?:\s|\\+[nrt])*:'
        triggers = [normalization.ENCODED_TRIGGER, self._hidden_trigger, *([self._field_trigger] if fields else [])]
        triggers += (trigger for finder in self._finders for trigger in finder.triggers)
        self._triggers = list(dict.fromkeys(triggers))
        trigger_set = re2.Set.SearchSet(_build_options())
        for trigger in self._triggers:
            trigger_set.Add(trigger)
        trigger_set.Compile()
        self._match_triggers = trigger_set.Match
        self._get_plan = lru_cache(maxsize=1024)(self._build_plan)

    def may_match(self, content: bytes) -> bool:
        """Return False only if no detector or field can match in the JSON document `content`."""
        if not (indexes := self._match_triggers(content)):
            return False
        plan = self._get_plan(*indexes)
        if plan.may_hide_value and not plan.finders and not plan.has_field:
            plan = self._plan_scan(normalization.NormalizedText(content.decode(errors="replace")).text)
        return bool(plan.finders) or plan.has_field

    def find_spans(self, text: str, key_cue: str = "") -> list[Span]:
        if key_cue:
            # The key stands in for the cue word that a trigger may require.
            plan = self._plan_scan(text, _KEY_WORDS.get(key_cue, b""))
        else:
            content = text.encode("utf-8", "replace")
            # Most short strings are plain words, which two translations recognize faster than one call of RE2.
            if len(content) < 400 and not self.has_patterns:
                signals = content.translate(_SIGNAL_CLASSES, _NON_SIGNALS)
                is_plain = len(signals) < 4 and _AT_SIGN not in signals
                if is_plain and content.translate(_WORD_CLASSES).find(_LONG_WORD) < 0:
                    return []
            if not (indexes := self._match_triggers(content)):
                return []
            plan = self._get_plan(*indexes)
        finders, is_encoded, may_hide_value, has_field = plan
        spans = list(self._find_fields(text)) if has_field else []
        if is_encoded and (finders or may_hide_value or has_field or self.has_patterns):
            spans += self._find_encoded_spans(text, key_cue)
            finders = tuple(finder for finder in finders if finder.type in self._literal_types)
        if finders:
            spans += self._run_finders(text, key_cue, finders)
        if key_cue and key_cue in self._credential_cues and (found := credentials.find_keyed_credential(text, key_cue)):
            spans.insert(0, Span(*found, "credential"))
        return merge_spans(spans) if len(spans) > 1 else spans

    def _find_encoded_spans(self, text: str, key_cue: str) -> Iterator[Span]:
        normalized = normalization.NormalizedText(text)
        finders = self._plan_scan(normalized.text, _KEY_WORDS.get(key_cue, b"")).finders
        for start, end, type_name in self._run_finders(normalized.text, key_cue, finders):
            yield Span(*normalized.get_original_range(start, end), type_name)

    def _run_finders(self, text: str, key_cue: str, finders: tuple[Finder, ...]) -> list[Span]:
        spans: list[Span] = []
        if len(text) > _BLOCK_LENGTH:
            literal_finders = tuple(finder for finder in finders if finder.type in self._literal_types)
            spans += self._find_block_spans(text, key_cue) if literal_finders != finders else ()
            finders = literal_finders
        for type_name, _, find_ranges in finders:
            for start, end in find_ranges(text, key_cue):
                spans.append(tuple.__new__(Span, (start, end, type_name)))
        return spans

    def _find_block_spans(self, text: str, key_cue: str) -> Iterator[Span]:
        """Prefilter a long text block by block. Credentials and patterns are excluded, as their length is unbounded."""
        for block_start in range(0, len(text), _BLOCK_LENGTH):
            offset = max(0, block_start - _BLOCK_MARGIN)
            window = text[offset : block_start + _BLOCK_LENGTH + _BLOCK_MARGIN]
            for finder in self._plan_scan(window, _KEY_WORDS.get(key_cue, b"")).finders:
                if finder.type not in self._literal_types:
                    for start, end in finder.find_ranges(window, key_cue):
                        if 0 <= offset + start - block_start < _BLOCK_LENGTH:
                            yield Span(offset + start, offset + end, finder.type)

    def _find_fields(self, text: str) -> Iterator[Span]:
        """Find the fields of JSON that is embedded in other text, or truncated."""
        position = 0
        while match := _MEMBER.search(text, position):
            start = position = match.end()
            if not (field := self.fields.get(normalize_key(match[1]))):
                continue
            try:
                value, position = _JSON_DECODER.raw_decode(text, start)
            except ValueError:
                if not PLACEHOLDER.match(text, start):
                    # The end of an invalid value is unknown.
                    yield Span(start, len(text), field)
                    return
                continue
            if not is_exempt(value):
                quote_length = int(isinstance(value, str))
                yield Span(start + quote_length, position - quote_length, field)

    def _plan_scan(self, text: str, cue_word: bytes = b"") -> _Plan:
        content = text.encode(errors="replace")
        indexes = self._match_triggers(content) or []
        if cue_word:
            indexes += self._match_triggers(cue_word) or []
        return self._get_plan(*indexes)

    def _build_plan(self, *indexes: int) -> _Plan:
        matched = {self._triggers[index] for index in indexes}
        finders = {finder.find_ranges: finder for finder in self._finders if matched.issuperset(finder.triggers)}
        return _Plan(
            tuple(finders.values()),
            normalization.ENCODED_TRIGGER in matched,
            self._hidden_trigger in matched,
            self._field_trigger in matched,
        )


def is_exempt(value: Any) -> bool:
    """Return whether the value of a configured field stays as it is."""
    return value is None or (isinstance(value, str) and (not value or bool(PLACEHOLDER.fullmatch(value))))


compile_scanner = lru_cache(maxsize=256)(Scanner)
