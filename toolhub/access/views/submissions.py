"""Makes each submission of a console form take effect once, whichever process receives it.

Django masks the CSRF token anew for every rendered page. The masked token and the form's data therefore identify a
submission: a reload or a double click repeats both, and a form on a newly rendered page has another token.
"""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.contrib import messages
from django.forms import BaseForm
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.deprecation import MiddlewareMixin
from django.utils.translation import gettext as _

from toolhub.access.models import FormSubmission
from toolhub.common.console.pages import Page, compute_submission_digest, get_referrer_url
from toolhub.common.encryption import decrypt_value, encrypt_value

# Longer than a session. Signing in again replaces the CSRF secret, which invalidates the older forms.
_RETENTION = timedelta(days=7)
_WAIT_TIMEOUT_S = 10
_POLL_INTERVAL_S = 0.05


class SubmissionMiddleware(MiddlewareMixin):
    def process_view(self, request: HttpRequest, view: Callable[..., Any], *_arguments: Any) -> HttpResponse | None:
        page: type = getattr(view, "view_class", object)
        if request.method != "POST" or not issubclass(page, Page) or not request.user.is_authenticated:
            return None
        if page.is_repeatable(request):
            return None
        FormSubmission.objects.filter(created_at__lt=timezone.now() - _RETENTION).delete()
        digest, deadline = compute_submission_digest(request), time.monotonic() + _WAIT_TIMEOUT_S
        # The row is committed before the view runs, so a duplicate is rejected even if the first request crashes.
        while True:
            submission, is_first = FormSubmission.objects.get_or_create(digest=digest)
            if is_first:
                request.META["toolhub.submission"] = digest
                return None
            if submission.encrypted_location or time.monotonic() > deadline:
                return _respond_to_duplicate(request, page, submission)
            time.sleep(_POLL_INTERVAL_S)

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        # After a server error the outcome is unknown, so the row stays unfinished.
        if (digest := request.META.get("toolhub.submission")) and response.status_code < 500:
            submission = FormSubmission.objects.filter(digest=digest)
            if _is_rejection(response):
                submission.delete()
            else:
                submission.update(encrypted_location=encrypt_value(response.get("Location", "")))
        return response


def _is_rejection(response: HttpResponse) -> bool:
    """Return whether `response` is a client error or redisplays the form. Such a submission may be repeated."""
    context = getattr(response, "context_data", None) or {}
    has_bound_form = any(map(_is_posted_form, context.values()))
    return response.status_code >= 400 or has_bound_form


def _is_posted_form(value: Any) -> bool:
    # `type` does not evaluate a lazy object. A list's filters are bound too, but to the query string.
    return issubclass(type(value), BaseForm) and "csrfmiddlewaretoken" in value.data


def _respond_to_duplicate(request: HttpRequest, page: type[Page], submission: FormSubmission) -> HttpResponse:
    if "HX-Request" in request.headers:
        # htmx leaves the page as the first response changed it.
        return HttpResponse(status=204)
    if submission.encrypted_location:
        messages.info(request, _("This form was already submitted, so nothing was done a second time."))
    else:
        messages.warning(request, _("This form was already submitted, and its result is not known. Check it here."))
    location = submission.encrypted_location and decrypt_value(submission.encrypted_location)
    has_get = "get" in page.http_method_names
    return redirect(location or (request.get_full_path() if has_get else get_referrer_url(request)))
