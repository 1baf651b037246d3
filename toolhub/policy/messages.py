"""A rule's message, in which `{…}` holds an expression, and `{{` and `}}` stand for braces."""

import re
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from toolhub.common.rules.engine import RuleError
from toolhub.common.templating import as_text

_MAX_VALUE_CHARACTERS = 300
_LITERAL = re.compile(r"(?:[^{]|\{\{)*")
# A CEL string literal, or a brace outside one.
_STRING_OR_BRACE = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[{}]""")


class MessagePart(NamedTuple):
    text: str
    is_expression: bool
    offset: int


class UnclosedPlaceholder(RuleError):
    def __init__(self, offset: int) -> None:
        super().__init__(_("has a “{” that is not closed. For the character itself, write “{{”."))
        self.offset = offset


@lru_cache(maxsize=4096)
def parse_message(message: str) -> tuple[MessagePart, ...]:
    return tuple(_iter_parts(message))


def format_value(value: Any) -> str:
    if isinstance(value, list):
        text = ", ".join(map(format_value, value[:_MAX_VALUE_CHARACTERS]))
    elif isinstance(value, datetime):
        text = value.isoformat().replace("+00:00", "Z")
    elif isinstance(value, float):
        # Binary arithmetic would otherwise show 200 * 1.1 as 220.00000000000003.
        text = f"{value:.15g}"
    else:
        text = as_text(value) if isinstance(value, dict | bool | None) else str(value)
    return text if len(text) <= _MAX_VALUE_CHARACTERS else text[:_MAX_VALUE_CHARACTERS] + "…"


def _iter_parts(message: str) -> Iterator[MessagePart]:
    offset = 0
    while literal := _LITERAL.match(message, offset):
        yield MessagePart(literal[0].replace("{{", "{").replace("}}", "}"), False, offset)
        if literal.end() == len(message):
            return
        offset = _find_placeholder_end(message, literal.end())
        yield MessagePart(message[literal.end() + 1 : offset - 1], True, literal.end() + 1)


def _find_placeholder_end(message: str, start: int) -> int:
    depth = 0
    for token in _STRING_OR_BRACE.finditer(message, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth == 0:
            return token.end()
    raise UnclosedPlaceholder(start)
