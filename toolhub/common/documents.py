"""Parses YAML or JSON files into JSON values, and records the line number of each value.

Plain scalars follow YAML 1.2, so `no`, `on`, `1:30` and dates remain strings.
"""

import json
import math
import re
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

import yaml
from django.utils.translation import gettext as _

from toolhub.common import strict_json
from toolhub.common.errors import Path, Problem, ToolhubError
from toolhub.common.exact_json import parse_number

MAX_DOCUMENT_BYTES = 32 * 1024 * 1024
MAX_DOCUMENT_DEPTH = 100
MAX_VALUES_FROM_ALIASES = 1_000_000

_KEYWORD_VALUES = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,400})")
_DECIMAL = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*+[]}])", re.DOTALL)
_CODE_FENCE = re.compile(r"\A\s*+```\w*+[ \r]*+\n(.*)```\s*+\Z", re.DOTALL)
_NO_BREAK_SPACE = re.compile(r"^[ -]*+(?:[\w\"'-]++:)?\xa0", re.MULTILINE)
_STANDARD_TAG = "tag:yaml.org,2002:"


class UnreadableDocument(ToolhubError):
    http_status = 422


class Document:
    def __init__(self, content: bytes, name: str, *, keep_violations: bool = False) -> None:
        """With `keep_violations`, an invalid value is kept as a JsonViolation, for a caller that can skip the enclosing
        part.
        """
        self.name = name
        if len(content) > MAX_DOCUMENT_BYTES:
            raise self._build_error(
                None, _("The file is larger than {limit} MiB.").format(limit=MAX_DOCUMENT_BYTES >> 20)
            )
        try:
            self._text = content.decode(json.detect_encoding(content))
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise self._build_error(line, _("This is not UTF-8 text. Save the file as UTF-8.")) from None
        # Paths of keys without a value. They parse as null, which is rarely intended.
        self.blank_paths: list[Path] = []
        self._text = _CODE_FENCE.sub(r"\n\1", self._text)
        try:
            self.value = self._parse_json()
        except ValueError:
            self.value, self.blank_paths = self._yaml.value, self._yaml.blank_paths
        if not keep_violations and (violation := strict_json.find_violation(self.value, max_depth=MAX_DOCUMENT_DEPTH)):
            raise UnreadableDocument(self.format_problem(violation))

    def format_problem(self, problem: Problem) -> str:
        try:
            lines = self._yaml.lines
        except UnreadableDocument:
            lines = {}
        line_numbers = (
            lines[problem.path[:size]] for size in range(len(problem.path), 0, -1) if problem.path[:size] in lines
        )
        return str(self._build_error(next(line_numbers, None), str(problem)))

    def _parse_json(self) -> Any:
        try:
            return strict_json.loads(self._text)
        except ValueError:
            if not self._text.lstrip().startswith(("{", "[", "/")):
                raise
        # Editor settings files are JSON with comments and trailing commas.
        uncommented_text = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), self._text)
        value = strict_json.loads(_TRAILING_COMMA.sub(lambda match: match[1] or "", uncommented_text))
        self._text = uncommented_text
        return value

    @cached_property
    def _yaml(self) -> _YamlBuilder:
        builder = _YamlBuilder()
        try:
            for event in yaml.parse(self._text, yaml.CSafeLoader):
                builder.handle_event(event)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else None
            if space := _NO_BREAK_SPACE.search(self._text):
                line = min(line or 1, self._text.count("\n", 0, space.start()) + 1)
            raise self._build_error(
                line, _describe_syntax_error(error, self._text.splitlines()[(line or 1) - 1 :][:1])
            ) from None
        except yaml.YAMLError:
            raise self._build_error(None, _("The file holds control characters, so it is not YAML or JSON.")) from None
        except ValueError as error:
            raise self._build_error(builder.line, str(error)) from None
        return builder

    def _build_error(self, line: int | None, message: str) -> UnreadableDocument:
        return UnreadableDocument(f"{self.name}:{line}: {message}" if line else f"{self.name}: {message}")


def to_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(Decimal, lambda dumper, number: dumper.represent_scalar(f"{_STANDARD_TAG}float", str(number)))
# Makes the dumper quote strings that YAML 1.2 would parse as numbers, such as 1e3.
_Dumper.add_implicit_resolver(f"{_STANDARD_TAG}float", re.compile(f"(?:{_DECIMAL.pattern})$"), list("-+.0123456789"))


@dataclass
class _OpenCollection:
    value: Any
    path: Path
    anchor: str | None
    initial_value_count: int
    key: str | None = None
    is_merge_key: bool = False
    merge_sources: list[Any] = field(default_factory=list)


