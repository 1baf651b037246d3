"""The console view that explains the decisions about a call."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy

from audit.subjects import PROVIDER_ORIGIN, USER_ORIGIN, describe_origin
from registry.forms import list_tool_names
from toolhub.access.models import Agent, IdentityProvider
from toolhub.calls.views.timeline import build_decision_step
from toolhub.common.console.fields import CommaSeparatedField, JsonField, SelectField, TextField
from toolhub.common.console.forms import DocumentForm
from toolhub.common.console.pages import FormPage, get_object_or_raise
from toolhub.common.errors import Invalid, NotFound, Problem
from toolhub.common.filters import build_choices_loader
from toolhub.common.permissions import Permissions
from toolhub.execution.models import CallEntry
from toolhub.simulation.explanations import ExplainedCall, Question, explain_hypothetical_call, explain_recorded_call


def _list_origin_choices(permissions: Permissions) -> list[tuple[str, str]]:
    providers = IdentityProvider.filter_permitted(permissions)
    origins = ["", USER_ORIGIN, *(PROVIDER_ORIGIN + provider.name for provider in providers)]
    return [(origin, describe_origin(origin)) for origin in origins]


class QuestionForm(DocumentForm):
    agent = SelectField(gettext_lazy("Agent"), build_choices_loader(Agent))
    tool = TextField(gettext_lazy("Tool"), code=True, suggest=list_tool_names)
    subject = TextField(gettext_lazy("Subject"), example=gettext_lazy("The end user's id"))
    subject_origin = SelectField(gettext_lazy("The subject is"), _list_origin_choices)
    arguments = JsonField(gettext_lazy("Arguments"), example='{"amount": 900}', lines=3, code=True)
    subject_attributes = JsonField(gettext_lazy("Subject attributes"), example='{"tenant": "acme"}', lines=3, code=True)
    roles = CommaSeparatedField(gettext_lazy("Only the roles"), example=gettext_lazy("all"), code=True)


class ExplainPage(FormPage):
    required_permission = "may_configure"
    title = gettext_lazy("Explain a call")
    template_name = "calls/explain.html"
    form_class = QuestionForm

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if "pk" not in kwargs:
            return self.render_page(form=QuestionForm(initial=request.GET.dict(), permissions=self.permissions))
        call = get_object_or_raise(CallEntry.objects.all(), pk=kwargs["pk"])
        explained, payload = explain_recorded_call(call, self.permissions), call.payload
        arguments = (
            {name: payload.arguments[name] for name in payload.passed} if payload.arguments else payload.arguments_sent
        )
        initial_data = {
            "agent": call.agent,
            "tool": call.tool,
            "subject": call.subject,
            "subject_origin": call.subject_origin,
            "arguments": arguments,
            "roles": payload.roles,
        }
        form = QuestionForm(
            initial=initial_data | {"subject_attributes": payload.subject_attributes or None},
            permissions=self.permissions,
        )
        return self._render_explanation(form, explained, call=call)

    def form_valid(self, form: DocumentForm) -> HttpResponse:
        try:
            explained = explain_hypothetical_call(Question.parse(form.build_document()), self.permissions)
        except NotFound as error:
            raise Invalid(Problem(("tool",), str(error))) from None
        return self._render_explanation(form, explained)

    def _render_explanation(self, form: DocumentForm, explained: ExplainedCall, **extra: Any) -> HttpResponse:
        return self.render_page(
            form=form,
            explanation=explained.explanation,
            story=list(map(build_decision_step, explained.decisions)),
            **extra,
        )
