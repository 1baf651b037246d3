"""Paginates a stored result, so that a model can read more of it without repeating the call."""

from itertools import islice
from typing import Any

from django.utils.translation import gettext as _

from registry.specs import ResultContract
from toolhub.common.errors import Invalid, Problem
from toolhub.common.templating import as_text
from toolhub.execution.pipeline.steps.rendering import (
    MAX_CONTENT_CHARACTERS,
    RenderedContent,
    render_content,
    select_contract_fields,
)

_MAX_ITEMS = 100


def render_result_page(
    data: Any, contract: ResultContract | None, path: str, offset: int, limit: int = MAX_CONTENT_CHARACTERS
) -> RenderedContent:
    value = _resolve_path(select_contract_fields(data, contract), path)
    if not isinstance(value, list | str | dict):
        return render_content(value, None, binary=False)
    if offset >= len(value):
        return RenderedContent(_("There is no more in this reply: it has {total} in all.").format(total=len(value)))
    count = limit if isinstance(value, str) else (contract and contract.max_items) or _MAX_ITEMS
    while count > 1 and len(as_text(_slice_value(value, offset, count))) > limit:
        count //= 2
    end = min(offset + count, len(value))
    text, cut_at = render_content(_slice_value(value, offset, count), None, binary=False, limit=limit)
    range_notice = _("{total} in all, {first} to {last} shown").format(total=len(value), first=offset + 1, last=end)
    has_more = cut_at is not None or end < len(value)
    return RenderedContent(
        f"{text}\n({path}: {range_notice})" if path else f"{text}\n({range_notice})", path if has_more else None
    )


def _slice_value(value: Any, offset: int, count: int) -> Any:
    return (
        dict(islice(value.items(), offset, offset + count))
        if isinstance(value, dict)
        else value[offset : offset + count]
    )


def _resolve_path(data: Any, path: str) -> Any:
    while path:
        children = {str(index): item for index, item in enumerate(data)} if isinstance(data, list) else data
        # A field name may itself contain dots.
        matching_names = (
            [name for name in children if f"{path}.".startswith(f"{name}.")] if isinstance(children, dict) else []
        )
        if not matching_names:
            raise Invalid(
                Problem(("path",), _("leads nowhere in this result. Write it like orders or orders.0.notes."))
            )
        name = max(matching_names, key=len)
        data, path = children[name], path[len(name) + 1 :]
    return data
