"""Error handling shared by all entry points, for invalid requests and outages."""

from collections.abc import Awaitable

import msgspec
from django.utils.translation import gettext as _
from starlette.responses import Response

from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from toolhub.common import problems
from toolhub.common.errors import Forbidden, ToolhubError, Unavailable
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.domain.requests import Caller, CallRequest
from toolhub.execution.pipeline.pipeline import Pipeline
from toolhub.execution.pipeline.scheduler import PipelineResult, StorageOutcomeUnknown
from toolhub.execution.pipeline.steps.arguments import store_unparsed_input
from toolhub.execution.storage.database import StatementFailed


async def record_fault(pipeline: Pipeline, caller: Caller, request: CallRequest, fault: ToolhubError) -> PipelineResult:
    """Record an invalid request. It is authenticated, so it belongs in the audit log even if it cannot be parsed."""
    call = CallContext.from_request(caller, await pipeline.runtime.stores.configuration.get_snapshot(), request)
    store_unparsed_input(call, request)
    call.record_decision("refused", ReasonCode.INVALID_REQUEST, detail=str(fault))
    if isinstance(fault, Forbidden):
        return await pipeline.scheduler.record_rejection(call, CallRejected(ErrorCode.FORBIDDEN, str(fault)))
    return await pipeline.scheduler.record_rejection(call, CallRejected(ErrorCode.INVALID_ARGUMENTS, str(fault)), fault)


async def translate_statement_errors[T](operation: Awaitable[T]) -> T:
    try:
        return await operation
    except StatementFailed:
        raise Unavailable(_("Toolhub could not store the record of this call.")) from None


def build_problem_response(error: ToolhubError, **extra: str) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(error.http_status)
    extra |= {"call_id": error.call_id} if isinstance(error, StorageOutcomeUnknown) else {}
    body = msgspec.json.encode(problems.convert_error_to_problem(error, **extra))
    return Response(body, error.http_status, headers, problems.MEDIA_TYPE)
