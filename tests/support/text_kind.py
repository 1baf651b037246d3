"""A source kind whose tools change the case of a text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from toolhub.common.errors import Problem
from toolhub.common.shapes import validate_parameter_name
from toolhub.common.specs import Label, ShortText, SpecStruct
from toolhub.common.templating import as_text
from toolhub.upstreams.base import SourceKind, ToolSignature, UpstreamCall
from toolhub.upstreams.endpoint import Endpoint
from toolhub.upstreams.outcomes import UpstreamResponse

if TYPE_CHECKING:
    from toolhub.upstreams.clients import UpstreamClients


class TextSettings(SpecStruct, kw_only=True, frozen=True):
    prefix: ShortText


class TextBinding(SpecStruct, kw_only=True, frozen=True):
    parameter: Label
    case: Literal["upper", "lower"] = "upper"


class TextRequest(NamedTuple):
    text: str
    case: str
    headers: dict[str, str]


class TextKind(SourceKind[TextSettings, TextBinding, TextRequest]):
    name = "text"
    spec_type = TextSettings
    binding_type = TextBinding

    def validate_binding(self, binding: TextBinding, tool: ToolSignature) -> Iterator[Problem]:
        yield from validate_parameter_name(binding.parameter, tool.shape, ("text", "parameter"))

    def build_request(self, call: UpstreamCall[TextBinding]) -> TextRequest:
        text = as_text(call.arguments.get(call.binding.parameter, ""))
        return TextRequest(self.get_settings(call.source).prefix + text, call.binding.case, {})

    async def send_request(
        self, clients: UpstreamClients, endpoint: Endpoint, request: TextRequest, *, write: bool, timeout_s: float
    ) -> UpstreamResponse:
        return UpstreamResponse("ok", request.text.upper() if request.case == "upper" else request.text.lower())
