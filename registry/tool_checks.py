"""Semantic validation of a tool's definition."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType

import msgspec
from django.utils.translation import gettext as _

from registry.graph_checks import GraphValidator
from registry.models import Source, Tool
from registry.selectors import get_catalogue
from registry.specs import BUILT_IN_LABELS, Fallback, ToolSpec
from toolhub.common.errors import Invalid, Path, Problem, find_typos
from toolhub.common.permissions import Permissions
from toolhub.common.rules.lint import build_scope, lint_rule
from toolhub.common.schemas import Validator
from toolhub.common.shapes import Shape, iter_nested_fields, validate_parameter_name
from toolhub.upstreams.base import ToolSignature
from toolhub.upstreams.http.requests import HEADER_NAME
from toolhub.upstreams.http.response_headers import is_credential_header
from toolhub.upstreams.kinds import SOURCE_KINDS

MAX_SCHEMA_BYTES = 1024 * 1024
# The other tools that are being saved in the same batch, by name.
PendingTools = Mapping[str, ToolSpec]
NO_PENDING_TOOLS: PendingTools = MappingProxyType({})


def validate_tool(
    spec: ToolSpec, permissions: Permissions, *, pending_tools: PendingTools = NO_PENDING_TOOLS
) -> Iterator[Problem]:
    yield from _validate_source(spec, permissions)
    for index, label in enumerate(spec.labels):
        yield from find_typos(label, BUILT_IN_LABELS, ("labels", index))
    for index, dependency in enumerate(spec.depends_on):
        yield from _validate_tool_reference(
            spec, dependency.tool, ("depends_on", index, "tool"), pending_tools, permissions
        )
    if spec.writes and spec.cache_ttl_s:
        yield Problem(("cache_ttl_s",), _("is only for read-only tools. Remove it, or set side_effect to readonly."))
    if spec.store_payloads != "all":
        message = _("keeps results in the cache, so it needs “store_payloads: all”.")
        if spec.cache_ttl_s:
            yield Problem(("cache_ttl_s",), message)
        if spec.fallback and spec.fallback.stale_s:
            yield Problem(("fallback", "stale_s"), message)
    for index, name in enumerate(spec.result.headers if spec.result else ()):
        if not spec.source_kind.returns_headers:
            yield Problem(("result", "headers"), _("is only for a tool of an HTTP source."))
        elif not HEADER_NAME.fullmatch(name):
            yield Problem(("result", "headers", index), _("must be the name of a header, such as X-Next-Cursor."))
    if spec.fallback:
        yield from _validate_fallback(spec, spec.fallback, pending_tools, permissions)
    if spec.timeout_ms and spec.deadline_ms and spec.deadline_ms < spec.timeout_ms:
        yield Problem(("deadline_ms",), _("covers every try, so it must be at least timeout_ms."))

    if problems := _validate_schema(spec):
        yield from problems
        return
    shape = Shape(spec.parameters)
    guaranteed_parameters = shape.required | set(shape.defaults if spec.fill_defaults else ())
    yield from spec.source_kind.validate_binding(spec.binding, ToolSignature(shape, guaranteed_parameters, spec.writes))
    if spec.steps:
        yield from _validate_workflow(spec, shape, pending_tools, permissions)
    elif spec.output:
        yield Problem(("output",), _("is only for a workflow."))
    for index, name in enumerate(spec.secret_parameters):
        if all(name != field for field, _schema in iter_nested_fields(spec.parameters)):
            yield from validate_parameter_name(name, shape, ("secret_parameters", index))
    for index, name in enumerate(spec.grounded_parameters):
        yield from validate_parameter_name(name, shape, ("grounded_parameters", index))
    for index, dependency in enumerate(spec.depends_on):
        if dependency.parameter:
            yield from validate_parameter_name(dependency.parameter, shape, ("depends_on", index, "parameter"))
    for index, check in enumerate(spec.checks):
        for finding in lint_rule(check.require, build_scope(shape)):
            yield Problem(("checks", index, "require"), finding.message)
    for name, rule in (("error_when", spec.error_when), ("empty_when", spec.empty_when)):
        for finding in lint_rule(rule, build_scope(shape, "result")) if rule else ():
            yield Problem((name,), finding.message)


def list_tool_warnings(spec: ToolSpec) -> list[str]:
    names = spec.result.headers if spec.result else []
    message = _("The header {name} may hold a cookie or a credential, so it is never passed on.")
    return [message.format(name=name) for name in names if is_credential_header(name)] + _list_storage_warnings(spec)


def _list_storage_warnings(spec: ToolSpec) -> list[str]:
    prerequisites = {dependency.tool for dependency in spec.depends_on if dependency.output_field}
    if not (prerequisites or spec.grounded_parameters):
        return []
    prerequisite_message = _("{tool} stores no results, so the prerequisite's output_field can never be matched.")
    grounding_message = _("{tool} stores no results, so a value from its result cannot ground a parameter.")
    return [
        (prerequisite_message if tool.name in prerequisites else grounding_message).format(tool=tool.name)
        for tool in get_catalogue().tools.values()
        if tool.store_payloads != "all"
        and (tool.name in prerequisites or (spec.grounded_parameters and tool.source == spec.source))
        and tool.name != spec.name
    ]


def _validate_source(spec: ToolSpec, permissions: Permissions) -> list[Problem]:
    source = Source.objects.filter(name=spec.source).first()
    if source is None:
        return Source.validate_reference(spec.source, ("source",), permissions)
    kind = source.spec.kind
    required_field = source.spec.source_kind.binding_field
    for other in (other_kind.binding_field for other_kind in SOURCE_KINDS.values()):
        if other != required_field and getattr(spec, other):
            return [
                Problem((other,), _("does not fit {source}, whose kind is {kind}.").format(source=source, kind=kind))
            ]
    if spec.runs_scripts and not source.spec.scripts:
        return [Problem(("python",), _("must name a function, unless the source has “scripts: true”."))]
    return [] if getattr(spec, required_field) else [Problem((required_field,), _("is required."))]


def _validate_workflow(
    spec: ToolSpec, shape: Shape, pending_tools: PendingTools, permissions: Permissions
) -> Iterator[Problem]:
    def find_tool(name: str) -> ToolSpec | None:
        if name == spec.name or name in pending_tools:
            return spec if name == spec.name else pending_tools[name]
        tool = Tool.filter_permitted(permissions).filter(name=name).first()
        return (tool.live or tool).spec if tool else None

    for name in ("fallback", "cache_ttl_s", "timeout_ms", "deadline_ms", "breaker", "error_when", "cost"):
        if getattr(spec, name):
            yield Problem((name,), _("belongs on the tools that a workflow calls."))
    yield from GraphValidator(
        spec.steps, spec.output, shape, find_tool, spec.writes, spec.secret_parameters
    ).find_problems()


def _validate_tool_reference(
    spec: ToolSpec, name: str, path: Path, pending_tools: PendingTools, permissions: Permissions
) -> list[Problem]:
    if name == spec.name:
        return [Problem(path, _("must name another tool."))]
    return [] if name in pending_tools else Tool.validate_reference(name, path, permissions)


def _validate_fallback(
    spec: ToolSpec, fallback: Fallback, pending_tools: PendingTools, permissions: Permissions
) -> Iterator[Problem]:
    if fallback.stale_s and spec.writes:
        yield Problem(("fallback", "stale_s"), _("is only for read-only tools."))
    if fallback.tool:
        yield from _validate_tool_reference(spec, fallback.tool, ("fallback", "tool"), pending_tools, permissions)
        other = pending_tools.get(fallback.tool) or Tool.objects.filter(name=fallback.tool).first()
        if other and other.side_effect != spec.side_effect:
            yield Problem(("fallback", "tool"), _("must have the same side_effect as this tool."))


def _validate_schema(spec: ToolSpec) -> list[Problem]:
    schema = spec.parameters
    if schema.get("type") != "object":
        return [
            Problem(("parameters",), _("must be a JSON Schema with “type: object”, and its fields under “properties”."))
        ]
    if len(msgspec.json.encode(schema)) > MAX_SCHEMA_BYTES:
        return [Problem(("parameters",), _("is larger than 1 MiB."))]
    try:
        validator = Validator(schema)
    except Invalid as error:
        return [problem.add_path_prefix("parameters") for problem in error.problems]

    shape = validator.shape
    problems = [
        problem
        for name in sorted(shape.required)
        if not shape.is_extra_field_allowed(name)
        for problem in validate_parameter_name(name, shape, ("parameters", "required"))
    ]
    problems += [
        Problem(("parameters", "properties", problem.path[0], "default"), problem.message)
        for problem in (validator.find_problems(shape.defaults) if spec.fill_defaults else ())
        if problem.path and problem.path[0] in shape.defaults and not problem.path[1:]
    ]
    return problems
