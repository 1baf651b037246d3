"""The source kind of HTTP APIs."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, urlsplit

from django.utils.translation import gettext as _

from toolhub.common.errors import Problem
from toolhub.common.shapes import validate_parameter_name
from toolhub.common.templating import find_placeholders, is_context_name
from toolhub.upstreams.base import SourceKind, ToolSignature, UpstreamCall
from toolhub.upstreams.endpoint import Endpoint
from toolhub.upstreams.http.binding import NO_BODY, HttpBinding
from toolhub.upstreams.http.requests import UpstreamRequest, build_request, validate_headers
from toolhub.upstreams.outcomes import UpstreamResponse

if TYPE_CHECKING:
    from toolhub.upstreams.clients import UpstreamClients


class HttpKind(SourceKind[None, HttpBinding, UpstreamRequest]):
    name = "http"
    binding_type = HttpBinding
    shared_fields = frozenset({"base_url", "headers", "query", "auth"})
    has_form = imports_openapi = returns_headers = True

    def normalize_address(self, address: str) -> str:
        return address.rstrip("/")

    def build_request(self, call: UpstreamCall[HttpBinding]) -> UpstreamRequest:
        return build_request(call.endpoint, call.binding, call.arguments, call.context)

    async def send_request(
        self, clients: UpstreamClients, endpoint: Endpoint, request: UpstreamRequest, *, write: bool, timeout_s: float
    ) -> UpstreamResponse:
        return await clients.http.send_request(
            request, allow_private=endpoint.allow_private_network, write=write, timeout_s=timeout_s
        )

    def list_templates(self, binding: HttpBinding) -> Iterable[str]:
        return binding.path, *binding.headers.values()

    def list_route_parameters(self, binding: HttpBinding) -> set[str]:
        """Return the parameters that go into the path or a header, or that override the path's own query."""
        names = binding.collect_placeholders() | set(parse_qs(urlsplit(binding.path).query, keep_blank_values=True))
        return names | {
            name for name, placement in binding.parameters.items() if placement.location in ("path", "header")
        }

    def describe_route(self, binding: HttpBinding) -> str:
        return f"{binding.method} {binding.path}"

    def validate_binding(self, binding: HttpBinding, tool: ToolSignature) -> Iterator[Problem]:
        error_path, shape = ("http", "path"), tool.shape
        if not tool.writes and binding.method in ("PUT", "PATCH", "DELETE"):
            message = _("cannot be readonly, because {method} changes data and reads are retried freely.")
            yield Problem(("side_effect",), message.format(method=binding.method))
        if not binding.path.startswith("/"):
            yield Problem(error_path, _("must start with “/”. The host comes from the source."))
        if find_placeholders(binding.path.partition("?")[2]) or "#" in binding.path:
            yield Problem(
                error_path,
                _("must not hold “#”, or a placeholder in its query. Other parameters go there by themselves."),
            )
        if ".." in binding.path.split("/"):
            yield Problem(error_path, _("must not be or hold the path step “.” or “..”."))
        for name in find_placeholders(binding.path):
            if name in shape.properties and name not in tool.guaranteed_parameters:
                yield Problem(error_path, _("uses “{name}”, so that parameter must be required.").format(name=name))
            elif not is_context_name(name):
                yield from validate_parameter_name(name, shape, error_path)
        yield from validate_headers(binding.headers, "http", "headers")
        for header, template in binding.headers.items():
            if "${" in template or (header.lower() == "authorization" and not find_placeholders(template)):
                yield Problem(("http", "headers", header), _("is not encrypted here. Put credentials on the source."))
            for name in find_placeholders(template):
                if not is_context_name(name):
                    yield from validate_parameter_name(name, shape, ("http", "headers", header))
        if binding.body_parameter:
            yield from validate_parameter_name(binding.body_parameter, shape, ("http", "body_parameter"))
        for name, placement in binding.parameters.items():
            if not (binding.body_parameter and placement.location == "body"):
                yield from validate_parameter_name(name, shape, ("http", "parameters", name))
            if placement.location == "header":
                yield from validate_headers({placement.name or name: ""}, "http", "parameters")
            elif placement.location == "path" and name not in find_placeholders(binding.path):
                yield Problem(("http", "parameters", name), _("is not a placeholder in the path."))
            elif placement.location == "body" and binding.media_type == NO_BODY:
                yield Problem(("http", "parameters", name), _("cannot go in the body unless body_type is set."))
        for name in shape.properties if binding.body_parameter else ():
            if name not in {binding.body_parameter, *binding.parameters, *binding.collect_placeholders()}:
                yield Problem(("http", "parameters", name), _("is required, because the body is one whole parameter."))
