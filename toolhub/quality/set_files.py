"""Reads and writes regression sets as JSON Lines and CSV."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from django.utils.translation import gettext as _

from toolhub.calls.export import encode_csv_row, format_csv_cell
from toolhub.common import strict_json
from toolhub.common.errors import Invalid, Problem, TooLarge, ToolhubError
from toolhub.common.templating import as_text
from toolhub.quality.sets import MAX_ITEMS, build_item_limit_error
from toolhub.quality.specs import ItemSpec

MAX_BYTES = 16 * 1024 * 1024
COLUMNS = (
    "request",
    "expect",
    "tool",
    "arguments",
    "steps",
    "instead_of",
    "agent",
    "subject",
    "attributes",
    "subject_origin",
)
_JSON_CELLS = ("arguments", "steps", "attributes", "result")
_STEP_FIELDS = ("arguments", "result", "outcome")
# Any other unknown column is rejected, because it may hold an expectation.
_IGNORED_COLUMNS = re.compile(r"id|#|no\.?|(note|comment|remark)s?|description|备注|说明")
_HEADER = re.compile(r"""(?:^|[,;\t|])\s*"?(?:request|query|tools?)"?\s*(?:$|[,;\t|])""", re.IGNORECASE)
csv.field_size_limit(MAX_BYTES)


def read_items(content: bytes) -> list[ItemSpec]:
    if len(content) > MAX_BYTES:
        raise TooLarge(MAX_BYTES)
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeError:
        raise ToolhubError(_("The file is not UTF-8. Save it as “CSV UTF-8”, and try again.")) from None
    items = []
    for line, entry in _iter_json_entries(text) if text.lstrip().startswith(("{", "[")) else _iter_csv_entries(text):
        try:
            items.append(_parse_item(entry))
        except Invalid as error:
            raise _build_import_error(line, str(error.problems[0])) from None
        if len(items) > MAX_ITEMS:
            raise build_item_limit_error()
    if not items:
        raise ToolhubError(_("The file holds no cases."))
    return items


def serialize_items(items: list[ItemSpec], file_format: str) -> bytes:
    if file_format != "csv":
        return "".join(f"{as_text(item)}\n" for item in items).encode()
    documents = [item.to_document() for item in items]
    for document in documents:
        if len(steps := document.get("steps", ())) == 1 and steps[0].keys() <= {"tool", "arguments"}:
            document |= document.pop("steps")[0]
    lines = (encode_csv_row(format_csv_cell(document.get(name)) for name in COLUMNS) for document in documents)
    # The byte order mark makes spreadsheet applications decode the file as UTF-8.
    return b"".join(["\ufeff".encode(), encode_csv_row(COLUMNS), *lines])


def _iter_json_entries(text: str) -> Iterator[tuple[str, Any]]:
    if not text.lstrip().startswith("["):
        lines = enumerate(re.split(r"\r\n?|\n", text), 1)
        yield from (
            (_format_line_label(number), _parse_json(line, _format_line_label(number)))
            for number, line in lines
            if line.strip()
        )
        return
    for number, entry in enumerate(_parse_json(text, _format_line_label(1)), 1):
        yield _("Case {number}").format(number=number), entry


def _iter_csv_entries(text: str) -> Iterator[tuple[str, Any]]:
    lines = list(io.StringIO(text, newline=""))
    start = next((number for number, line in enumerate(lines) if _HEADER.search(line.strip())), None)
    if start is None:
        raise ToolhubError(_("The file must be JSON Lines, or CSV with the columns “request” and “tool”."))
    reader = csv.reader(
        lines[start:], delimiter=max(",;\t|", key=lines[start].count), skipinitialspace=True, strict=True
    )
    try:
        names = [name.strip().lower() for name in next(reader)]
        for row in reader:
            line = _format_line_label(start + reader.line_num)
            cells = [(name, cell.strip()) for name, cell in zip_longest(names, row, fillvalue="") if cell.strip()]
            if len(dict(cells)) < len(cells) or "" in dict(cells):
                raise _build_import_error(
                    line, _("a cell has no column of its own. Put quotes around a text that holds a comma.")
                )
            # Strip the apostrophe that the export adds to prevent formula injection.
            entry = {
                name: _parse_json(cell, line) if name in _JSON_CELLS else re.sub(r"^'(?=\s*[=+\-@])", "", cell)
                for name, cell in cells
            }
            if "tools" in entry:
                entry["tools"] = re.findall(r"[\w.-]+", entry["tools"])
            yield from [(line, entry)] if entry else ()
    except csv.Error as error:
        raise _build_import_error(_format_line_label(start + reader.line_num), str(error)) from None


def _parse_item(entry: Any) -> ItemSpec:
    """Parse `entry` as an ItemSpec. The common retrieval format (`query`, `tools`, `id`) is also accepted."""
    if not isinstance(entry, dict):
        raise Invalid(Problem((), _("must be an object.")))
    entry = {
        "request" if key == "query" else key: value
        for key, value in entry.items()
        if not _IGNORED_COLUMNS.fullmatch(key)
    }
    entry |= {"expect": entry["expect"].lower()} if isinstance(entry.get("expect"), str) else {}
    if "steps" not in entry and (tool_names := entry.pop("tools", None) or entry.pop("tool", None)):
        step_fields = {name: entry.pop(name) for name in _STEP_FIELDS if name in entry}
        entry["steps"] = [
            {"tool": name, **step_fields} for name in (tool_names if isinstance(tool_names, list) else [tool_names])
        ]
    return ItemSpec.parse(entry).validate_expectation()


def _parse_json(text: str, line: str) -> Any:
    try:
        return strict_json.loads(text)
    except ValueError as error:
        raise _build_import_error(line, _("This is not valid JSON: {why}.").format(why=error)) from None


def _format_line_label(number: int) -> str:
    return _("Line {number}").format(number=number)


def _build_import_error(location: str, reason: str) -> ToolhubError:
    return ToolhubError(_("Nothing was imported. {place}: {why}").format(place=location, why=reason))
