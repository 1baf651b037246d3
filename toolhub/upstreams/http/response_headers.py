"""Selects the HTTP response headers that a caller may see, and removes credentials from their values."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Literal
from urllib.parse import unquote, unquote_plus

from toolhub.common.scrubbing import MASK
from toolhub.common.strict_json import escape_unstorable

DEFAULT_HEADERS = ("link", "location", "etag", "retry-after", "x-total-count")

type HeaderKind = Literal["next_page", "total", "operation", "detail"]
# These are described in `content`, and are in `upstream.headers` only if `result.headers` lists them.
# Each pattern matches the end of a name, after a vendor prefix such as x-wp- or x-ms-.
_NAME_PATTERNS: dict[HeaderKind, str] = {
    "next_page": r"next(?:-?(?:page|cursor|token|link|url|uri|offset|marker|range|id|partitionkey|rowkey))*"
    r"|continuation(?:-?token)?|has-?(?:more|next)(?:-?page)?|more-?(?:results|items)|sforce-locator",
    "total": r"total(?:-?(?:count|items|results|records|entries|elements))?|pagination-(?:item-)?count",
    "operation": r"operation-location|async-?operation",
    "detail": r"content-(?:range|disposition|location)|cursor(?:-[a-z]+)?|scroll-id|pagination(?:-[a-z]+)*|total-?pages"
    r"|(?:per)?page(?:-?(?:count|size|number|token))?",
}
# As in X-RateLimit-Total and X-Access-Token-Next.
_UNRELATED_PREFIX = re.compile(r"limit|quota|time|cost|usage|cache|token|key")

_CREDENTIAL_NAME = re.compile(
    r"cookie|authoriz|authentic|(?:^|-)auth(?:-|$)|(?:api|access|private|subscription)-?key|secret|password|credential"
    r"|session|[cx]srf|jwt|bearer"
)
_PAGE_TOKEN_NAME = re.compile(r"pag(?:e|ing|ination)|next|continuation|cursor|sync")
_URL_CREDENTIAL = re.compile(
    r"(?<=://)[^/?#@\s<>]+(?=@)"
    r"|(?P<name>[?&#;](?:(?:access|refresh|id|auth|private)_?token|api[_-]?key|client_secret|password|jsessionid)=)"
    r"[^&#>\s]+",
    re.IGNORECASE,
)
_URL_COMPONENT = re.compile(r"[^?&#<>\s]+")


@lru_cache(1024)
def is_credential_header(name: str) -> bool:
    name = name.lower().replace("_", "-")
    return bool(_CREDENTIAL_NAME.search(name) or ("token" in name and not _PAGE_TOKEN_NAME.search(name)))


@lru_cache(1024)
def classify_header(name: str) -> HeaderKind | None:
    """Returns None unless the header `name` describes pagination, an asynchronous operation or the content."""
    for kind, pattern in _NAME_PATTERNS.items():
        if match := re.fullmatch(rf"((?:[a-z0-9]+-){{0,3}}?)(?:{pattern})", name.lower().replace("_", "-")):
            return None if _UNRELATED_PREFIX.search(match[1]) else kind
    return None


def select_headers(headers: Mapping[str, str], extra_names: Iterable[str]) -> dict[str, str]:
    """`headers` is a case-insensitive multi-mapping. Repeated fields are joined with commas, as in RFC 9110."""
    described_names = [name.lower() for name in headers if classify_header(name) and headers[name]]
    return {
        name: _URL_CREDENTIAL.sub(
            _mask_match,
            escape_unstorable(", ".join(value for field, value in headers.items() if field.lower() == name)),
        )
        for name in dict.fromkeys((*DEFAULT_HEADERS, *described_names, *map(str.lower, extra_names)))
        if name in headers and not is_credential_header(name)
    }


def mask_header(value: str, mask_text: Callable[[str], str]) -> str:
    """Applies `mask_text` to `value`, and to its URL components in decoded form, since encoders differ."""

    def mask_component(match: re.Match[str]) -> str:
        for decoded in dict.fromkeys((unquote(match[0]), unquote_plus(match[0]))):
            if decoded != match[0] and (masked := mask_text(decoded)) != decoded:
                return escape_unstorable(masked)
        return match[0]

    return _URL_COMPONENT.sub(mask_component, mask_text(value))


def _mask_match(match: re.Match[str]) -> str:
    return (match["name"] or "") + MASK
