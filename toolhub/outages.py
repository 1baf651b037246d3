"""Returns status 503 instead of 500 while the database or the broker is unavailable."""

from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.utils.deprecation import MiddlewareMixin
from django.utils.translation import gettext as _
from redis import RedisError

from toolhub.common.errors import Unavailable
from toolhub.common.problems import MEDIA_TYPE, build_problem_document


class OutageMiddleware(MiddlewareMixin):
    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        if not isinstance(exception, OperationalError | InterfaceError | Unavailable | RedisError):
            return None
        detail = _("Toolhub cannot reach its database or broker. Try again shortly.")
        if request.path.startswith("/api/"):
            return JsonResponse(build_problem_document(503, detail), status=503, content_type=MEDIA_TYPE)
        return HttpResponse(render_to_string("503.html", {"detail": detail}), status=503)
