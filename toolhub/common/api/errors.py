"""Renders every error of the management API as a problem document."""

from typing import Any

from django.http import HttpRequest, JsonResponse
from django.utils.translation import gettext as _
from django.views.decorators.csrf import csrf_exempt
from rest_framework.exceptions import ValidationError
from rest_framework.response import Response
from rest_framework.views import exception_handler

from toolhub.common.errors import Invalid, Problem, ToolhubError
from toolhub.common.problems import MEDIA_TYPE, build_problem_document, convert_error_to_problem


def handle_exception(error: Exception, context: dict[str, Any]) -> Response | None:
    if isinstance(error, ValidationError) and isinstance(error.detail, dict):
        error = Invalid(*(Problem((field,), " ".join(map(str, messages))) for field, messages in error.detail.items()))
    if isinstance(error, ToolhubError):
        return Response(convert_error_to_problem(error), error.http_status, content_type=MEDIA_TYPE)
    response = exception_handler(error, context)
    if response is not None:
        response.data = build_problem_document(response.status_code, str(response.data["detail"]))
        response.content_type = MEDIA_TYPE
    return response


@csrf_exempt
def handle_unknown_route(request: HttpRequest) -> JsonResponse:
    detail = _("There is no such route. The API is described at /api/schema.")
    return JsonResponse(build_problem_document(404, detail), status=404, content_type=MEDIA_TYPE)
