"""Removes known secret values from text and JSON."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec
from ahocorasick_rs import BytesAhoCorasick, MatchKind

MASK = "[secret]"
# A shorter secret, such as a PIN, may equal an unrelated amount or word. It is masked in text only as a separate token,
# and as a number only in a field that has a secret's name.
DISTINCTIVE_LENGTH = 8
# With more secrets than this, one Aho-Corasick pass replaces the pass for each secret.
_MAX_SEPARATE_PASSES = 32
_TOKEN_START, _TOKEN_END = r"(?<![A-Za-z0-9_-])(?<!\d[.,])", r"(?![A-Za-z0-9_-]|[.,]\d)"


class _MultiPatternReplacer:
    """Replaces many strings in time that is linear in the length of the text."""

    _START, _END = re.compile(_TOKEN_START.encode()), re.compile(_TOKEN_END.encode())

    def __init__(self, masks: Mapping[str, str], *, whole_tokens: bool) -> None:
        self._masks, self._whole_tokens = list(masks.values()), whole_tokens
        # A match that is not a whole token must not hide an overlapping one that is.
        kind = MatchKind.Standard if whole_tokens else MatchKind.LeftmostLongest
        self._automaton = BytesAhoCorasick(map(str.encode, masks), matchkind=kind)

    def replace_matches(self, text: str) -> str:
        content = text.encode(errors="surrogatepass")
        matches = self._automaton.find_matches_as_indexes(content, overlapping=self._whole_tokens)
        if self._whole_tokens:
            matches = [m for m in matches if self._START.match(content, m[1]) and self._END.match(content, m[2])]
            matches.sort(key=lambda match: (match[1], -match[2]))
        parts, offset = [], 0
        for index, start, end in matches:
            if start >= offset:
                parts += [content[offset:start], self._masks[index].encode()]
                offset = end
        return b"".join([*parts, content[offset:]]).decode(errors="surrogatepass") if parts else text


class Scrubber:
    def __init__(self, secrets: Iterable[str] = (), names: Iterable[str] = (), masks: Mapping[str, str] = {}) -> None:
        """`masks` has further secrets, each with the text that replaces it in place of MASK."""
        self.secrets = frozenset(filter(None, (*secrets, *masks)))
        self._names, self._masks = frozenset(names), masks

    @cached_property
    def _encoded_forms(self) -> dict[str, str]:
        encoded_forms = {
            encoded_form: self._masks.get(secret, MASK)
            for secret in self.secrets
            for encoded_form in _list_encoded_forms(secret)
        }
        return dict(sorted(encoded_forms.items(), key=lambda item: len(item[0]), reverse=True))

    @cached_property
    def _replacers(self) -> tuple[_MultiPatternReplacer, _MultiPatternReplacer]:
        """The replacers of the distinctive and of the short forms."""
        long_forms = {form: mask for form, mask in self._encoded_forms.items() if len(form) >= DISTINCTIVE_LENGTH}
        short_forms = {form: mask for form, mask in self._encoded_forms.items() if len(form) < DISTINCTIVE_LENGTH}
        return _MultiPatternReplacer(long_forms, whole_tokens=False), _MultiPatternReplacer(
            short_forms, whole_tokens=True
        )

    def copy_with_secrets(self, secrets: Iterable[str], names: Iterable[str] = ()) -> Scrubber:
        return Scrubber(self.secrets.union(secrets), self._names.union(names), self._masks)

    def copy_with_masks(self, masks: Mapping[str, str]) -> Scrubber:
        return Scrubber(self.secrets, self._names, {**self._masks, **masks}) if masks else self

    def scrub_text(self, text: str, *, include_short: bool = True) -> str:
        if len(self.secrets) > _MAX_SEPARATE_PASSES:
            long_replacer, short_replacer = self._replacers
            text = long_replacer.replace_matches(text)
            return short_replacer.replace_matches(text) if include_short else text
        for encoded_form, mask in self._encoded_forms.items():
            if len(encoded_form) >= DISTINCTIVE_LENGTH:
                text = text.replace(encoded_form, mask)
            elif include_short and encoded_form in text:
                text = re.sub(_TOKEN_START + re.escape(encoded_form) + _TOKEN_END, mask, text)
        return text

    def contains_secret(self, content: bytes, min_length: int = 1) -> bool:
        return any(
            encoded_form.encode() in content for encoded_form in self._encoded_forms if len(encoded_form) >= min_length
        )

    def scrub_value(self, value: Any) -> Any:
        if len(self.secrets) > _MAX_SEPARATE_PASSES:
            scrubbed = self._scrub_recursively(value, "")
            return value if scrubbed == value else scrubbed
        has_secret = self.secrets and self.contains_secret(msgspec.json.encode(value))
        return self._scrub_recursively(value, "") if has_secret else value

    def _scrub_recursively(self, value: Any, name: str) -> Any:
        if isinstance(value, str):
            return self.scrub_text(value)
        if isinstance(value, dict):
            return {
                self.scrub_text(key, include_short=False): self._scrub_recursively(item, key)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self._scrub_recursively(item, name) for item in value]
        is_secret = str(value) in self.secrets and (
            len(str(value)) >= DISTINCTIVE_LENGTH or normalize_field_name(name) in self._names
        )
        return self._masks.get(str(value), MASK) if is_secret else value


def normalize_field_name(name: str) -> str:
    """Return the same string for card_token, cardToken and card-token."""
    return name.lower().replace("_", "").replace("-", "")


def iter_leaves(value: Any) -> Iterator[Any]:
    """Yield every string and number in a JSON value."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield value


def iter_leaf_strings(value: Any) -> Iterator[str]:
    return map(str, iter_leaves(value))


def _list_encoded_forms(secret: str) -> set[str]:
    """Return `secret` with its URL-encoded and JSON-escaped forms, any of which an upstream may echo."""
    return {secret, quote(secret, safe=""), quote_plus(secret), msgspec.json.encode(secret).decode()[1:-1]}
