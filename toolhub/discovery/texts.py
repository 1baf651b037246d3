"""Extracts a tool's searchable text."""

import sys
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from registry.compiled import CompiledTool
from registry.specs import ToolSpec
from toolhub.common.characters import convert_identifier_to_words
from toolhub.common.shapes import Shape, iter_nested_fields
from toolhub.discovery.digests import MAX_PASSAGE_CHARACTERS, hash_passage
from toolhub.discovery.tokenization import tokenize_text

_MAX_EXAMPLES = 50


class ToolTexts(NamedTuple):
    # Digests of the embedded passages: the tool's own text, then each example.
    digests: list[str]
    terms: list[str]
    example_terms: list[str]


_texts_cache: WeakKeyDictionary[CompiledTool, ToolTexts] = WeakKeyDictionary()


def get_tool_texts(tool: CompiledTool) -> ToolTexts:
    if tool not in _texts_cache:
        _texts_cache[tool] = _build_tool_texts(tool.spec)
    return _texts_cache[tool]


def build_passages(spec: ToolSpec) -> list[str]:
    parameters = ", ".join(map(convert_identifier_to_words, Shape(spec.parameters).properties))
    tool_text = _build_heading(spec) + (f" ({parameters})" if parameters else "")
    return [text[:MAX_PASSAGE_CHARACTERS] for text in (tool_text, *filter(str.strip, spec.examples[:_MAX_EXAMPLES]))]


def _build_heading(spec: ToolSpec) -> str:
    return f"{convert_identifier_to_words(spec.name)}: {spec.description}"


def _build_tool_texts(spec: ToolSpec) -> ToolTexts:
    fields = (
        (name, schema) for name, schema in islice(iter_nested_fields(spec.parameters), 200) if isinstance(schema, dict)
    )
    details = [
        f"{name} {schema.get('description', '')} {' '.join(map(str, (schema.get('enum') or [])[:50]))}"
        for name, schema in fields
    ]
    passages = build_passages(spec)
    terms = tokenize_text(_build_heading(spec)) * 2 + tokenize_text(
        " ".join([*details, spec.category or "", *spec.tags])
    )
    # Intern the terms, because thousands of tools share a few thousand of them.
    return ToolTexts(
        list(map(hash_passage, passages)), list(map(sys.intern, terms)), tokenize_text(" ".join(passages[1:]))
    )
