"""Base classes for console pages."""

from typing import Any, ClassVar

import msgspec
from django.contrib import admin, messages
from django.contrib.auth.views import redirect_to_login
from django.core import paginator
from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.cache import add_never_cache_headers
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _
from django.views.generic import TemplateView
from django.views.generic.detail import SingleObjectMixin
from django.views.generic.edit import BaseFormView
from django_filters.views import BaseFilterView
from django_stubs_ext import StrOrPromise

from toolhub.common.actors import Actor
from toolhub.common.console.forms import DocumentForm
from toolhub.common.encryption import compute_keyed_digest
from toolhub.common.errors import Forbidden, Invalid, NotFound, ToolhubError, Unavailable
from toolhub.common.filters import Filters
from toolhub.common.permissions import Permissions
from toolhub.common.view_permissions import PermissionName, build_actor, can_access_view

PAGE_SIZE = 50


class Page(TemplateView):
    """A rejected POST redirects to the referring page with an error message. A rejected GET renders an error page."""

    required_permission: ClassVar[PermissionName]
    write_permission: ClassVar[PermissionName | None] = None
    title: StrOrPromise = ""
    # The ancestor pages, each as (label, URL).
    breadcrumbs: list[tuple[StrOrPromise, StrOrPromise]] = []

    @property
    def actor(self) -> Actor:
        return build_actor(self.request.user, "console")

    @property
    def permissions(self) -> Permissions:
        return self.actor.permissions

    @classmethod
    def is_repeatable(cls, request: HttpRequest) -> bool:
        """Return whether a duplicate of this POST may be dispatched. See `access.views.submissions`."""
        return False

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if not request.user.is_authenticated:
            return redirect_to_login(request.get_full_path() if request.method == "GET" else "/")
        if not can_access_view(request.user, self, request.method):
            return self._render_rejection(Forbidden(_("Your groups do not allow this. Ask an admin if you need it.")))
        try:
            self.load_objects(**kwargs)
            response = super().dispatch(request, *args, **kwargs)
        except Unavailable:
            raise
        except ToolhubError as error:
            if request.method != "POST" or isinstance(error, NotFound):
                return self._render_rejection(error)
            messages.error(request, str(error))
            return self.redirect_to_referrer()
        add_never_cache_headers(response)
        return response

    def load_objects(self, **kwargs: Any) -> None:
        """Load the objects that the URL parameters identify."""

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**self._get_frame_context() | kwargs)

    def render_page(self, *, status: int = 200, **extra: Any) -> HttpResponse:
        return self.render_to_response(self.get_context_data(**extra) | extra, status=status)

    def redirect_to_referrer(self, message: str = "") -> HttpResponse:
        if message:
            messages.success(self.request, message)
        return redirect(get_referrer_url(self.request))

    def _get_frame_context(self) -> dict[str, Any]:
        return {**admin.site.each_context(self.request), "view": self, "title": self.title, "crumbs": self.breadcrumbs}

    def _render_rejection(self, error: ToolhubError) -> HttpResponse:
        self.title, self.breadcrumbs = _("Not found") if isinstance(error, NotFound) else _("Not allowed"), []
        return TemplateResponse(
            self.request,
            "console/refusal.html",
            {**self._get_frame_context(), "reason": error},
            status=error.http_status,
        )


class DetailPage[M: Model](SingleObjectMixin[M], Page):
    """A page for one object, which every HTTP method loads."""

    def load_objects(self, **kwargs: Any) -> None:
        self.object = get_object_or_raise(self.get_queryset(), **kwargs)
        self.title = self.get_title()

    def get_title(self) -> str:
        return str(self.object)


class FormPage(BaseFormView[DocumentForm], Page):
    """A page for one DocumentForm. If `form_valid` raises Invalid, the form is shown again with its problems."""

    def get_form_kwargs(self) -> dict[str, Any]:
        return super().get_form_kwargs() | {"permissions": self.permissions}

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        form = self.get_form()
        try:
            return self.form_valid(form) if form.is_valid() else self.form_invalid(form)
        except Invalid as error:
            form.add_error_problems(error)
            return self.form_invalid(form)


class ListPage(BaseFilterView, Page):
    filterset_class: type[Filters] = Filters
    context_object_name = "rows"
    paginate_by = PAGE_SIZE

    def get_filterset_kwargs(self, filterset_class: Any) -> dict[str, Any]:
        return {**super().get_filterset_kwargs(filterset_class), "permissions": self.permissions}

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        is_filtered = any(self.request.GET.get(name) for name in self.filterset.filters)
        return super().get_context_data(filters=self.filterset.form, is_filtered=is_filtered, **kwargs)

    def paginate_queryset(self, queryset: Any, page_size: int) -> tuple[Any, Any, Any, bool]:
        # A queue shrinks while it is open, so a page past the end shows the last one instead of 404.
        page = get_requested_page(self.request, queryset)
        return page.paginator, page, page.object_list, page.has_other_pages()


class LogPage(ListPage):
    """A list page for unbounded tables. It uses keyset pagination by id and runs no COUNT query."""

    # The `before` parameter of the next page.
    older: Any = None

    def paginate_queryset(self, queryset: Any, page_size: int) -> tuple[Any, Any, Any, bool]:
        rows = list(filter_older_than(queryset, self.request.GET.get("before")).order_by("-pk")[: page_size + 1])
        self.older = rows[page_size - 1].pk if rows[page_size:] else None
        return None, None, rows[:page_size], False


def get_requested_page(request: HttpRequest, rows: Any) -> paginator.Page[Any]:
    return paginator.Paginator(rows, PAGE_SIZE).get_page(request.GET.get("page"))


def get_referrer_url(request: HttpRequest) -> str:
    referrer = request.headers.get("Referer", "")
    return referrer if url_has_allowed_host_and_scheme(referrer, request.get_host()) else reverse("home")


def compute_submission_digest(request: HttpRequest) -> str:
    """Return a digest that is equal for identical POSTs from one rendering of a form, which share a masked
    CSRF token.
    """
    files = [(name, file.name, file.size) for name, uploads in request.FILES.lists() for file in uploads]
    parts = [request.user.pk, request.get_full_path(), sorted(request.POST.lists()), files]
    return compute_keyed_digest("submissions", msgspec.json.encode(parts))


def filter_older_than[M: Model](rows: QuerySet[M], before: str | None) -> QuerySet[M]:
    try:
        return rows.filter(pk__lt=before) if before else rows
    except ValueError, ValidationError:
        return rows.none()


def get_object_or_raise[M: Model](rows: QuerySet[M], **conditions: Any) -> M:
    instance = rows.filter(**conditions).first()
    if instance is None:
        raise NotFound(_("There is no such {kind}.").format(kind=rows.model._meta.verbose_name))
    return instance
