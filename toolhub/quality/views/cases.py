"""Console pages for the bad-case queue."""

from typing import Any
from uuid import UUID

import django_filters
from django.contrib import messages
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit.models import Alert
from registry.forms import list_tool_names
from toolhub.common.console.editing import EditState
from toolhub.common.console.fields import JsonField, SelectField, TextField
from toolhub.common.console.forms import DocumentForm
from toolhub.common.console.pages import ListPage, Page, get_object_or_raise
from toolhub.common.errors import ToolhubError
from toolhub.common.filters import Filters, SearchFilter
from toolhub.common.kinds import NEW
from toolhub.common.permissions import Permissions
from toolhub.execution.models import CallEntry
from toolhub.execution.services.feedback import rate_call
from toolhub.insights.views.conversations import TimelineEntry, build_timeline
from toolhub.quality import cases
from toolhub.quality.grouping import REPORTED_ORIGINS
from toolhub.quality.models import Case, Origin
from toolhub.quality.specs import Review
from toolhub.quality.views.base import QualityPage


class CaseFilters(Filters):
    q = SearchFilter("tool", "detail", label=gettext_lazy("Search"))
    origin = django_filters.ChoiceFilter(
        label=gettext_lazy("Origin"), choices=Origin.choices, empty_label=gettext_lazy("Any origin")
    )
    state = django_filters.ChoiceFilter(label=gettext_lazy("State"), choices=Case.State.choices, empty_label=None)
    assignee = django_filters.CharFilter(label=gettext_lazy("Assignee"))


def _get_analyst_choices(_permissions: Permissions) -> list[tuple[str, Any]]:
    return [
        ("", _("Nobody")),
        *((user.name, user.name) for user in cases.get_analysts()),
    ]


class ReviewForm(DocumentForm):
    assignee = SelectField(gettext_lazy("Assigned to"), _get_analyst_choices)
    cause = SelectField(gettext_lazy("Cause"), [("", gettext_lazy("Not known yet")), *Case.Cause.choices])
    answer__request = TextField(gettext_lazy("The user asked"), lines=2)
    answer__expect = SelectField(
        gettext_lazy("The model should have"),
        [
            ("undecided", gettext_lazy("Not decided yet")),
            ("tool", gettext_lazy("Called a tool")),
            ("no_tool", gettext_lazy("Called no tool")),
            ("ask", gettext_lazy("Asked the user")),
        ],
    )
    answer__tool = TextField(gettext_lazy("The right tool"), code=True, suggest=list_tool_names)
    answer__arguments = JsonField(
        gettext_lazy("The right arguments"), gettext_lazy("Any, if left empty."), lines=3, code=True
    )


class CaseList(QualityPage, ListPage):
    title = gettext_lazy("Bad cases")
    template_name = "cases/list.html"
    filterset_class = CaseFilters

    def get_queryset(self) -> QuerySet[Case]:
        return Case.objects.all() if self.request.GET.get("state") else cases.get_open_cases()


