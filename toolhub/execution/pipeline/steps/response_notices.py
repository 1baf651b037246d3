"""Notices that describe the status and headers of an HTTP response, which its body does not show."""

from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from django.utils.translation import gettext as _

from toolhub.execution.domain.call import CallContext
from toolhub.execution.pipeline.steps.next_page import describe_next_page, parse_links
from toolhub.upstreams.http.response_headers import HeaderKind, classify_header

_PAGE_RELATIONS = frozenset({"prev", "previous"})
# Header values that indicate no items or no next page.
_NEGATIVE_VALUES = frozenset({"", "0", "-1", "false", "no", "null", "none"})


def describe_response(call: CallContext, status: int | None, headers: dict[str, str], data: Any) -> Iterator[str]:
    """Yield the notices for a successful response."""
    if status == HTTPStatus.ACCEPTED:
        yield _("The service accepted the request (status 202) and has not finished it. Do not report it as complete.")
    elif status == HTTPStatus.PARTIAL_CONTENT:
        yield _("This is only a part of the result (status 206).")
    elif status == HTTPStatus.MULTI_STATUS:
        yield _("The reply has a status for each item (status 207). Some items may have failed.")
    if status == HTTPStatus.CREATED and "location" in headers:
        yield _("The service created a resource (status 201).")
    total_name = next((name for name in headers if classify_header(name) == "total"), "")
    if total := headers.get(total_name):
        count = _count_items(data)
        if count is None or str(count) == total:
            yield _("The service reports {total} items in all.").format(total=total)
        else:
            yield _("The service reports {total} items in all, and this reply has {count} of them.").format(
                total=total, count=count
            )
    links = parse_links(headers.get("link", ""))
    if "next" in links:
        yield describe_next_page(call, links["next"])
    elif _has_positive_header(headers, "next_page"):
        yield _("This is one page, not the whole list.")
    elif links.keys() & _PAGE_RELATIONS:
        yield _("This is the last page, not the whole list. Earlier pages hold the other items.")
    omitted_names = [total_name, "link"] if "next" in links else [total_name]
    # With another status, Content-Location only names the representation in the body.
    if status not in (HTTPStatus.CREATED, HTTPStatus.ACCEPTED) and "content-location" not in get_extra_headers(call):
        omitted_names.append("content-location")
    yield from list_headers(call, {name: value for name, value in headers.items() if name not in omitted_names})


def list_headers(call: CallContext, headers: dict[str, str]) -> Iterator[str]:
    for name, value in headers.items():
        # Many servers send an ETag with every response. It costs tokens, and is useful only in a conditional request.
        if (
            name != "etag"
            or name in get_extra_headers(call)
            or call.metadata.source in call.snapshot.conditional_sources
        ):
            yield f"{name.title()}: {value}"


def get_extra_headers(call: CallContext) -> list[str]:
    contract = call.tool.spec.result
    return [name.lower() for name in contract.headers] if contract else []


def is_incomplete(status: int | None, headers: dict[str, str]) -> bool:
    """Return whether items may exist although the response body has none."""
    return (
        status in (HTTPStatus.CREATED, HTTPStatus.ACCEPTED, HTTPStatus.PARTIAL_CONTENT)
        or _has_positive_header(headers, "total", "next_page", "operation")
        or "location" in headers
        or "next" in parse_links(headers.get("link", ""))
    )


def _has_positive_header(headers: dict[str, str], *kinds: HeaderKind) -> bool:
    return any(
        classify_header(name) in kinds and value.lower() not in _NEGATIVE_VALUES for name, value in headers.items()
    )


def _count_items(data: Any) -> int | None:
    lists = [value for value in data.values() if isinstance(value, list)] if isinstance(data, dict) else [data]
    return len(lists[0]) if len(lists) == 1 and isinstance(lists[0], list) else None
