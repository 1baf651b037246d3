"""Defines and parses the request bodies of the agent API."""

from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from django.utils.translation import gettext as _
from starlette.requests import Request

from toolhub.common import strict_json
from toolhub.common.errors import Invalid, Problem, TooLarge, ToolhubError
from toolhub.common.query_parameters import check_parameter_names
from toolhub.common.schemas import Validator
from toolhub.execution.domain import timeouts
from toolhub.execution.pipeline.steps.argument_repair import coerce_to_schema
from toolhub.gateway.vendors.registry import VendorFormatName

MAX_BODY_BYTES = 1024 * 1024
MAX_REQUEST_LENGTH = 20_000

WaitSeconds = Annotated[float, msgspec.Meta(ge=0, description="Seconds to wait for the result, up to 300.")]
UserRequestText = Annotated[str, msgspec.Meta(max_length=MAX_REQUEST_LENGTH, description="The user's own words.")]


class Body(msgspec.Struct, forbid_unknown_fields=True):
    pass


class CallBody(Body):
    tool: str
    arguments: Annotated[Any, msgspec.Meta(description="An object, or the JSON text that the model wrote.")] = None
    wait: WaitSeconds | None = None
    request: UserRequestText | None = None


class TurnBody(Body):
    format: VendorFormatName
    message: Annotated[Any, msgspec.Meta(description="The model's message, as it came.")]
    wait: WaitSeconds | None = None
    request: UserRequestText | None = None
    built_ins: Annotated[bool, msgspec.Meta(description="The model was given the built-in tools.")] = False
    usage: Annotated[Any, msgspec.Meta(description="The vendor's count of tokens, as it came.")] = None


class RequestBody(Body):
    request: UserRequestText


class FeedbackBody(Body):
    rating: Literal["bad", "good"] = "bad"
    comment: str = ""


class ConversationFeedbackBody(FeedbackBody):
    request: UserRequestText | None = None


class GetCallQuery(Body):
    wait: WaitSeconds = 0
    offset: Annotated[int, msgspec.Meta(ge=0)] | None = None
    path: str = ""


class RepeatBody(Body):
    wait: WaitSeconds | None = None


class ConfirmBody(Body):
    approve: bool = True
    comment: str = ""
    wait: WaitSeconds | None = None


async def read_bytes(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise TooLarge(MAX_BODY_BYTES)
    return body


def parse_body[B: "Body"](raw: bytes, body_type: type[B]) -> B:
    """Parse `raw` as `body_type`. Errors inside `arguments` come from the model, so the pipeline reports and records
    them.
    """
    try:
        document = strict_json.loads(raw.decode("utf-8-sig") or "{}")
    except ValueError as error:
        reason = "UTF-8" if isinstance(error, UnicodeError) else error
        raise ToolhubError(_("The body is not valid JSON ({why}).").format(why=reason)) from None
    if not isinstance(document, dict):
        raise ToolhubError(_("The body must be one JSON object."))
    try:
        return msgspec.convert(document, body_type)
    except msgspec.ValidationError, UnicodeError:
        envelope = {
            name: None if name in ("arguments", "message", "usage") else value for name, value in document.items()
        }
        violation = strict_json.find_violation(envelope)
        problems = [violation] if violation else _get_validator(body_type).find_problems(envelope)
        raise Invalid(*problems or [Problem((), _("A number in the body is out of range."))]) from None


def check_query(request: Request, body_type: type[Body] = Body) -> None:
    """Reject query parameters that are not fields of `body_type`. `Body` has no fields."""
    if request.scope["query_string"]:
        check_parameter_names(
            (name for name, _value in request.query_params.multi_items()), body_type.__struct_fields__
        )


def parse_query[B: "Body"](request: Request, body_type: type[B]) -> B:
    parameters = {name: value for name, value in request.query_params.items() if value}
    try:
        return msgspec.convert(parameters, body_type, strict=False)
    except msgspec.ValidationError as error:
        validator = _get_validator(body_type)
        problems = validator.find_problems(coerce_to_schema(parameters, validator.shape, [], convert=True))
        raise Invalid(*problems or [Problem((), str(error))]) from None


def limit_wait(wait_s: float | None) -> float | None:
    return None if wait_s is None else min(wait_s, timeouts.MAX_WAIT_S)


@cache
def _get_validator(body_type: type[Body]) -> Validator:
    return Validator(msgspec.json.schema(body_type))
