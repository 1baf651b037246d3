"""Builds an HTTP request from a tool's arguments, which cannot change the tool's host or escape its path."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlencode

from django.utils.translation import gettext as _

from toolhub.common.errors import Invalid, Problem
from toolhub.common.templating import as_text, fill_template, fill_with_secrets, find_placeholders
from toolhub.upstreams.endpoint import Endpoint
from toolhub.upstreams.http import styles
from toolhub.upstreams.http.binding import NO_BODY, HttpBinding
from toolhub.upstreams.http.bodies import encode_body

HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
RESERVED_HEADERS = frozenset({"host", "content-length", "transfer-encoding", "connection", "upgrade"})
_PATH_SAFE = "/%:@!$&'()*+,;=~"

Values = Mapping[str, Any]


class UpstreamRequest(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None


def build_request(endpoint: Endpoint, binding: HttpBinding, arguments: Values, context: Values) -> UpstreamRequest:
    """`context` contains the template values from the caller's identity, such as `subject.id`."""
    values = {**arguments, **context} if context else arguments
    path, _separator, fixed_query = binding.path.partition("?")
    headers = {
        name.lower(): _validate_header_value(template, fill_template(template, lambda key: as_text(values[key])))
        for name, template in binding.headers.items()
        if all(values.get(key) is not None for key in find_placeholders(template))
    }
    query, cookies, body_arguments = [], [], {}
    placeholder_names, has_body = binding.collect_placeholders(), binding.media_type != NO_BODY
    for name, value in arguments.items():
        placement = binding.parameters.get(name)
        location = (
            placement.location
            if placement
            else "path"
            if name in placeholder_names
            else "body"
            if has_body
            else "query"
        )
        wire_name = placement.name or name if placement else name
        if location == "body":
            body_arguments[name] = value
        elif value is None or location == "path":
            continue
        elif location == "query":
            query.append(
                _reject_fixed_parameters(
                    name, styles.serialize_query_parameter(wire_name, value, placement), endpoint, fixed_query
                )
            )
        elif location == "cookie":
            cookies.append(styles.serialize_query_parameter(wire_name, value, placement).replace("&", "; "))
        elif placement:
            headers[wire_name.lower()] = _validate_header_value(
                f"{{{name}}}", styles.serialize_header_parameter(value, placement)
            )

    headers |= build_source_headers(endpoint, context)
    if any(cookies):
        # The source's cookies come first, because servers use the first value of a repeated name.
        headers["cookie"] = "; ".join(filter(None, [headers.get("cookie"), *cookies]))
    content_type, body = encode_body(binding, body_arguments) or ("", None)
    if content_type:
        headers["content-type"] = content_type if binding.body_type else headers.get("content-type", content_type)
    full_query = "&".join(
        filter(None, [quote(fixed_query, safe="%&=,"), *query, build_source_query(endpoint, context)])
    )
    url = endpoint.url + _fill_path(path, binding, values) + (f"?{full_query}" if full_query else "")
    return UpstreamRequest(binding.method, url, headers, body)


def validate_headers(headers: Mapping[str, str], *path: str) -> Iterator[Problem]:
    for name, value in headers.items():
        if not HEADER_NAME.fullmatch(name) or name.lower() in RESERVED_HEADERS:
            yield Problem((*path, name), _("cannot be used as a header's name."))
        elif CONTROL_CHARACTER.search(value):
            yield Problem((*path, name), _("must not hold line breaks or control characters."))


def build_source_headers(endpoint: Endpoint, context: Values) -> dict[str, str]:
    return {
        name.lower(): _validate_header_value(template, fill_with_secrets(template, context, endpoint.secrets))
        for name, template in endpoint.headers.items()
    }


def build_source_query(endpoint: Endpoint, context: Values) -> str:
    if not endpoint.query:
        return ""
    pairs = {name: fill_with_secrets(template, context, endpoint.secrets) for name, template in endpoint.query.items()}
    return urlencode(pairs, quote_via=quote)


def _reject_fixed_parameters(name: str, pairs: str, endpoint: Endpoint, fixed_query: str) -> str:
    """Raise Invalid if `pairs` sets a query parameter that an admin fixed, as an exploded object or extra argument
    could.
    """
    if (endpoint.query or fixed_query) and _parse_query_names(pairs) & {
        *endpoint.query,
        *_parse_query_names(fixed_query),
    }:
        raise Invalid(Problem((name,), _("sets a value that is fixed for this tool. Leave it out.")))
    return pairs


def _parse_query_names(query: str) -> set[str]:
    return {unquote(pair.partition("=")[0]) for pair in query.split("&") if pair}


def _fill_path(template: str, binding: HttpBinding, values: Values) -> str:
    def render_segment(name: str) -> str:
        placement, value = binding.parameters.get(name), values.get(name)
        text = (
            ""
            if value is None
            else styles.serialize_path_parameter(placement.name or name if placement else name, value, placement)
        )
        if not text:
            raise Invalid(Problem((name,), _("must not be empty.")))
        # Decode twice, because a proxy and the upstream behind it may each decode once.
        pieces = re.split(r"[/\\]", unquote(unquote(text)))
        if any(piece.partition(";")[0] in (".", "..") for piece in pieces):
            raise Invalid(Problem((name,), _("must not be or hold the path step “.” or “..”.")))
        if placement and placement.multi_segment:
            return text.replace("%2F", "/")
        if len(pieces) > 1 and not binding.encoded_slashes:
            raise Invalid(Problem((name,), _("must not hold a slash.")))
        return text

    return quote(fill_template(template, render_segment), safe=_PATH_SAFE)


def _validate_header_value(template: str, value: str) -> str:
    if CONTROL_CHARACTER.search(value):
        raise Invalid(
            Problem(tuple(find_placeholders(template)[:1]), _("must not hold line breaks or control characters."))
        )
    return value
