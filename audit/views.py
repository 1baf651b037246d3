"""Console pages for changes and alerts."""

from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import reverse_lazy
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit import alerts
from audit.filters import ChangeFilters
from audit.models import Alert, Change
from audit.visibility import get_visible_alerts, get_visible_changes
from toolhub.common.console.pages import DetailPage, LogPage, Page, get_object_or_raise
from toolhub.common.diffs import diff_lines


class ChangeList(LogPage):
    required_permission = "may_view"
    title = gettext_lazy("Changes")
    template_name = "changes/list.html"
    filterset_class = ChangeFilters

    def get_queryset(self) -> QuerySet[Change]:
        return get_visible_changes(self.request.user).defer("before", "after")


class ChangeDetail(DetailPage[Change]):
    required_permission = "may_view"
    template_name = "changes/detail.html"
    breadcrumbs = [(gettext_lazy("Changes"), reverse_lazy("change_list"))]

    def get_queryset(self) -> QuerySet[Change]:
        return get_visible_changes(self.request.user)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs) | {
            "lines": diff_lines(self.object.before, self.object.after, context=1000)
        }


class AlertList(LogPage):
    required_permission = "may_view"
    title = gettext_lazy("Alerts")
    template_name = "alerts/list.html"

    def get_queryset(self) -> QuerySet[Alert]:
        return get_visible_alerts(self.request.user)


class Acknowledgement(Page):
    required_permission = "may_audit"
    http_method_names = ["post"]

    def post(self, request: HttpRequest, pk: int) -> HttpResponse:
        alert, hours = get_object_or_raise(Alert.objects.all(), pk=pk), request.POST.get("mute")
        if hours in ("0", "24", "168"):
            alerts.mute_alert(actor=self.actor, alert=alert, hours=int(hours))
            return self.redirect_to_referrer(_("Muted.") if int(hours) else _("It is no longer muted."))
        alerts.acknowledge_alert(actor=self.actor, alert=alert)
        return self.redirect_to_referrer(_("Acknowledged. If it happens again, a new alert is raised."))
