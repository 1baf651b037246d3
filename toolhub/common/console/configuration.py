"""The list, detail, edit and delete pages for any kind of configuration."""

from collections.abc import Container
from functools import cached_property
from typing import Any, ClassVar

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path, reverse
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from toolhub.common.console.editing import EditState, is_deleted_during_edit
from toolhub.common.console.forms import DocumentForm
from toolhub.common.console.pages import FormPage, ListPage, Page
from toolhub.common.console.rule_editor import build_completions, build_diagnostics
from toolhub.common.errors import Conflict, Forbidden, NotFound, ToolhubError
from toolhub.common.filters import Filters, NameFilters
from toolhub.common.kinds import NEW, Kind, replayers
from toolhub.common.view_permissions import PermissionName


class KindPage(Page):
    kind: ClassVar[Kind]
    page_name: ClassVar[str]
    required_permission: ClassVar[PermissionName] = "may_configure"
    target: Any = None

    def get_template_names(self) -> list[str]:
        return [f"{self.kind.section}/{self.page_name}.html", f"console/{self.page_name}.html"]

    def load_objects(self, name: str | None = None, **kwargs: Any) -> None:
        plural = capfirst(self.kind.model._meta.verbose_name_plural) or ""
        self.title, self.breadcrumbs = plural, []
        if name is not None:
            self.target = self.kind.model.get_by_name(name, self.permissions)
            self.title, self.breadcrumbs = name, [(plural, self.get_page_url("list"))]

    def push_breadcrumb(self, title: str) -> None:
        self.breadcrumbs.append(
            (self.title, self.target.get_absolute_url() if self.target else self.get_page_url("list"))
        )
        self.title = title

    def get_page_url(self, page: str) -> str:
        return reverse(f"{self.kind.model.kind}_{page}", args=[] if page in ("list", "new") else [self.target.name])

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        pages = ("list", "new", "detail", "edit", "delete") if self.target else ("list", "new")
        forbidden_pages = (
            () if self.permissions.is_admin else self.kind.model.get_forbidden_pages(self.permissions, self.target)
        )
        urls = {page: self.get_page_url(page) for page in pages if page not in forbidden_pages}
        return super().get_context_data(
            target=self.target, noun=self.kind.model._meta.verbose_name, urls=urls, **kwargs
        )


class KindList(KindPage, ListPage):
    page_name = "list"
    filterset_class: type[Filters] = NameFilters

    def get_queryset(self) -> QuerySet[Any]:
        return self.kind.model.filter_permitted(self.permissions)


class KindDetail(KindPage):
    page_name = "detail"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs) | {
            "spec": self.target.spec,
            "warnings": self.kind.get_warnings(self.target),
            "used_by": self.target.find_dependents(self.permissions),
        }


