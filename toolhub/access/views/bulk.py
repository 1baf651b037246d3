"""Console page that grants the selected tools to a role."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from registry.views.bulk import BulkPage
from toolhub.access.models import Role
from toolhub.access.roles import grant_tools


class BulkGrantPage(BulkPage):
    required_permission = "may_configure"
    title = gettext_lazy("Grant")
    template_name = "tools/bulk_grant.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs) | {
            "roles": Role.objects.values_list("name", flat=True),
            "writes": sum(tool.side_effect == "write" for tool in self.selected_tools),
        }

    def apply_action(self) -> HttpResponse:
        name = self.request.POST.get("role", "").strip()
        added_count = grant_tools(
            actor=self.actor, role=name, tools=[tool.effective_spec for tool in self.selected_tools]
        )
        message = _("Granted {added}. The role already had {kept}, and keeps its rules for them.")
        messages.success(self.request, message.format(added=added_count, kept=len(self.selected_tools) - added_count))
        return redirect(Role.get_by_name(name, self.permissions))
