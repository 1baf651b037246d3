"""Console pages for sources and tools."""

from typing import Any

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from registry import tools
from registry.filters import ToolFilters
from registry.forms import list_source_choices
from registry.models import Source, Tool
from registry.specs import WORKFLOWS
from registry.tool_forms import ToolForm
from registry.views.parameter_rows import build_rows
from toolhub.common.console.configuration import KindDetail, KindEdit, KindList, KindPage
from toolhub.common.diffs import diff_lines
from toolhub.common.errors import NotFound
from toolhub.upstreams.kinds import SOURCE_KINDS


class SourceList(KindList):
    def get_queryset(self) -> QuerySet[Source]:
        return Source.filter_permitted(self.permissions).select_related("status")


class SourceEdit(KindEdit):
    def complete_document(self, document: dict[str, Any]) -> dict[str, Any]:
        return document | _get_preserved_fields(
            self.target, "code", "requirements", "scripts", "sandbox", "kind", *SOURCE_KINDS
        )


class ToolList(KindList):
    filterset_class = ToolFilters

    def get_queryset(self) -> QuerySet[Tool]:
        return (
            Tool.filter_permitted(self.permissions)
            .select_related("live")
            .defer("definition", "imported", "live__definition")
        )


class ToolDetail(KindDetail):
    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        tool = self.target
        spec = tool.live.spec if tool.live else tool.spec
        return super().get_context_data(**kwargs) | {
            "spec": spec,
            "parameters": build_rows(spec.parameters),
            "versions": tool.versions.defer("definition")[:30],
            "draft_changes": diff_lines(tool.live.definition, tool.definition)
            if tool.live and tool.has_draft
            else None,
            "may_publish": tool.is_permitted(self.permissions, "publish"),
            "earlier": tools.find_rollback_version(tool),
        }

    def post(self, request: HttpRequest, name: str) -> HttpResponse:
        revision = _parse_number(request.POST.get("revision"))
        if "withdraw" in request.POST:
            tools.withdraw_tool(actor=self.actor, name=name, revision=revision)
            messages.success(request, _("Withdrawn. No agent can call it now."))
        else:
            number = _parse_number(request.POST.get("publish"))
            tools.publish_version(actor=self.actor, name=name, number=number, revision=revision)
            messages.success(request, _("Version {number} is live.").format(number=number))
        return redirect(self.target)


class ToolEdit(KindEdit):
    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if self.target and self.target.source == WORKFLOWS and self.target.spec.steps:
            return redirect("workflow_edit", self.target.name)
        if not Source.objects.exists():
            messages.info(request, _("A tool calls a source, so add one of those first."))
            return redirect("source_new")
        return super().get(request)

    @classmethod
    def is_repeatable(cls, request: HttpRequest) -> bool:
        return bool(request.POST.get("switch_to")) or super().is_repeatable(request)

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        view = request.POST.get("switch_to")
        if not view:
            return super().post(request)
        form = ToolForm(request.POST, permissions=self.permissions)
        form.full_clean()
        if (schema := form.parse_schema()) is not None:
            preserved_fields = {
                name: form.cleaned_data[name] for name in ("secret_parameters", "grounded_parameters", "fill_defaults")
            }
            form = ToolForm(
                initial={"parameters": schema, "view": view, **preserved_fields}, permissions=self.permissions
            )
        return self.render_page(form=form)

    def complete_document(self, document: dict[str, Any]) -> dict[str, Any]:
        binding_fields = (kind.binding_field for kind in SOURCE_KINDS.values() if not kind.has_form)
        return document | _get_preserved_fields(self.target, "output", *binding_fields)

    def get_initial_document(self) -> dict[str, Any]:
        return {"source": self.request.GET.get("source")}

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        sources = Source.objects.filter(name__in=[name for name, _label in list_source_choices(self.permissions)])
        return super().get_context_data(**kwargs) | {
            "sources_by_kind": {
                kind: ",".join(source.name for source in sources if source.spec.kind == kind) for kind in SOURCE_KINDS
            },
            "may_publish": self.target.is_permitted(self.permissions, "publish")
            if self.target
            else self.permissions.is_admin,
        }

    def save(self, spec: Any, revision: int) -> HttpResponse:
        if "publish" not in self.request.POST:
            return super().save(spec, revision)
        tools.save_and_publish(actor=self.actor, spec=spec, revision=revision)
        messages.success(self.request, _("Saved and published."))
        return redirect(Tool.get_by_name(spec.name, self.permissions))


class ToolComparison(KindPage):
    page_name = "compare"

    def load_objects(self, name: str | None = None, **kwargs: Any) -> None:
        super().load_objects(name)
        self.push_breadcrumb(_("Compare versions"))

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        new = tools.get_version(self.target, _parse_number(self.request.GET.get("to", self.target.latest_number)))
        old = tools.get_version(self.target, _parse_number(self.request.GET.get("from", max(1, new.number - 1))))
        lines = diff_lines(old.definition, new.definition, context=1000)
        return super().get_context_data(**kwargs) | {
            "old": old,
            "new": new,
            "lines": lines,
            "numbers": self.target.versions.values_list("number", flat=True),
        }


def _get_preserved_fields(target: Any, *fields: str) -> dict[str, Any]:
    """Return the stored values of `fields`, which the form does not display."""
    return {name: target.definition[name] for name in fields if target and name in target.definition}


def _parse_number(text: object) -> int:
    if not str(text).isdecimal() or len(str(text)) > 15:
        raise NotFound(_("There is no such {kind}.").format(kind=_("version")))
    return int(str(text))
