"""Translates a response's `rel="next"` link into arguments, since a model can call tools but cannot fetch a URL."""

import re
from typing import Any
from urllib.parse import parse_qs, unquote

from django.utils.translation import gettext as _

from toolhub.access.grants import get_allowed_parameters
from toolhub.common.scrubbing import MASK as SECRET_MASK
from toolhub.common.templating import PLACEHOLDER, as_text
from toolhub.common.value_masking import MASK as HIDDEN_MASK
from toolhub.execution.domain.call import CallContext
from toolhub.upstreams.http.binding import HttpBinding

# RFC 8288: a target in angle brackets, followed by parameters whose quoted values may contain commas.
_LINK = re.compile(r'<([^<>]*)>((?:"[^"]*"|[^,"<])*)')
_RELATION = re.compile(r';\s*rel\s*=\s*(?:"([^"]*)"|([^\s;]+))', re.IGNORECASE)


def parse_links(header: str) -> dict[str, str]:
    """Maps each relation type to its first target."""
    links: dict[str, str] = {}
    for target, parameters in _LINK.findall(header):
        if relation := _RELATION.search(parameters):
            for name in (relation[1] or relation[2] or "").lower().split():
                links.setdefault(name, target)
    return links


def describe_next_page(call: CallContext, target: str) -> str:
    notice = _("This is one page, not the whole list. The next page is {url}").format(url=target)
    if call.metadata.write:
        return notice + "\n" + _("Do not send this write again to get that page.")
    if arguments := _find_changed_arguments(call, target):
        advice = _("To get it, call {tool} again with {arguments} and the other arguments unchanged.")
        return notice + "\n" + advice.format(tool=call.metadata.tool, arguments=as_text(arguments))
    advice = _(
        "Toolhub cannot express that address in this tool's parameters. "
        "Narrow the request, or tell the user that the list is incomplete."
    )
    return f"{notice}\n{advice}"


def _find_changed_arguments(call: CallContext, target: str) -> dict[str, Any]:
    """Returns the arguments in `target` that differ from the call's. Empty if the caller cannot request `target`."""
    binding, shape, passable = call.tool.spec.http, call.tool.validator.shape, get_allowed_parameters(call.grants)
    # `urlsplit` rejects a masked credential in the authority.
    path, _separator, query = target.partition("#")[0].partition("?")
    if binding is None:
        return {}
    names_by_wire_name = {
        (placement.name if (placement := binding.parameters.get(name)) else None) or name: name
        for name in shape.properties
    }
    constant_names = parse_qs(binding.path.partition("?")[2]).keys() | call.source.spec.query.keys()
    values, has_unknown_parameter = _match_path(binding, path), False
    for wire_name, texts in parse_qs(query).items():
        if wire_name in names_by_wire_name:
            values[names_by_wire_name[wire_name]] = texts
        elif wire_name not in constant_names and SECRET_MASK not in texts:
            has_unknown_parameter = True
    changed = {
        name: _convert_value(texts[-1], shape.properties[name].types)
        for name, texts in values.items()
        if name in shape.properties
        and (passable is None or name in passable)
        # A list never selects a page, and its serialization varies.
        and not isinstance(call.arguments.get(name), list | dict)
        and not any(mask in texts[-1] for mask in (SECRET_MASK, HIDDEN_MASK))
        and texts[-1] != as_text(call.arguments.get(name))
    }
    # If the link only adds a page size to a cursor that the tool lacks, following it would return the same page.
    return {} if has_unknown_parameter and all(map(_is_page_size, changed)) else changed


def _is_page_size(name: str) -> bool:
    return bool(re.search(r"limit|size|per_?page|max|count|top", name, re.IGNORECASE))


def _match_path(binding: HttpBinding, path: str) -> dict[str, list[str]]:
    """Reads whole-segment placeholders, aligned at the end because the source's URL may have a path."""
    values = {}
    for template, segment in zip(binding.path.partition("?")[0].split("/")[:0:-1], path.split("/")[::-1], strict=False):
        if placeholder := PLACEHOLDER.fullmatch(template):
            values[placeholder[1]] = [unquote(segment)]
        elif template != segment:
            return {}
    return values


def _convert_value(text: str, types: frozenset[str]) -> Any:
    return int(text) if "string" not in types and re.fullmatch(r"-?[0-9]{1,18}", text) else text
