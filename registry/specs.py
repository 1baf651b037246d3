"""Specifications of sources and tools."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, cast

from msgspec import Meta, defstruct, field

from registry.graphs import MAX_STEPS, Step
from toolhub.common.specs import Count, Label, Name, RuleText, ShortText, Spec, SpecStruct
from toolhub.upstreams.http.binding import HttpBinding
from toolhub.upstreams.kinds import SOURCE_KINDS, AnySourceKind
from toolhub.upstreams.mcp.binding import McpBinding
from toolhub.upstreams.sandbox.settings import PythonBinding
from toolhub.upstreams.settings import BaseSourceSpec, TimeoutMs

# The source that all workflows belong to.
WORKFLOWS = "workflows"

Money = Annotated[float, Meta(ge=0, le=1_000_000_000)]


# The labels that Toolhub itself acts on. A tool may have others, for grants and policies.
UNTRUSTED, SENSITIVE, SENDS_DATA_OUT = BUILT_IN_LABELS = ("untrusted", "sensitive", "sends_data_out")


def _add_kind_fields[T: Spec](
    field_types: Mapping[str, Any], *overrides: tuple[str, Any, Any]
) -> Callable[[type[T]], type[T]]:
    """Return a decorator that adds an optional field for each of `field_types` that is not None or already declared."""

    def extend_struct(cls: type[T]) -> type[T]:
        fields = [
            (name, field_type | None, None)
            for name, field_type in field_types.items()
            if field_type and name not in cls.__struct_fields__
        ]
        extended = defstruct(cls.__name__, [*overrides, *fields], bases=(cls,), module=__name__, kw_only=True)
        return cast(type[T], extended)

    return extend_struct


@_add_kind_fields(
    {name: kind.spec_type for name, kind in SOURCE_KINDS.items()}, ("kind", Literal[*SOURCE_KINDS], "http")
)
class SourceSpec(BaseSourceSpec, kw_only=True, frozen=True):
    @property
    def source_kind(self) -> AnySourceKind:
        return SOURCE_KINDS[self.kind]

    @property
    def kind_settings(self) -> SpecStruct | None:
        return cast(SpecStruct | None, self.source_kind.get_settings(self))

    @property
    def is_workflow(self) -> bool:
        return self.source_kind.execution_mode == "workflow"

    @property
    def starts_processes(self) -> bool:
        return bool(self.command) or self.source_kind.runs_code

    @property
    def needs_worker(self) -> bool:
        # A server process that Toolhub starts may keep state, so its reads go to the same process as its writes.
        return bool(self.command) or self.source_kind.execution_mode != "inline"

    @property
    def has_address(self) -> bool:
        return self.address_field in self.source_kind.get_shared_fields(self)

    @property
    def address_field(self) -> str:
        return self.source_kind.address_field

    @property
    def address(self) -> str:
        return cast(str, getattr(self, self.address_field))


class Breaker(SpecStruct, kw_only=True, frozen=True):
    failures: Count = 10
    cooldown_s: Annotated[float, Meta(gt=0, le=86_400)] = 30.0


class Fallback(SpecStruct, kw_only=True, frozen=True):
    tool: Name | None = None
    stale_s: Count | None = None


class Check(SpecStruct, kw_only=True, frozen=True):
    require: RuleText
    message: ShortText = ""


class Dependency(SpecStruct, kw_only=True, frozen=True):
    tool: Name
    output_field: Label | None = None
    # The parameter that takes the value, if its name is not the field's.
    parameter: Label | None = None
    required: bool = True


class ResultContract(SpecStruct, kw_only=True, frozen=True):
    fields: list[Label] = []
    max_items: Count | None = None
    # Response headers to forward, in addition to the standard ones.
    headers: list[Label] = []


@_add_kind_fields({kind.binding_field: kind.binding_type for kind in SOURCE_KINDS.values()})
class ToolSpec(Spec, kw_only=True, frozen=True):
    source: Name
    http: HttpBinding | None = None
    mcp: McpBinding | None = None
    python: PythonBinding | None = None
    description: Annotated[str, Meta(min_length=1, max_length=20_000)]
    category: Label | None = None
    tags: list[Label] = []
    labels: list[Label] = []
    examples: list[ShortText] = []
    # The regression set that each new version must pass before it is published.
    required_set: Name | None = None
    side_effect: Literal["readonly", "write"] = "write"
    idempotent: bool = False
    risk: Literal["low", "medium", "high"] = "medium"
    run_on: Literal["auto", "worker"] = "auto"
    timeout_ms: TimeoutMs | None = None
    deadline_ms: TimeoutMs | None = None
    retries: Annotated[int, Meta(ge=0, le=3)] = 3
    breaker: Breaker | None = None
    fallback: Fallback | None = None
    rate_limit: Count | None = None
    cache_ttl_s: Count | None = None
    cost: Money = 0.0
    parameters: dict[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})
    # A tool with `steps` is a workflow.
    steps: Annotated[list[Step], Meta(max_length=MAX_STEPS)] = []
    output: RuleText | None = None
    fill_defaults: bool = True
    secret_parameters: list[Label] = []
    # If true, credentials in results reach the model. The record still masks them.
    returns_credentials: bool = False
    store_payloads: Literal["all", "arguments", "none"] = "all"
    grounded_parameters: list[Label] = []
    checks: list[Check] = []
    depends_on: list[Dependency] = []
    result: ResultContract | None = None
    error_when: RuleText | None = None
    empty_when: RuleText | None = None
    error_advice: dict[str, ShortText] = {}

    @property
    def source_kind(self) -> AnySourceKind:
        """The kind whose binding is set. The built-in plan tool has none, and runs as a workflow."""
        kinds = (kind for kind in SOURCE_KINDS.values() if getattr(self, kind.binding_field))
        return next(kinds, SOURCE_KINDS["workflow"])

    @property
    def binding(self) -> Any:
        return getattr(self, self.source_kind.binding_field)

    @property
    def writes(self) -> bool:
        return self.side_effect == "write"

    @property
    def runs_scripts(self) -> bool:
        return self.python is not None and self.python.function is None

    def describe_route(self) -> str:
        return self.source_kind.describe_route(self.binding)

    def describe_binding(self) -> str:
        return self.source_kind.describe_binding(self.binding)

    def list_references(self) -> list[str]:
        tools = [*(dependency.tool for dependency in self.depends_on), self.fallback and self.fallback.tool]
        tools += [action.tool for step in self.steps for action in (step, step.compensate) if action]
        return [f"source:{self.source}", *(f"tool:{name}" for name in tools if name)]
