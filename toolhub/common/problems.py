"""RFC 9457 problem documents, for both APIs."""

from http import HTTPStatus
from typing import Any

from toolhub.common.errors import Invalid, ToolhubError

MEDIA_TYPE = "application/problem+json"


def build_problem_document(status: int, detail: str, **extra: Any) -> dict[str, Any]:
    return {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail, **extra}


def convert_error_to_problem(error: ToolhubError, **extra: Any) -> dict[str, Any]:
    if isinstance(error, Invalid):
        extra["errors"] = [{"field": problem.location, "detail": problem.message} for problem in error.problems]
    return build_problem_document(error.http_status, str(error), **extra)
