"""The interface that each source kind implements. `kinds.py` is the registry."""

from collections.abc import Callable, Iterable, Mapping, Set
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, Self

from toolhub.common.errors import Problem
from toolhub.common.shapes import Shape
from toolhub.common.specs import SpecStruct
from toolhub.common.templating import as_text
from toolhub.upstreams.endpoint import Endpoint
from toolhub.upstreams.outcomes import UpstreamResponse
from toolhub.upstreams.settings import BaseSourceSpec

if TYPE_CHECKING:
    from toolhub.upstreams.clients import UpstreamClients

# `inline`: a read may run in the web process. `worker`: every call runs on a worker. `workflow`: a worker runs the
# tool's steps, and no request is built or sent.
ExecutionMode = Literal["inline", "worker", "workflow"]


class SourceRequest(Protocol):
    """A NamedTuple or dataclass. The pipeline adds the idempotency key, trace context and `auth` to `headers`."""

    @property
    def headers(self) -> dict[str, str]: ...

    def __replace__(self, /, *, headers: dict[str, str]) -> Self: ...


class ToolSignature(NamedTuple):
    shape: Shape
    # The parameters that have a value in every call: the required ones, and those with a filled default.
    guaranteed_parameters: Set[str]
    writes: bool


class SessionScope(NamedTuple):
    # Identifies the conversation that owns the session. Empty for `session: shared`.
    owner: tuple[object, ...]
    # None if the model does not read this call's reply. The loss is then reported to a later call.
    report_loss: Callable[[], None] | None
    # Identifies the subject's own credential, if any. A session does not continue under another account.
    connection_id: str = ""


class UpstreamCall[Binding](NamedTuple):
    source: BaseSourceSpec
    # The source's address and credentials, decrypted.
    endpoint: Endpoint
    binding: Binding
    arguments: dict[str, Any]
    # The values of the placeholders that the source and the binding use, such as `subject.id`.
    context: Mapping[str, Any]
    # None unless the kind `has_sessions`.
    session: SessionScope | None = None


class SourceKind[Settings: SpecStruct | None, Binding, Request: SourceRequest]:
    """One stateless instance serves every source of the kind. Keep connections in `UpstreamClients.get_client`."""

    # The value of a source's `kind`. It also names the source's settings field and the tool's binding field.
    name: ClassVar[str]
    # The struct of the kind's own source settings. They are stored unencrypted, so they must not contain secrets.
    spec_type: type[Settings] | None = None
    binding_type: type[Binding] | None = None
    execution_mode: ClassVar[ExecutionMode] = "inline"
    # The CONNECTION_FIELDS and CODE_FIELDS that a source may set. Secrets in the former are stored encrypted.
    shared_fields: ClassVar[Set[str]] = frozenset()
    address_field: ClassVar[Literal["base_url", "url"]] = "base_url"
    url_schemes: ClassVar[tuple[str, ...]] = ("http", "https")
    # The upstream keeps state between calls, so a source accepts the SESSION_FIELDS.
    has_sessions: ClassVar[bool] = False
    # The console's forms can edit the binding. Otherwise they preserve the stored one.
    has_form: ClassVar[bool] = False
    imports_openapi: ClassVar[bool] = False
    # The kind implements `list_tools`.
    lists_tools: ClassVar[bool] = False
    returns_headers: ClassVar[bool] = False
    # A response's `data` is an MCP tool result.
    returns_mcp_content: ClassVar[bool] = False
    # The source's `code` defines its tools, which run in the sandbox.
    runs_code: ClassVar[bool] = False

    def __init__(self) -> None:
        self.binding_field = self.name

    def get_settings(self, source: BaseSourceSpec) -> Settings:
        """Return the kind's own settings, or their defaults if `source` omits them."""
        settings: Any = self.spec_type and (getattr(source, self.name) or self.spec_type())
        return settings  # type: ignore[no-any-return]

    def get_shared_fields(self, source: BaseSourceSpec) -> Set[str]:
        return self.shared_fields

    def normalize_address(self, address: str) -> str:
        return address

    def validate_source(self, source: BaseSourceSpec) -> Iterable[Problem]:
        """Return the problems that `spec_type` cannot express. Paths are relative to the source."""
        return ()

    def validate_binding(self, binding: Binding, tool: ToolSignature) -> Iterable[Problem]:
        """Return the problems that `binding_type` cannot express. Paths are relative to the tool."""
        return ()

    def build_request(self, call: UpstreamCall[Binding]) -> Request:
        """Do no I/O: this also runs before a call is queued. Raise Invalid if `call.arguments` cannot be sent."""
        raise NotImplementedError

    async def send_request(
        self, clients: UpstreamClients, endpoint: Endpoint, request: Request, *, write: bool, timeout_s: float
    ) -> UpstreamResponse:
        """Make one attempt within `timeout_s`, and never retry.

        Raise NoResponseError if there is no usable response, with `sent=False` only if the request had no effect.
        """
        raise NotImplementedError

    async def list_tools(self, clients: UpstreamClients, source_name: str, endpoint: Endpoint) -> UpstreamResponse:
        """Return a response whose `data` is a list of tool definitions in MCP's format."""
        raise NotImplementedError

    def list_templates(self, binding: Binding) -> Iterable[str]:
        """Return the strings in `binding` that may contain placeholders such as `{subject.id}`."""
        return ()

    def get_route(self, binding: Binding) -> object:
        """Return the part of `binding` that selects the upstream operation. Only an admin can change it."""
        return binding

    def list_route_parameters(self, binding: Binding) -> set[str]:
        """Return the parameters whose values can select another upstream operation."""
        return set()

    def describe_route(self, binding: Binding) -> str:
        """Return the name for trace spans and import previews, or "" if the tool's name is sufficient."""
        return ""

    def describe_binding(self, binding: Binding) -> str:
        """Return the summary on the tool's console page."""
        return self.describe_route(binding) or f"{self.name} {as_text(binding)}"
