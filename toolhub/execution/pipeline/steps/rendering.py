"""Renders a result as text for a model. JSON stays valid, and every truncation is reported."""

from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from registry.specs import ResultContract
from toolhub.common.errors import Path
from toolhub.common.templating import as_text
from toolhub.execution.pipeline.steps.field_selection import select_fields
from toolhub.redaction.responses import UNSCANNABLE, describe_withheld_file

MAX_CONTENT_CHARACTERS = 20_000
_MAX_NOTICE_CHARACTERS = 8000
# Decreasing (max_items, max_characters) limits, tried in order until the result fits.
_TRUNCATION_LIMITS = ((100, 4000), (50, 2000), (20, 1000), (10, 500), (5, 200), (2, 100), (1, 50))


class RenderedContent(NamedTuple):
    text: str
    # The path of the first truncated value, or None.
    cut_at: str | None = None


def render_content(
    data: Any, contract: ResultContract | None, *, binary: bool, limit: int = MAX_CONTENT_CHARACTERS
) -> RenderedContent:
    if binary:
        text = _("The result is a file of type {type} and {size} bytes.").format(
            type=data["media_type"], size=data["size"]
        )
        if data.get("withheld") == UNSCANNABLE:
            return RenderedContent(f"{text} {describe_withheld_file()}")
        return RenderedContent(
            f"{text} {_('It was withheld, because it holds a secret.')}" if "withheld" in data else text
        )
    if data is None:
        return RenderedContent(_("Done. The service sent no details."))
    if isinstance(data, str):
        return RenderedContent(truncate_text(data, limit), "" if len(data) > limit else None)
    omitted_names: list[str] = []
    selected, max_items = (
        select_contract_fields(data, contract, omitted_names),
        contract.max_items if contract else None,
    )
    if data and selected == {}:
        return RenderedContent(_("Done. The result has none of the fields that this tool shows."))
    omissions = [_describe_omitted_fields(omitted_names)] if omitted_names else []
    limit -= sum(map(len, omissions)) + len(omissions)
    content = _render_truncated(selected, max_items, None) if max_items else RenderedContent(as_text(selected))
    for items, characters in _TRUNCATION_LIMITS:
        if len(content.text) > limit:
            content = _render_truncated(selected, min(items, max_items or items), characters)
    if len(content.text) > limit:
        return RenderedContent(_("The result is too large to show. Ask for less."), "")
    return RenderedContent(append_notices(content.text, omissions), content.cut_at) if omissions else content


def select_contract_fields(data: Any, contract: ResultContract | None, omitted_names: list[str] | None = None) -> Any:
    return select_fields(data, contract.fields, omitted_names) if contract and contract.fields else data


def limit_notices(notices: list[str]) -> list[str]:
    """Keeps the first notices, within _MAX_NOTICE_CHARACTERS in all, and states how many were dropped."""
    unique, remaining = list(dict.fromkeys(notices)), _MAX_NOTICE_CHARACTERS
    included_notices: list[str] = []
    for notice in unique:
        if remaining <= 0:
            return [
                *included_notices,
                _("({count} more notes are not shown)").format(count=len(unique) - len(included_notices)),
            ]
        included_notices.append(truncate_text(notice, remaining))
        remaining -= len(notice) + 1
    return included_notices


def append_notices(text: str, notices: list[str]) -> str:
    return "\n".join([text, *notices]) if notices else text


def get_content_limit(notices: list[str]) -> int:
    """Returns the characters that `notices` leave for the result."""
    return MAX_CONTENT_CHARACTERS - sum(map(len, notices)) - len(notices)


def _describe_omitted_fields(names: list[str]) -> str:
    return _("(Fields that this tool does not show: {names})").format(names=truncate_text(", ".join(names), 300))


def _render_truncated(data: Any, max_items: int, max_characters: int | None) -> RenderedContent:
    # One note covers the same path in every item of a list.
    notes: dict[Path, tuple[str, str]] = {}
    repeated: set[Path] = set()
    truncated_string_paths: list[str] = []

    def add_note(path: Path, message: str) -> None:
        path_pattern = tuple(step if isinstance(step, str) else 0 for step in path)
        if path_pattern in notes:
            repeated.add(path_pattern)
        notes.setdefault(path_pattern, (_format_path(path), message))

    def truncate_value(value: Any, path: Path) -> Any:
        if isinstance(value, str) and max_characters and len(value) > max_characters:
            truncated_string_paths.append(_format_path(path))
            return truncate_text(value, max_characters)
        if isinstance(value, list):
            if len(value) > max_items:
                add_note(path, _("{total} in all, first {shown} shown").format(total=len(value), shown=max_items))
            return [truncate_value(item, (*path, index)) for index, item in enumerate(value[:max_items])]
        if not isinstance(value, dict):
            return value
        fields = list(value.items())
        if max_characters and len(fields) > (max_fields := max_items * 10):
            add_note(path, _("{total} fields in all, first {shown} shown").format(total=len(fields), shown=max_fields))
            fields = fields[:max_fields]
        return {name: truncate_value(item, (*path, name)) for name, item in fields}

    lines = [as_text(truncate_value(data, ()))]
    for path_pattern, (path, message) in notes.items():
        message += _(", and other items are cut likewise") if path_pattern in repeated else ""
        lines.append(f"({path}: {message})" if path else f"({message})")
    return RenderedContent(
        "\n".join(lines), next(iter([*(path for path, _message in notes.values()), *truncated_string_paths]), None)
    )


def _format_path(path: Path) -> str:
    return ".".join(map(str, path))


def truncate_text(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return text[:limit] + _("… ({total} characters in all, first {shown} shown)").format(total=len(text), shown=limit)
