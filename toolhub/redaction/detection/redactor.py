"""Replaces personal data and credentials in JSON values."""

import json
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from types import MappingProxyType
from typing import Any

import msgspec

from toolhub.common.exact_json import encode_json, parse_number, to_builtins
from toolhub.redaction.detection.cues import classify_key
from toolhub.redaction.detection.names import DETECTORS
from toolhub.redaction.detection.scanner import Scanner, compile_scanner, is_exempt, normalize_key, validate_pattern
from toolhub.redaction.detection.spans import Span, format_label, splice_text

__all__ = ["DETECTORS", "Redactor", "Span", "format_label", "validate_pattern"]

type Replace = Callable[[str, Any], str]

# Containers down to this depth are prefiltered, so a large result with one match is not traversed in full.
_PREFILTER_DEPTH = 3
_NUMBER_CUES = ("phone", "credit_card", "us_ssn", "cn_resident_id")
_JSON_START = re.compile(r'\s*+[\[{"]')
_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:\s*+)?|[\[\]{}]|-?[0-9][0-9.eE+-]*+')
_JSON_DECODER = json.JSONDecoder(parse_float=parse_number)
_validate_json_lines = msgspec.json.Decoder(msgspec.Raw).decode_lines


class Redactor:
    def __init__(
        self,
        detectors: Iterable[str] = (),
        fields: Iterable[str] = (),
        patterns: Mapping[str, str] = MappingProxyType({}),
    ) -> None:
        self._detectors = frozenset(detectors)
        self._fields = tuple(fields)
        self._patterns = tuple(patterns.items())
        if unknown := self._detectors.difference(DETECTORS):
            raise ValueError(f"Unknown detectors: {', '.join(sorted(unknown))}. Choose from {', '.join(DETECTORS)}.")

    @cached_property
    def _scanner(self) -> Scanner:
        return compile_scanner(self._detectors, self._fields, self._patterns)

    def find_spans(self, text: str) -> list[Span]:
        """Return sorted, disjoint spans, with offsets in code points."""
        return self._scanner.find_spans(text)

    def redact_value(self, value: Any, replace: Replace) -> Any:
        """Return a copy of `value` with `replace(type, original)` for each match, or `value` itself if none is found.

        Raises RecursionError if a value that may contain a match is nested too deeply.
        """
        return _Traversal(self._scanner, replace).redact_value(value, "", 0)


