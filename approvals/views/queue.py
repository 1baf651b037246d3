"""Console views for the approval queue, the approval history and a single request."""

import hashlib
from contextlib import suppress
from typing import Any, cast
from uuid import UUID

import django_filters
from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.urls import reverse_lazy
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django_stubs_ext import StrOrPromise

from approvals import decisions
from approvals.call_outcomes import CallState, attach_call_outcomes
from approvals.cards import RequestStatus, build_cards, build_statuses
from approvals.models import ApprovalRequest, ApprovalState
from toolhub.access.models import User
from toolhub.common.console.pages import DetailPage, ListPage, LogPage, Page
from toolhub.common.errors import ToolhubError
from toolhub.common.filters import Filters, SearchFilter

_RESULT_MESSAGES = {
    ApprovalState.APPROVED: gettext_lazy("Approved: {summary}"),
    ApprovalState.REJECTED: gettext_lazy("Rejected: {summary}"),
    ApprovalState.PENDING: gettext_lazy("Your approval counts, and the call now waits for the next: {summary}"),
}


class QueueFilters(Filters):
    q = SearchFilter("summary", "subject", label=gettext_lazy("Search"))
    agent = django_filters.CharFilter(label=gettext_lazy("Agent"))
    tool = django_filters.CharFilter(label=gettext_lazy("Tool"))


class ReviewerPage(Page):
    # Any user may have to confirm their own call, so visibility is checked per request.
    required_permission = "is_active"
    title: StrOrPromise = gettext_lazy("Approvals")

    @property
    def user(self) -> User:
        return cast(User, self.request.user)

    @classmethod
    def is_repeatable(cls, request: HttpRequest) -> bool:
        # queue.js needs the result of a retry. A vote includes its stage index, so it cannot be counted twice.
        return _expects_json(request)

    def record_votes(self) -> HttpResponse:
        """Return JSON to queue.js, and a redirect to a plain form so that a reload does not post again."""
        outcomes = decisions.record_votes(actor=self.actor, user=self.user, votes=self._parse_votes())
        results = [
            {"id": outcome.id, "is_counted": not outcome.refusal, "message": _describe_result(outcome)}
            for outcome in outcomes
        ]
        if _expects_json(self.request):
            statuses = self.serialize_statuses([UUID(outcome.id) for outcome in outcomes])
            return JsonResponse({"results": results, "statuses": statuses})
        for outcome in outcomes:
            (messages.error if outcome.refusal else messages.success)(self.request, _describe_result(outcome))
        return redirect(self.request.get_full_path())

    def serialize_statuses(self, call_ids: list[UUID]) -> dict[str, Any]:
        statuses = build_statuses(self.user, decisions.select_visible_requests(self.user).filter(pk__in=call_ids))
        return {str(status.request.pk): _serialize_status(status) for status in statuses}

    def _parse_votes(self) -> list[decisions.Vote]:
        form_data = self.request.POST
        if form_data.get("decision") not in ("approve", "reject"):
            raise ToolhubError(_("Choose to approve or reject."))
        votes = []
        # Each value is `ID:STAGE_INDEX`, so that a vote cannot count for a stage that the voter has not seen.
        for key in form_data.getlist("id"):
            call_id, _colon, stage_index = key.partition(":")
            comment = " ".join(filter(None, (form_data.get(f"comment:{key}"), form_data.get("comment"))))
            with suppress(ValueError):
                votes.append(
                    decisions.Vote(UUID(call_id), form_data["decision"] == "approve", comment, int(stage_index))
                )
        if not votes:
            raise ToolhubError(_("Tick the requests first."))
        return votes


def _expects_json(request: HttpRequest) -> bool:
    return request.get_preferred_type(["text/html", "application/json"]) == "application/json"


def _describe_result(outcome: decisions.VoteResult) -> str:
    if outcome.refusal or outcome.request is None:
        return f"{_('Not counted.')} {outcome.refusal}"
    return _RESULT_MESSAGES[ApprovalState(outcome.request.state)].format(summary=outcome.request.summary)


def _serialize_status(status: RequestStatus) -> dict[str, Any]:
    request, outcome = status.request, status.request.call_outcome
    return {
        "stage_index": request.stage_index,
        "is_open": status.is_open,
        "is_pending": request.state == ApprovalState.PENDING,
        "is_running": outcome is not None and outcome.state == CallState.PENDING,
        "voters": ", ".join(request.voters),
        "html": render_to_string("approvals/status.html", {"status": status}),
    }


class ApprovalQueue(ReviewerPage, ListPage):
    template_name = "approvals/queue.html"
    filterset_class = QueueFilters

    def get_queryset(self) -> QuerySet[ApprovalRequest]:
        return decisions.select_queued_requests(self.user)

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # The page polls the fingerprint every few seconds, and reloads the queue only when it changes.
        if "stamp" in request.GET:
            return HttpResponse(self._compute_fingerprint(), "text/plain")
        if "status" in request.GET:
            try:
                call_ids = [UUID(text) for text in request.GET.getlist("status")]
            except ValueError:
                call_ids = []
            return JsonResponse(self.serialize_statuses(call_ids))
        return super().get(request)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        fingerprint, context = self._compute_fingerprint(), super().get_context_data(**kwargs)
        other_requests = QueueFilters(
            self.request.GET,
            self._select_pending_requests().exclude(pk__in=self.get_queryset().values("pk")),
            permissions=self.permissions,
        ).qs
        return context | {
            "cards": build_cards(self.user, context["rows"]),
            "others": build_statuses(self.user, other_requests.order_by("id")[:50]),
            "stamp": fingerprint,
        }

    def post(self, request: HttpRequest) -> HttpResponse:
        return self.record_votes()

    def _select_pending_requests(self) -> QuerySet[ApprovalRequest]:
        return decisions.select_visible_requests(self.user).filter(
            state=ApprovalState.PENDING, expires_at__gt=timezone.now()
        )

    def _compute_fingerprint(self) -> str:
        states = self._select_pending_requests().order_by("id").values_list("id", "voters", "escalated_to")[:2000]
        return hashlib.sha256(repr([self.user.revision, *states]).encode()).hexdigest()


class ApprovalHistory(ReviewerPage, LogPage):
    template_name = "approvals/history.html"
    filterset_class = QueueFilters

    def get_queryset(self) -> QuerySet[ApprovalRequest]:
        return decisions.select_visible_requests(self.user).exclude(state=ApprovalState.PENDING)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        context = super().get_context_data(**kwargs)
        attach_call_outcomes(context["rows"])
        return context


class ApprovalDetail(DetailPage[ApprovalRequest], ReviewerPage):
    template_name = "approvals/detail.html"
    breadcrumbs = [(gettext_lazy("Approvals"), reverse_lazy("approval_queue"))]

    def get_queryset(self) -> QuerySet[ApprovalRequest]:
        return decisions.select_visible_requests(self.user)

    def get_title(self) -> str:
        return self.object.tool

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs) | {
            "card": build_cards(self.user, [self.object])[0],
            "events": decisions.fetch_call_events(self.object.pk),
        }

    def post(self, request: HttpRequest, pk: UUID) -> HttpResponse:
        if "cancel" not in request.POST:
            return self.record_votes()
        decisions.cancel_blocked_request(actor=self.actor, user=self.user, call_id=pk)
        return redirect(self.object)
