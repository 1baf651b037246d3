"""Detected ranges of a text, and the labels that replace them."""

import re
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import NamedTuple

type Range = tuple[int, int]
# A mask such as [EMAIL] or [secret], or a token such as [EMAIL_k3x9].
PLACEHOLDER = re.compile(r"\[(?:secret|[A-Z][A-Z0-9_]{0,199}(?:(?<=_)[a-z][a-z0-9]{0,63}|(?<=[0-9])[a-z0-9]{1,63})?)\]")


class Span(NamedTuple):
    start: int
    end: int
    type: str


class Finder(NamedTuple):
    """`find_ranges(text, key_cue)` runs only on a text that matches all of the RE2 expressions in `triggers`.

    The triggers must also match the JSON encoding of every such text, in which a newline is a backslash and an `n`.
    """

    type: str
    triggers: tuple[str, ...]
    find_ranges: Callable[[str, str], Iterable[Range]]


def format_label(type_name: str) -> str:
    return re.sub(r"[^A-Z0-9]+", "_", type_name.upper()).lstrip("0123456789_").rstrip("_") or "FIELD"


def merge_spans(spans: list[Span]) -> list[Span]:
    """Sort `spans` and join those that overlap. The type is that of the first, then longest, then earliest listed."""
    merged: list[Span] = []
    merged_end = 0
    for span in sorted(spans, key=itemgetter(0)):
        start, end, type_name = span
        if start >= merged_end:
            merged.append(span)
        elif end > merged_end:
            previous = merged[-1]
            merged[-1] = Span(previous.start, end, type_name if start == previous.start else previous.type)
        else:
            continue
        merged_end = end
    return merged


def splice_text(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """Apply sorted, disjoint (start, end, replacement) edits. Returns `text` itself if there are none."""
    parts: list[str] = []
    position = 0
    for start, end, replacement in edits:
        parts += text[position:start], replacement
        position = end
    return "".join((*parts, text[position:])) if parts else text
