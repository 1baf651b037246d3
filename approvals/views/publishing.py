"""Console views that publish the selected tools and show a tool's approval policies."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext_lazy, ngettext

from approvals.publishing import find_unguarded_writes, map_tools_to_policies, publish_drafts
from registry.kinds import TOOLS
from registry.views.bulk import BulkPage
from toolhub.common.console.configuration import KindPage
from toolhub.common.diffs import diff_lines


class BulkPublish(BulkPage):
    title = gettext_lazy("Publish")
    template_name = "tools/bulk_publish.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        drafts = [tool for tool in self.selected_tools if tool.has_draft]
        specs = [tool.spec for tool in drafts]
        return super().get_context_data(**kwargs) | {
            "drafts": drafts,
            "changes": [(tool, diff_lines(tool.live.definition, tool.definition)) for tool in drafts if tool.live],
            "unguarded": find_unguarded_writes(specs),
            "reads": sum(not spec.writes and spec.risk != "high" for spec in specs),
            "high_risk": sum(spec.risk == "high" for spec in specs),
            "seen": max(tool.revision for tool in self.selected_tools),
        }

    def apply_action(self) -> HttpResponse:
        # Revisions only increase, so a tool that changed after the page was rendered exceeds this revision and is
        # rejected.
        max_revision = self.request.POST.get("seen", "")
        revisions = {
            tool.name: min(tool.revision, int(max_revision) if max_revision.isdecimal() else -1)
            for tool in self.selected_tools
            if tool.has_draft
        }
        failures = publish_drafts(actor=self.actor, revisions=revisions)
        count = len(revisions) - len(failures)
        messages.success(
            self.request, ngettext("Published {count} tool.", "Published {count} tools.", count).format(count=count)
        )
        for name, reason in list(failures.items())[:20]:
            messages.error(self.request, f"{name}: {reason}")
        return redirect(self.get_list_url())


class ToolApproval(KindPage):
    """The approval panel of a tool's page."""

    kind = TOOLS
    page_name = "approval"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        spec = self.target.effective_spec
        return super().get_context_data(**kwargs) | {"spec": spec, "policies": map_tools_to_policies([spec])[spec.name]}