class KindEdit(KindPage, FormPage):
    page_name = "edit"

    def load_objects(self, name: str | None = None, **kwargs: Any) -> None:
        if name and is_deleted_during_edit(self.request, self.kind.model, name, self.permissions):
            name = None
        super().load_objects(name)
        if not self.permissions.is_admin and ("edit" if name else "new") in self.kind.model.get_forbidden_pages(
            self.permissions, self.target
        ):
            raise Forbidden(_("Your groups do not allow this. Ask an admin if you need it."))
        self.push_breadcrumb(
            _("Edit") if self.target else _("New {kind}").format(kind=self.kind.model._meta.verbose_name)
        )

    @cached_property
    def edit_state(self) -> EditState:
        is_post = self.request.method == "POST"
        return EditState.from_post(self.request.POST) if is_post else EditState.from_target(self.target)

    def get_initial(self) -> dict[str, Any]:
        if self.request.method == "POST":
            return {}
        return self.target.definition if self.target else self.get_initial_document()

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs) | {"edit_state": self.edit_state}

    @classmethod
    def is_repeatable(cls, request: HttpRequest) -> bool:
        return "rule_editor" in request.POST

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if "rule_editor" in request.POST:
            return self.respond_to_rule_editor()
        if self.target is None and self.edit_state.revision != NEW:
            data = request.POST.copy()
            data["name"] = self.kwargs.get("name", "")
            form = self.get_form_class()(data, permissions=self.permissions)
            return self.render_page(form=form, edit_state=EditState(), was_deleted=True, status=409)
        return super().post(request)

    def respond_to_rule_editor(self) -> HttpResponse:
        """Return the completions for the field named by `complete` or, without it, the form's diagnostics."""
        data = self.request.POST.copy()
        if self.target:
            data["name"] = self.target.name
        form = self.get_form_class()(data, permissions=self.permissions)
        if html_name := data.get("complete"):
            return JsonResponse({"completions": build_completions(form, html_name, data.get("prefix", ""))})
        return JsonResponse(self.inspect_form(form))

    def inspect_form(self, form: Any) -> dict[str, Any]:
        return {"diagnostics": build_diagnostics(form)}

    def form_valid(self, form: DocumentForm) -> HttpResponse:
        state, name = self.edit_state, {"name": self.target.name} if self.target else {}
        try:
            spec = self.kind.spec.parse(self.complete_document(form.build_document()) | name)
            spec = self.kind.spec.parse(state.apply_choices(spec.to_document())) if state.choices else spec
            if "replay" in self.request.POST:
                return self.render_page(form=form, replay=self.replay_spec(spec))
            return self.save(spec, state.revision)
        except Conflict as error:
            stored = self.kind.model.filter_permitted(self.permissions).filter(name=spec.name).first()
            if self.target and stored and stored.revision != state.revision:
                state, merged = state.rebase_edit(spec.to_document(), stored.definition, stored.revision)
                form = self.get_form_class()(initial=merged, permissions=self.permissions)
                return self.render_page(form=form, edit_state=state, conflict=error, status=409)
            form.add_error_problems(error)
        except ToolhubError as error:
            # Choosing "theirs" may have reordered the rows that a problem's path refers to.
            form.add_error_problems(ToolhubError(error) if "theirs" in state.choices else error)
        return self.form_invalid(form)

    def form_invalid(self, form: DocumentForm) -> HttpResponse:
        return self.render_page(form=form, has_errors=True)

    def get_initial_document(self) -> dict[str, Any]:
        return {}

    def complete_document(self, document: dict[str, Any]) -> dict[str, Any]:
        return document

    def replay_spec(self, spec: Any) -> object:
        if self.kind.section not in replayers:
            raise NotFound(_("Only a role or a policy can be replayed."))
        return replayers[self.kind.section](spec, self.permissions)

    def save(self, spec: Any, revision: int) -> HttpResponse:
        changed = self.kind.save(actor=self.actor, spec=spec, revision=revision)
        messages.success(self.request, _("Saved.") if changed else _("Nothing had changed."))
        return redirect(self.kind.model.get_by_name(spec.name, self.permissions))


class KindDelete(KindPage):
    page_name = "delete"

    def load_objects(self, name: str | None = None, **kwargs: Any) -> None:
        super().load_objects(name)
        self.push_breadcrumb(_("Delete"))

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs) | {"used_by": self.target.find_dependents(self.permissions)}

    def post(self, request: HttpRequest, name: str) -> HttpResponse:
        self.kind.delete(actor=self.actor, target=self.target)
        messages.success(request, _("Deleted {name}.").format(name=name))
        return redirect(self.get_page_url("list"))


def build_kind_urls(
    kind: Kind, *, form: type[DocumentForm], team_pages: Container[str] = (), **pages: type[KindPage]
) -> list[URLPattern]:
    """`pages` replaces the standard `list`, `detail` or `edit` page, or adds a page under each object's URL."""
    pages = {"list": KindList, "detail": KindDetail, "edit": KindEdit, "delete": KindDelete} | pages
    base = kind.section.replace("_", "-")

    def build_class_attributes(page: str) -> dict[str, Any]:
        is_team_page = page in team_pages
        return {"kind": kind, "form_class": form} | (
            {"required_permission": "may_view", "write_permission": "may_edit"} if is_team_page else {}
        )

    # A name cannot start with a hyphen, so the "new" route cannot collide with a detail route.
    routes = {"list": f"{base}/", "new": f"{base}/-/new/", "detail": f"{base}/<name>/"}
    return [
        path(
            routes.get(page, f"{base}/<name>/{page.replace('_', '-')}/"),
            type(view.__name__, (view,), build_class_attributes(page)).as_view(),  # type: ignore[attr-defined]
            name=f"{kind.model.kind}_{page}",
        )
        for page, view in {"new": pages["edit"], **pages}.items()
    ]
