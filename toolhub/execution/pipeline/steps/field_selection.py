"""Applies `result.fields` while preserving pagination metadata."""

import re
from typing import Any

from toolhub.common.scrubbing import normalize_field_name

_CURSOR_NAME = re.compile(
    r"(?:odata)?next(?:page|batch|record|records|result|results)?"
    r"(?:token|url|uri|link|href|marker|offset|key|id|start|number)?"
    r"|.*(?:cursor|continuation|pagetoken|skiptoken|scrollid).*|has(?:more|next).*|more(?:results|items|available)?"
    r"|(?:is)?truncated|islast(?:page)?|incompleteresults|lastevaluatedkey|bookmark|marker|continue"
)
# A record may also have these fields, so they are kept only in an envelope.
_POSITION_NAME = re.compile(
    r"(?:odata)?(?:total|num)?(?:count|pages|items|results|records|elements|hits|entries|rows|size)|total|numfound"
    r"|(?:current|last|per)?page(?:number|size|count|index)?|offset|limit|start(?:at|index)?|maxresults|after|lastid"
    r"|remainingitemcount|done|paging|pagination|pageinfo"
)
# Only these suffixes mark a cursor in a record, where a name such as `next` or `marker` is ordinary data.
_RECORD_CURSOR_SUFFIXES = ("cursor", "paging_token", "pagingtoken")
_METADATA_DEPTH = 3


def select_fields(data: Any, fields: list[str], omitted_names: list[str] | None = None) -> Any:
    """An object without one of `fields` is an envelope, such as {"orders": [...]}, so selection continues inside it.

    `omitted_names` receives the names that were removed from the envelopes of lists.
    """
    return _select_value(data, frozenset(fields), [] if omitted_names is None else omitted_names)[0]


def has_next_cursor(data: Any, depth: int = _METADATA_DEPTH) -> bool:
    """Return whether an envelope indicates a next page."""
    if not isinstance(data, dict) or not depth:
        return False
    return any(
        (value and re.search(r"next|more|continu", _normalize_name(name)) and _is_cursor(name))
        or _find_next_links(name, value)
        or has_next_cursor(value, depth - 1)
        for name, value in data.items()
    )


def _select_value(value: Any, fields: frozenset[str], omitted_names: list[str] | None) -> tuple[Any, bool]:
    """Returns the selection, and whether it holds one of `fields`. `omitted_names` is None inside a list."""
    if isinstance(value, list):
        items = [_select_value(item, fields, None) for item in value]
        return [item for item, _has_field in items], any(has_field for _item, has_field in items)
    if not isinstance(value, dict):
        return value, False
    selected = {}
    for name, item in value.items():
        if name in fields:
            selected[name] = item
        elif isinstance(item, dict | list):
            item_selection, has_field = _select_value(item, fields, omitted_names)
            if has_field:
                selected[name] = item_selection
    has_field = bool(selected)
    # An envelope can have one of `fields` itself, as a FHIR bundle has an `id`.
    is_page = omitted_names is not None and _contains_list(value) and has_next_cursor(value, 1)
    if is_page or _contains_list(selected or value):
        is_envelope = is_page or (
            omitted_names is not None and all(isinstance(item, dict | list) for item in selected.values())
        )
        _add_pagination(value, selected, fields, omitted_names if is_envelope else None)
        _add_last_id(value, selected)
    is_record = omitted_names is None
    return {
        name: selected.get(name, item)
        for name, item in value.items()
        if name in selected or (is_record and _is_record_cursor(value, name))
    }, has_field


def _add_pagination(
    value: dict[str, Any], selected: dict[str, Any], fields: frozenset[str], omitted_names: list[str] | None
) -> None:
    """Adds the pagination metadata of `value` to `selected`. `omitted_names` is None unless `value` is an envelope."""
    has_field, is_envelope = bool(selected), omitted_names is not None
    for name, item in value.items():
        if name in selected:
            if name not in fields and not _contains_list(selected[name]):
                selected[name] = _select_pagination(item, is_envelope=False) | selected[name]
        elif is_envelope and not has_field and _is_empty_page(item):
            selected[name] = item if isinstance(item, list) else _select_value(item, fields, [])[0]
        elif metadata := _select_pagination({name: item}, is_envelope=is_envelope):
            selected |= metadata
        elif omitted_names is not None and has_field and item not in (None, "", [], {}):
            omitted_names.append(name)


def _add_last_id(value: dict[str, Any], selected: dict[str, Any]) -> None:
    """If `value` has a flag such as `has_more` and no cursor, the last record's `id` is the cursor, as in Stripe."""
    if not has_next_cursor(value, 1) or any(
        item and item is not True and _is_cursor(name) for name, item in value.items()
    ):
        return
    for name, records in selected.items():
        match value[name]:
            case [*_, {"id": last_id}] if records is not value[name] and len(records) == len(value[name]):
                records[-1] = {"id": last_id} | records[-1]


def _is_record_cursor(record: dict[str, Any], name: str) -> bool:
    if name == "sort":
        # Elasticsearch takes a hit's sort values as `search_after`.
        return "_index" in record
    if name in ("rel", "relation", "href", "url"):
        return _is_next_link(record)
    return name.lower().endswith(_RECORD_CURSOR_SUFFIXES) and isinstance(record[name], str | int)


def _select_pagination(value: dict[str, Any], *, is_envelope: bool, depth: int = _METADATA_DEPTH) -> dict[str, Any]:
    selected = {}
    for name, item in value.items():
        is_position = is_envelope and not isinstance(item, list) and _POSITION_NAME.fullmatch(_normalize_name(name))
        if _is_cursor(name) or (is_position and not _contains_list(item)):
            selected[name] = item
        elif isinstance(item, dict) and depth:
            if metadata := _select_pagination(item, is_envelope=is_envelope, depth=depth - 1):
                selected[name] = metadata
        elif links := _find_next_links(name, item):
            selected[name] = links
    return selected


def _find_next_links(name: str, value: Any) -> list[Any]:
    is_link_list = isinstance(value, list) and name.lower().endswith(("link", "links"))
    return list(filter(_is_next_link, value)) if is_link_list else []


def _is_next_link(link: Any) -> bool:
    """As in JSON Hyper-Schema and Atom, {"rel": "next", "href": ...}, or in FHIR, {"relation": "next", "url": ...}."""
    return isinstance(link, dict) and "next" in (link.get("rel"), link.get("relation"))


def _contains_list(value: Any, depth: int = _METADATA_DEPTH) -> bool:
    if isinstance(value, dict) and depth:
        return any(_contains_list(item, depth - 1) for item in value.values())
    return isinstance(value, list)


def _is_empty_page(value: Any) -> bool:
    return value == [] or (isinstance(value, dict) and [] in value.values())


def _is_cursor(name: str) -> bool:
    return bool(_CURSOR_NAME.fullmatch(_normalize_name(name)))


def _normalize_name(name: str) -> str:
    return normalize_field_name(name[:64]).replace("@", "").replace(".", "").replace("$", "")
