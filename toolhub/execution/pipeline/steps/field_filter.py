"""Removes the fields that a grant hides from a result, and masks their values wherever the same reply repeats them."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any

from django.utils.translation import gettext as _

from toolhub.common.scrubbing import iter_leaves, normalize_field_name
from toolhub.common.templating import as_text
from toolhub.common.value_masking import MASK, ValueMasker, is_trivial
from toolhub.execution.pipeline.steps.mcp_results import is_mcp_result, is_serialized_in_blocks, parse_embedded_json
from toolhub.upstreams.http.response_headers import mask_header

# As in <ssn>value</ssn>, ssn: value or ssn=value.
_LABELLED_VALUE = re.compile(r"(?<![\w-])([\w-]++)[\"']?[:=>\t] *+[\"']?+(?=([^<>\"'\n,;&]{1,200}))")
# Keys that are ordinary words are field names, even if a hidden value happens to be the same word.
_DATA_KEY = re.compile(r"[^A-Za-z_-]")


class FieldFilter:
    """Filters the parts of one reply. The hidden values are those that `result` has under one of `fields`."""

    def __init__(self, fields: list[str], result: Any) -> None:
        self._names = frozenset(map(normalize_field_name, fields))
        self._masker = ValueMasker(_find_hidden_values(result, self._names))

    def filter_result(self, result: Any, *, from_mcp: bool) -> Any:
        if not (from_mcp and is_mcp_result(result)):
            return self._filter_document(result)
        blocks, original = result.get("content") or [], result.get("structuredContent")
        if (structured := self._filter_value(original)) == original:
            return result | {"content": list(map(self._filter_block, blocks))}
        # The text may paraphrase the hidden values, which masking cannot detect.
        texts = [
            as_text(structured),
            *([get_withheld_notice()] if blocks and not is_serialized_in_blocks(original, blocks) else []),
        ]
        return result | {"content": [{"type": "text", "text": text} for text in texts], "structuredContent": structured}

    def filter_headers(self, headers: dict[str, str]) -> dict[str, str]:
        return {
            name: mask_header(value, self.filter_text)
            for name, value in headers.items()
            if not {normalize_field_name(name), normalize_field_name(name.removeprefix("x-"))} & self._names
        }

    def filter_text(self, text: str) -> str:
        return (
            get_withheld_notice()
            if _compile_label_pattern(self._names).search(normalize_field_name(text))
            else self._masker.mask_text(text)
        )

    def _filter_block(self, block: Any) -> Any:
        match block:
            case {"type": "text", "text": text}:
                return {"type": "text", "text": self._filter_document(text)}
            case {"type": "resource", "resource": {"text": text} as resource}:
                return {
                    "type": "resource",
                    "resource": self._filter_value(resource | {"text": ""}) | {"text": self._filter_document(text)},
                }
        return {"type": "text", "text": get_withheld_notice()}

    def _filter_document(self, data: Any) -> Any:
        """Fields cannot be removed from text such as XML or CSV, so it is withheld if it names a hidden field."""
        if isinstance(data, str) and parse_embedded_json(data) is data:
            return (
                get_withheld_notice()
                if any(name in normalize_field_name(data) for name in self._names)
                else self.filter_text(data)
            )
        return self._filter_value(data)

    def _filter_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return self._filter_object(value)
        if isinstance(value, list):
            return (
                get_withheld_notice()
                if _contains_field_name(value, self._names)
                else list(map(self._filter_value, value))
            )
        if isinstance(value, str):
            if (parsed := parse_embedded_json(value)) is value:
                return self.filter_text(value)
            return value if (filtered_inner := self._filter_value(parsed)) == parsed else as_text(filtered_inner)
        return self._masker.mask_number(value) if self._masker and _is_number(value) else value

    def _filter_object(self, value: dict[str, Any]) -> Any:
        visible_fields = {name: item for name, item in value.items() if normalize_field_name(name) not in self._names}
        # As in {"columns": ["ssn"], "rows": [...]} or {"key": "ssn", "value": ...}: the value is in a sibling field.
        if any(_contains_field_name(item, self._names) for item in visible_fields.values()):
            return get_withheld_notice()
        # A number too short to be masked everywhere is still masked in its own record.
        hidden_numbers = {
            item
            for name, item in value.items()
            if name not in visible_fields and _is_number(item) and not is_trivial(str(item))
        }
        filtered = {}
        for index, (name, item) in enumerate(visible_fields.items()):
            key = self._masker.mask_text(name) if _DATA_KEY.search(name) else name
            is_copy = _is_number(item) and item in hidden_numbers
            filtered[key if key == name else f"{key} {index}"] = MASK if is_copy else self._filter_value(item)
        return filtered


def _find_hidden_values(value: Any, names: frozenset[str]) -> Iterator[Any]:
    value = parse_embedded_json(value)
    if isinstance(value, str) and _compile_label_pattern(names).search(normalize_field_name(value)):
        for label, text in _LABELLED_VALUE.findall(value):
            if normalize_field_name(label) in names:
                # Where the value ends is unknown: it may be the first word, or all up to the next delimiter.
                yield from (text.strip(". "), text.partition(" ")[0].strip("."))
    elif isinstance(value, list):
        yield from _find_column_values(value[0] if value else None, value[1:], names)
        for item in value:
            yield from _find_hidden_values(item, names)
    elif isinstance(value, dict):
        for name, item in value.items():
            if normalize_field_name(name) in names:
                yield from iter_leaves(parse_embedded_json(item))
            else:
                yield from _find_hidden_values(item, names)
        if "value" in value and any(
            isinstance(item, str) and _contains_field_name(item, names) for item in value.values()
        ):
            yield from iter_leaves(value["value"])
        yield from _find_column_values(value.get("columns"), value.get("rows") or value.get("data"), names)


def _find_column_values(columns: Any, rows: Any, names: frozenset[str]) -> Iterator[Any]:
    if isinstance(columns, list) and isinstance(rows, list):
        indexes = {
            index for index, name in enumerate(columns) if isinstance(name, str) and normalize_field_name(name) in names
        }
        for row in rows if indexes else ():
            if isinstance(row, list):
                yield from iter_leaves([cell for index, cell in enumerate(row) if index in indexes])


def _is_number(value: Any) -> bool:
    return type(value) in (int, float, Decimal)


def _contains_field_name(value: Any, names: frozenset[str]) -> bool:
    if isinstance(value, list):
        return any(_contains_field_name(item, names) for item in value)
    return isinstance(value, str) and normalize_field_name(value) in names


@lru_cache(256)
def _compile_label_pattern(names: frozenset[str]) -> re.Pattern[str]:
    name = "|".join(map(re.escape, names))
    return re.compile(rf"<(?:{name})\b|\b(?:{name})[\"']?[:=>\t]")


def get_withheld_notice() -> str:
    return _("[Withheld, because it may hold fields that you may not see.]")