class CaseDetail(QualityPage):
    template_name = "cases/detail.html"

    def load_objects(self, **kwargs: Any) -> None:
        self.case = get_object_or_raise(Case.objects.all(), pk=kwargs["pk"])
        self.title, self.breadcrumbs = str(self.case), [(_("Bad cases"), reverse("case_list"))]
        self.occurrences = list(self.case.occurrences.all())
        # A reopened case defaults to its newest occurrence.
        has_recurred = self.case.reopened and self.case.state == Case.State.OPEN
        default = "" if has_recurred else str(self.case.answered_id)
        requested_id = self.request.POST.get("shown") or self.request.GET.get("shown") or default
        self.selected_occurrence = next(
            (occurrence for occurrence in self.occurrences if str(occurrence.pk) == requested_id),
            next(iter(self.occurrences), None),
        )

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        case, selected_occurrence = self.case, self.selected_occurrence
        document = self._get_form_document()
        timeline = (
            build_timeline(
                selected_occurrence.agent,
                selected_occurrence.subject,
                selected_occurrence.conversation,
                self.permissions,
            )
            if selected_occurrence
            else []
        )
        if selected_occurrence:
            timeline = sorted(
                sorted(timeline, key=lambda entry: abs(entry.at - selected_occurrence.at))[:12], key=timeline.index
            )
        if (call := cases.get_occurrence_call(selected_occurrence)) and call not in [entry.call for entry in timeline]:
            timeline = [TimelineEntry(call.at, call=call)]
        return super().get_context_data(**kwargs) | {
            "case": case,
            "shown": selected_occurrence,
            "alert": selected_occurrence
            and selected_occurrence.alert_id
            and Alert.objects.filter(pk=selected_occurrence.alert_id).first(),
            "occurrences": self.occurrences,
            "timeline": timeline,
            "in_sets": case.items.select_related("set"),
            "form": ReviewForm(initial=document, permissions=self.permissions),
            "edit_state": EditState(document),
        }

    def post(self, request: HttpRequest, pk: int) -> HttpResponse:
        form, state = ReviewForm(request.POST, permissions=self.permissions), EditState.from_post(request.POST)
        if not form.is_valid():
            return self.render_page(form=form, edit_state=state)
        try:
            with transaction.atomic():
                self.case.refresh_from_db(from_queryset=Case.objects.select_for_update())
                edited, stored = state.apply_choices(form.build_document()), self._get_form_document()
                if stored != state.definition:
                    state_after_merge, edited = state.rebase_edit(edited, stored, NEW)
                    if state_after_merge.choices:
                        conflict = _("Someone else changed this case after you opened it, so nothing was saved.")
                        merged_form = ReviewForm(initial=edited, permissions=self.permissions)
                        return self.render_page(
                            form=merged_form, edit_state=state_after_merge, conflict=conflict, status=409
                        )
                changes = self._build_review(edited, stored)
                case = cases.review_case(
                    case=self.case, changes=changes, occurrence=self.selected_occurrence, permissions=self.permissions
                )
            messages.success(request, self._run_follow_up_action(case))
        except ToolhubError as error:
            form.add_error_problems(error)
            return self.render_page(form=form, edit_state=state)
        if changes.state in ("fixed", "dismissed"):
            return redirect("case_list")
        # If a new report kept the case open, redirect to that occurrence.
        selected_occurrence = (
            case.occurrences.first() if request.POST.get("state") and not changes.state else self.selected_occurrence
        )
        is_default = selected_occurrence == (
            case.occurrences.first() if case.reopened else case.answered or case.occurrences.first()
        )
        return redirect(
            case.get_absolute_url()
            + ("" if is_default or selected_occurrence is None else f"?shown={selected_occurrence.pk}")
        )

    def _get_form_document(self) -> dict[str, Any]:
        """Return the form's initial values, in the structure of the document that the form produces."""
        case, selected_occurrence = self.case, self.selected_occurrence
        if case.answer is not None and selected_occurrence == case.answered:
            answer = {"expect": "tool"} | case.answer
        else:
            proposed = cases.propose_answer(case, selected_occurrence).to_document()
            answer = {"expect": "tool" if proposed.get("tool") else "undecided"} | proposed
        document = {"assignee": case.assignee, "cause": case.cause, "answer": answer}
        return {name: value for name, value in document.items() if value}

    def _build_review(self, edited: dict[str, Any], stored: dict[str, Any]) -> Review:
        document = {"assignee": "", "cause": "", **edited, **self.get_posted_fields("state")}
        uses_answer = "to_set" in self.request.POST or "to_examples" in self.request.POST
        # An unedited proposal must not replace an answer that was saved for another occurrence.
        is_unedited = edited.get("answer") == stored["answer"]
        if is_unedited and not uses_answer and (self.case.answer or stored["answer"]["expect"] == "undecided"):
            del document["answer"]
        has_unseen_report = self.request.POST.get("count") != str(self.case.count)
        if document.get("state", "open") != "open" and self.case.origin in REPORTED_ORIGINS and has_unseen_report:
            del document["state"]
            messages.warning(self.request, _("A new report arrived after you opened this case, so it stays open."))
        return Review.parse(document)

    def _run_follow_up_action(self, case: Case) -> str:
        if "to_set" in self.request.POST:
            return str(cases.add_to_set(actor=self.actor, case=case, name=self.request.POST.get("set", "").strip()))
        if "to_examples" not in self.request.POST:
            return _("Saved.")
        is_live = cases.add_to_examples(actor=self.actor, case=case)
        return (
            _("The example is live.")
            if is_live
            else _("The example is in a draft of the tool, which has yet to be published.")
        )


class FlagCallView(Page):
    required_permission = "may_view"
    http_method_names = ["post"]

    def post(self, request: HttpRequest, pk: UUID) -> HttpResponse:
        call = get_object_or_raise(CallEntry.objects.filter(self.permissions.build_filter("see_payloads")), pk=pk)
        rate_call(call, is_good=False, comment=request.POST.get("comment", ""), by=self.actor.name)
        return self.redirect_to_referrer(_("Flagged. It will be among the bad cases in a moment."))