class _Traversal:
    def __init__(self, scanner: Scanner, replace: Replace) -> None:
        self._scanner = scanner
        self._replace = replace
        self._redacted_keys: dict[str, str] = {}

    def redact_value(self, value: Any, cue: str, depth: int) -> Any:
        if isinstance(value, str):
            return self._redact_text(value, cue)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int | float | Decimal):
            return self._redact_number(value, cue) if cue in _NUMBER_CUES else value
        if depth <= _PREFILTER_DEPTH and not cue and self._is_clean(value):
            return value
        if isinstance(value, dict):
            return self._redact_object(value, cue, depth + 1)
        if isinstance(value, list | tuple):
            items = [self.redact_value(item, _get_item_cue(cue), depth + 1) for item in value]
            return value if all(new is old for new, old in zip(items, value, strict=True)) else items
        builtins = to_builtins(value)
        redacted = self.redact_value(builtins, cue, depth)
        return value if redacted is builtins else redacted

    def _is_clean(self, value: Any) -> bool:
        # A pattern may have anchors or match quotes, so it cannot be searched in encoded JSON.
        if self._scanner.has_patterns:
            return False
        try:
            return not self._scanner.may_match(encode_json(value))
        except UnicodeEncodeError:
            return False

    def _redact_object(self, members: dict[Any, Any], parent_cue: str, depth: int) -> dict[Any, Any]:
        result = {}
        is_changed = False
        suffixes: dict[str, int] = {}
        for key, value in members.items():
            name = str(key)
            if field := self._get_field(name):
                new_value = value if is_exempt(value) else self._replace(field, value)
            else:
                new_value = self.redact_value(value, classify_key(name, parent_cue), depth)
            new_name = self._redact_key(name)
            new_key = key if new_name == name else _make_unique(new_name, members, suffixes)
            result[new_key] = new_value
            is_changed = is_changed or new_value is not value or new_key is not key
        return result if is_changed else members

    def _get_field(self, key: str) -> str | None:
        return self._scanner.fields.get(normalize_key(key)) if self._scanner.fields else None

    def _redact_key(self, key: str) -> str:
        if key not in self._redacted_keys:
            self._redacted_keys[key] = self._redact_text(key, "")
        return self._redacted_keys[key]

    def _redact_number(self, number: int | float | Decimal | str, cue: str) -> Any:
        text = str(number).removesuffix(".0")
        redacted = self._redact_text(text, cue) if text.isdigit() else text
        return number if redacted is text else redacted

    def _redact_text(self, text: str, cue: str) -> str:
        scanner = self._scanner
        if cue != "credential" and _JSON_START.match(text):
            if not cue and not scanner.has_patterns and not scanner.may_match(text.encode(errors="replace")):
                return text
            if _is_json(text):
                return splice_text(text, self._find_json_edits(text, cue))
        if not (spans := scanner.find_spans(text, cue)):
            return text
        return splice_text(text, [(start, end, self._replace(name, text[start:end])) for start, end, name in spans])

    def _find_json_edits(self, text: str, cue: str) -> Iterator[tuple[int, int, str]]:
        """Edit tokens instead of decoding `text`, which would lose its formatting and its duplicate keys."""
        container_cues = [cue]
        keys: set[str] = set()
        new_keys: dict[str, str] = {}
        suffixes: dict[str, int] = {}
        position = 0
        while match := _JSON_TOKEN.search(text, position):
            start, position = match.span()
            token = match[1] or match[0]
            if token in ("[", "{"):
                container_cues.append(cue := _get_item_cue(cue))
            elif token in ("]", "}"):
                container_cues.pop()
                cue = container_cues[-1]
            elif not match[1]:
                if cue in _NUMBER_CUES and (redacted := self._redact_number(token, cue)) is not token:
                    yield start, position, _quote_string(redacted)
            elif not match[2]:
                value = _unquote_string(token)
                if (redacted := self._redact_text(value, cue)) is not value:
                    yield start, position, json.dumps(redacted, ensure_ascii=token.isascii())
            else:
                key = _unquote_string(token)
                cue = classify_key(key, container_cues[-1])
                if (redacted := self._redact_key(key)) != key:
                    keys = keys or {_unquote_string(other[1]) for other in _JSON_TOKEN.finditer(text) if other[2]}
                    if key not in new_keys:
                        new_keys[key] = _make_unique(redacted, keys, suffixes)
                    yield start, match.end(1), _quote_string(new_keys[key])
                if field := self._get_field(key):
                    value, position = _JSON_DECODER.raw_decode(text, position)
                    if not is_exempt(value):
                        yield match.end(), position, _quote_string(self._replace(field, value))


def _get_item_cue(cue: str) -> str:
    """An array under a key such as `api_key` holds scopes or validation messages, not a credential."""
    return "" if cue == "credential" else cue


def _make_unique(key: str, existing_keys: Container[str], suffixes: dict[str, int]) -> str:
    """Return `key`, or `key (2)` and so on if it is taken. `suffixes` holds the last suffix of each key."""
    while True:
        suffix = suffixes[key] = suffixes.get(key, 0) + 1
        candidate = key if suffix == 1 else f"{key} ({suffix})"
        if candidate not in existing_keys:
            return candidate


def _is_json(text: str) -> bool:
    try:
        _validate_json_lines(text)
    except msgspec.DecodeError, UnicodeEncodeError, RecursionError:
        return False
    return True


def _unquote_string(token: str) -> str:
    return json.loads(token) if "\\" in token else token[1:-1]


def _quote_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
