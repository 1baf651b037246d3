"""Built-in tools with which a model checks, pages through or repeats an earlier call."""

import re
from functools import cache
from typing import Annotated, Any

import msgspec
from django.utils.translation import gettext as _

from audit.models import ErrorCode
from toolhub.common.errors import Invalid, Problem, raise_if_any
from toolhub.common.schemas import Validator
from toolhub.common.specs import ShortText
from toolhub.execution.domain.requests import Caller, CallRequest
from toolhub.execution.domain.snapshot import Snapshot
from toolhub.execution.pipeline.pipeline import Pipeline
from toolhub.execution.pipeline.replay_notices import REPEAT_ROUTE
from toolhub.execution.pipeline.scheduler import PipelineResult
from toolhub.execution.pipeline.steps.argument_repair import coerce_to_schema, drop_optional_nulls
from toolhub.execution.pipeline.steps.arguments import describe_truncation, parse_arguments
from toolhub.execution.services import call_actions

CHECK, READ_MORE, REPEAT = "toolhub__check_call", "toolhub__read_more", "toolhub__repeat_call"
# Some clients time out a tool call after five seconds.
_CHECK_WAIT_S = 3
_REPEAT_ROUTE_PATTERN = re.compile(REPEAT_ROUTE.format(id="([0-9a-f-]{36})"))


class _CallIdArguments(msgspec.Struct, forbid_unknown_fields=True):
    id: Annotated[str, msgspec.Meta(description="The earlier call's id.")]


class _ReadMoreArguments(_CallIdArguments):
    offset: Annotated[int, msgspec.Meta(ge=0, description="How many items or characters to pass over.")]
    path: Annotated[
        ShortText, msgspec.Meta(description="Such as orders or orders.0.notes. By default, what was cut.")
    ] = ""


_ARGUMENTS = {CHECK: _CallIdArguments, READ_MORE: _ReadMoreArguments, REPEAT: _CallIdArguments}


def list_definitions(snapshot: Snapshot) -> list[dict[str, Any]]:
    descriptions = {
        CHECK: _("Gives the result of a call that was waiting for approval or still running. It runs nothing."),
        READ_MORE: _("Gives more of an earlier result that was cut short. It runs nothing."),
        REPEAT: _(
            "Makes an earlier call again. Use it only when the user clearly wants the same action a second time."
        ),
    }
    return [
        build_definition(name, text, _ARGUMENTS[name], writes=name == REPEAT)
        for name, text in descriptions.items()
        if is_built_in(snapshot, name)
    ]


def build_definition(name: str, description: str, arguments: type, *, writes: bool) -> dict[str, Any]:
    return {
        "name": name,
        "description": description,
        "parameters": _get_validator(arguments).shape.schema,
        "side_effect": "write" if writes else "readonly",
        "idempotent": not writes,
        "depends_on": [],
    }


def validate_arguments(request: CallRequest, arguments: type) -> dict[str, Any]:
    validator = _get_validator(arguments)
    supplied_arguments = drop_optional_nulls(parse_arguments(request.arguments, []), validator.shape, [])
    converted: dict[str, Any] = coerce_to_schema(supplied_arguments, validator.shape, [], convert=True)
    raise_if_any(validator.find_problems(converted))
    return converted


def is_built_in(snapshot: Snapshot, name: str) -> bool:
    return name in _ARGUMENTS and name not in snapshot.tools


async def run_built_in(pipeline: Pipeline, caller: Caller, request: CallRequest) -> PipelineResult:
    supplied_arguments = validate_arguments(request, _ARGUMENTS[request.tool])
    if request.is_truncated:
        raise Invalid(describe_truncation())
    if request.cancellation_reason:
        raise Invalid(Problem((), request.cancellation_reason))
    call_id = call_actions.parse_call_id(supplied_arguments["id"])
    if request.tool == CHECK:
        return await call_actions.get_call(pipeline, caller, call_id, _CHECK_WAIT_S)
    if request.tool == READ_MORE:
        return await call_actions.read_result_page(
            pipeline, caller, call_id, path=supplied_arguments.get("path", ""), offset=supplied_arguments["offset"]
        )
    return await call_actions.repeat_call(
        pipeline, caller, call_id, wait_s=request.wait_s, idempotency_key=request.idempotency_key
    )


def append_next_action(call_result: PipelineResult) -> str:
    """Return the reply's content, with a hint that names the built-in tool to call next."""
    metadata, payload = call_result.record
    content = payload.content
    if call_result.replayed or metadata.error_code == ErrorCode.DUPLICATE:
        content = _REPEAT_ROUTE_PATTERN.sub(rf'{REPEAT} {{"id": "\1"}}', content)
    if metadata.status == "pending":
        hint, tool = _("Use {tool} to learn how it ends."), CHECK
    elif call_result.replayed and metadata.error_code == ErrorCode.REJECTED:
        hint, tool = (
            _("This is the result of the same call made earlier ({id}). To do it a second time, use {tool}."),
            REPEAT,
        )
    elif payload.cut_at is not None:
        hint, tool = _("For the rest, use {tool} with the id {id}."), READ_MORE
    else:
        return content
    return f"{content}\n{hint.format(id=metadata.id, tool=tool)}"


@cache
def _get_validator(arguments: type) -> Validator:
    [schema] = msgspec.json.schema_components([arguments])[1].values()
    return Validator({key: value for key, value in schema.items() if key != "title"})