class _YamlBuilder:
    """Builds a value from parser events, so that limits apply before deep nesting or aliases are expanded."""

    def __init__(self) -> None:
        self.value: Any = None
        self.lines: dict[Path, int] = {}
        self.blank_paths: list[Path] = []
        self.line = 1
        self._stack: list[_OpenCollection] = []
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._enum_literals: dict[Path, str] = {}
        self._value_count = self._aliased_value_count = 0

    def handle_event(self, event: yaml.Event) -> None:
        self.line = event.start_mark.line + 1 if event.start_mark else self.line
        if (tag := getattr(event, "tag", None)) and not tag.startswith(_STANDARD_TAG):
            raise ValueError(_("YAML reads a leading “!” as a tag. Put the whole value in quotes."))
        if isinstance(event, yaml.ScalarEvent):
            self._handle_scalar(event)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self._stack) >= MAX_DOCUMENT_DEPTH:
                raise ValueError(
                    _("The file is nested more than {limit} levels deep.").format(limit=MAX_DOCUMENT_DEPTH)
                )
            empty: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._stack.append(_OpenCollection(empty, self._register_next_path(), event.anchor, self._value_count))
        elif isinstance(event, yaml.CollectionEndEvent):
            self._close_collection(self._stack.pop())
        elif isinstance(event, yaml.AliasEvent):
            self._handle_alias(event.anchor or "")

    def _handle_scalar(self, event: yaml.ScalarEvent) -> None:
        parent = self._stack[-1] if self._stack else None
        if parent and isinstance(parent.value, dict) and parent.key is None:
            parent.key, parent.is_merge_key = event.value, event.value == "<<" and not event.style
            self.lines[(*parent.path, event.value)] = self.line
            return
        is_plain = not event.style and event.tag != f"{_STANDARD_TAG}str"
        path = self._register_next_path()
        if is_plain and not event.value and path:
            self.blank_paths.append(path)
        if is_plain and path[-2:-1] == ("enum",):
            self._enum_literals[path] = event.value
        self._add_value(_resolve_plain_scalar(event.value) if is_plain else event.value, event.anchor, 1)

    def _handle_alias(self, anchor: str) -> None:
        if anchor not in self._anchors:
            raise ValueError(_("YAML reads a leading “*” as an alias, and there is none of this name. Use quotes."))
        value, size = self._anchors[anchor]
        self._aliased_value_count += size
        if self._aliased_value_count > MAX_VALUES_FROM_ALIASES:
            raise ValueError(_("Aliases expand to more than {limit:,} values.").format(limit=MAX_VALUES_FROM_ALIASES))
        self._register_next_path()
        self._value_count += size
        self._add_value(value, None, size)

    def _close_collection(self, collection: _OpenCollection) -> None:
        for merge_source in collection.merge_sources:
            if not isinstance(merge_source, dict):
                raise ValueError(_("“<<” can only merge mappings."))
            collection.value.update({key: item for key, item in merge_source.items() if key not in collection.value})
        if isinstance(collection.value, dict) and collection.value.get("type") == "string":
            self._restore_enum_literals(collection)
        self._add_value(collection.value, collection.anchor, self._value_count - collection.initial_value_count + 1)

    def _restore_enum_literals(self, schema: _OpenCollection) -> None:
        """Keep the items of a string schema's `enum`, such as `[1.10, True]`, as their source text."""
        if isinstance(choices := schema.value.get("enum"), list):
            schema.value["enum"] = [
                choice if choice is None else self._enum_literals.get((*schema.path, "enum", index), choice)
                for index, choice in enumerate(choices)
            ]

    def _register_next_path(self) -> Path:
        if not self._stack:
            return ()
        parent = self._stack[-1]
        if isinstance(parent.value, list):
            self.lines[(*parent.path, len(parent.value))] = self.line
            return (*parent.path, len(parent.value))
        if parent.key is None:
            raise ValueError(_("A key must be plain text. If a value starts with “{” or “[”, put it in quotes."))
        return (*parent.path, parent.key)

    def _add_value(self, value: Any, anchor: str | None, size: int) -> None:
        self._value_count += 1 + (len(value) // 100 if isinstance(value, str) else 0)
        if anchor:
            self._anchors[anchor] = (value, size + (len(value) // 100 if isinstance(value, str) else 0))
        if not self._stack:
            if self.value is not None and value is not None:
                raise ValueError(_("The file holds more than one YAML document. Remove the “---” between them."))
            self.value = self.value if value is None else value
            return
        parent = self._stack[-1]
        if isinstance(parent.value, list):
            parent.value.append(value)
        elif parent.is_merge_key:
            parent.merge_sources += value if isinstance(value, list) else [value]
        else:
            parent.value[parent.key] = (
                strict_json.build_duplicate_key_violation() if parent.key in parent.value else value
            )
        parent.key = None


def _resolve_plain_scalar(text: str) -> Any:
    if text in (text.lower(), text.upper(), text.capitalize()) and text.lower() in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return parse_number(text) if _DECIMAL.fullmatch(text) and math.isfinite(float(text)) else text


def _describe_syntax_error(error: yaml.MarkedYAMLError, lines: list[str]) -> str:
    message = _("This is not valid YAML or JSON: {why}.").format(why=error.problem)
    if lines and "\t" in lines[0]:
        return f"{message} " + _("Indent with spaces, not tabs.")
    if lines and "\xa0" in lines[0]:
        return f"{message} " + _("The line holds a no-break space. Replace it with an ordinary one.")
    return f"{message} " + _(
        "Check the indentation, and put quotes around a value that holds “: ” or starts with a sign."
    )
