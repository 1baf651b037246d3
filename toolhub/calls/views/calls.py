"""Console pages for calls and unknown outcomes."""

from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse_lazy
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit.models import CallEvent
from audit.reason_codes import ReasonCode
from toolhub.calls.export import build_export_response
from toolhub.calls.filters import BY_TIME, INDEXED, CallFilters
from toolhub.calls.reveals import can_reveal, load_omitted_arguments
from toolhub.calls.views.timeline import build_timeline
from toolhub.common.console.pages import DetailPage, ListPage, LogPage, Page, filter_older_than, get_object_or_raise
from toolhub.common.errors import ToolhubError
from toolhub.common.ids import extract_id_timestamp
from toolhub.execution.models import CallEntry, Settlement, UnknownOutcome
from toolhub.execution.services import sync_bridge

_MAIN_FILTERS = ("agent", "tool", "subject", "conversation", "argument", "error_code", "hours")
_MAX_SCANNED_ROWS = 100_000


class CallList(LogPage):
    required_permission = "may_view"
    title = gettext_lazy("Calls")
    template_name = "calls/list.html"
    filterset_class = CallFilters

    def get_queryset(self) -> QuerySet[CallEntry]:
        return CallEntry.filter_permitted(self.permissions).defer("body")

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        context = super().get_context_data(**kwargs)
        CallEntry.prefetch_settlements(context["rows"])
        more_filters = [field for field in context["filters"] if field.name not in _MAIN_FILTERS]
        return context | {"more_filters": more_filters, "main_filters": _MAIN_FILTERS}

    def paginate_queryset(self, queryset: Any, page_size: int) -> tuple[Any, Any, Any, bool]:
        """Scan a bounded id range of the audit log per page, so that a filter with few matches is also fast."""
        min_id = self._find_min_id()
        page = super().paginate_queryset(queryset.filter(id__gte=min_id) if min_id else queryset, page_size)
        if min_id and not self.older:
            self.older, self.extra_context = min_id, {"searched_to": extract_id_timestamp(min_id)}
        return page

    def _find_min_id(self) -> UUID | None:
        active_filters = {
            name: value for name, value in self.request.GET.items() if value and name in CallFilters.base_filters
        }
        indexed_filter = next((name for name in INDEXED if name in active_filters), None)
        if not active_filters.keys() - {indexed_filter, *BY_TIME} and "view" in self.permissions.global_verbs:
            return None
        range_filters = CallFilters(
            {name: active_filters[name] for name in (indexed_filter, *BY_TIME) if name in active_filters},
            CallEntry.objects.all(),
            permissions=self.permissions,
        )
        calls = (
            filter_older_than(range_filters.qs, self.request.GET.get("before"))
            if range_filters.is_valid()
            else CallEntry.objects.none()
        )
        size = _MAX_SCANNED_ROWS // 10 if indexed_filter else _MAX_SCANNED_ROWS
        min_id: UUID | None = calls.order_by("-id").values_list("id", flat=True)[size : size + 1].first()
        return min_id


class CallExport(Page):
    required_permission = "may_view"

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        return build_export_response(self.actor, request.GET)


class CallDetail(DetailPage[CallEntry]):
    required_permission = "may_view"
    template_name = "calls/detail.html"
    breadcrumbs = [(gettext_lazy("Calls"), reverse_lazy("call_list"))]

    def get_queryset(self) -> QuerySet[CallEntry]:
        return CallEntry.filter_permitted(self.permissions)

    def get_title(self) -> str:
        return self.object.tool or _("Unreadable request")

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        call = self.object.redact_for_permissions(self.permissions)
        unsettled = UnknownOutcome.objects.filter(pk=call.pk, state=Settlement.OPEN).first()
        return super().get_context_data(**kwargs) | {
            "call": call,
            "story": build_timeline(call, self.permissions),
            "unsettled": unsettled,
            "can_reveal": can_reveal(call, self.permissions),
        }


class UnknownOutcomeList(ListPage):
    required_permission = "may_settle"
    title = gettext_lazy("Unknown outcomes")
    template_name = "unknown_outcomes/list.html"
    queryset = UnknownOutcome.objects.filter(state=Settlement.OPEN)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        context = super().get_context_data(**kwargs)
        calls = CallEntry.objects.in_bulk([outcome.pk for outcome in context["rows"]])
        settled = UnknownOutcome.objects.exclude(state=Settlement.OPEN).order_by("-id")[:10]
        return context | {
            "calls": [(outcome, calls.get(outcome.pk)) for outcome in context["rows"]],
            "settled": settled,
        }


class UnknownOutcomeDetail(DetailPage[UnknownOutcome]):
    required_permission = "may_settle"
    template_name = "unknown_outcomes/detail.html"
    breadcrumbs = [(gettext_lazy("Unknown outcomes"), reverse_lazy("unknown_outcome_list"))]
    context_object_name = "outcome"
    queryset = UnknownOutcome.objects.all()

    def get_title(self) -> str:
        return self.object.tool

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        pk = self.object.pk
        call = get_object_or_raise(CallEntry.objects.all(), pk=pk)
        return super().get_context_data(**kwargs) | {
            "call": call,
            "arguments": load_omitted_arguments(call)
            if call.payload.lacks_arguments and self.object.state == Settlement.OPEN
            else call.payload.arguments,
            "was_restored": any(decision.reason is ReasonCode.RESTORED_BACKUP for decision in call.payload.decisions),
            "fallback": CallEntry.objects.filter(parent_id=pk, door="fallback").first(),
            "rerun": CallEntry.objects.filter(parent_id=pk, door__in=["console", "api"]).first(),
            "events": CallEvent.objects.filter(call_id=pk),
            "is_early": self.object.settle_after > timezone.now(),
        }

    def post(self, request: HttpRequest, pk: Any) -> HttpResponse:
        submitted_outcome = request.POST.get("outcome", "")
        if submitted_outcome not in (Settlement.HAPPENED, Settlement.DID_NOT_HAPPEN, Settlement.RUN_AGAIN):
            raise ToolhubError(_("Choose what you found."))
        state = Settlement(submitted_outcome)
        sync_bridge.settle_outcome(
            request, actor=self.actor, call_id=str(pk), state=state, comment=request.POST.get("comment", "")
        )
        # Redirect without a flash message, which would shift the layout and put another control under a second click.
        return redirect(self.object)
