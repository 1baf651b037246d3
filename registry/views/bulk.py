"""Pages for bulk actions on the selected tools. Each shows a confirmation before it applies the action."""

from typing import Any, ClassVar

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse, reverse_lazy
from django.utils.http import urlencode
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from registry import tools
from registry.filters import ToolFilters
from registry.models import Tool
from toolhub.common.console.fields import CommaSeparatedField
from toolhub.common.console.pages import Page
from toolhub.common.errors import Invalid, ToolhubError
from toolhub.common.strict_json import escape_unstorable
from toolhub.common.view_permissions import PermissionName


class BulkPage(Page):
    required_permission: ClassVar[PermissionName] = "may_edit"
    breadcrumbs = [(gettext_lazy("Tools"), reverse_lazy("tool_list"))]
    http_method_names = ["post"]
    selected_tools: list[Tool]

    @classmethod
    def is_repeatable(cls, request: HttpRequest) -> bool:
        return "confirmed" not in request.POST

    def load_objects(self, **kwargs: Any) -> None:
        form_data = self.request.POST
        visible_tools = Tool.filter_permitted(self.permissions).select_related("live")
        if form_data.get("all"):
            # Every tool that matches the list's filters, on all pages.
            self.selected_tools = list(ToolFilters(self.request.GET, visible_tools, permissions=self.permissions).qs)
        else:
            self.selected_tools = list(
                visible_tools.filter(name__in=escape_unstorable(" ".join(form_data.getlist("tool"))).split())
            )
        if not self.selected_tools and self.request.method == "POST":
            raise ToolhubError(_("Tick the tools first."))

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(
            names=[tool.name for tool in self.selected_tools], back=self.get_list_url(), **kwargs
        )

    def post(self, request: HttpRequest) -> HttpResponse:
        if "confirmed" not in request.POST:
            return self.render_page()
        try:
            return self.apply_action()
        except Invalid as error:
            return self.render_page(errors=error.problems, status=422)
        except ToolhubError as error:
            return self.render_page(errors=[error], status=error.http_status)

    def apply_action(self) -> HttpResponse:
        raise NotImplementedError

    def get_list_url(self) -> str:
        sources = {tool.source for tool in self.selected_tools}
        return reverse("tool_list") + (f"?{urlencode({'source': sources.pop()})}" if len(sources) == 1 else "")


class BulkTagPage(BulkPage):
    title = gettext_lazy("Tag")
    template_name = "tools/bulk_tag.html"

    def apply_action(self) -> HttpResponse:
        add, remove = (
            CommaSeparatedField("").parse_text(self.request.POST.get(name, "")) for name in ("add", "remove")
        )
        count = tools.update_tags(
            actor=self.actor, names=[tool.name for tool in self.selected_tools], add=add, remove=remove
        )
        messages.success(
            self.request, ngettext("Changed {count} tool.", "Changed {count} tools.", count).format(count=count)
        )
        return redirect(self.get_list_url())
