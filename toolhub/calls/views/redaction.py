"""The console's pages for redaction policies, which read recorded calls, and for revealed values."""

from typing import Any, cast
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.translation import gettext_lazy

from registry.selectors import get_catalogue
from toolhub.access.models import User
from toolhub.calls.reveals import reveal_values
from toolhub.common.console.configuration import KindEdit, KindList
from toolhub.common.console.forms import DocumentForm
from toolhub.common.console.pages import Page, get_object_or_raise, get_referrer_url
from toolhub.common.errors import ToolhubError, raise_if_any
from toolhub.execution.models import CallEntry
from toolhub.redaction.models import Suggestion
from toolhub.redaction.previews import build_preview, find_preview_call
from toolhub.redaction.services import validate_policy
from toolhub.redaction.specs import RedactionPolicySpec
from toolhub.redaction.suggestions import list_suggestions


class RedactionPolicyList(KindList):
    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(suggestions=list_suggestions(), **kwargs)


class RedactionPolicyEdit(KindEdit):
    def get_initial_document(self) -> dict[str, Any]:
        suggestion = Suggestion.objects.filter(tool=self.request.GET.get("tool", "")).first()
        if suggestion is None:
            return {}
        return {"name": suggestion.tool, "tools": [suggestion.tool], "detectors": list(suggestion.result_counts)}

    def complete_document(self, document: dict[str, Any]) -> dict[str, Any]:
        """Undo the form's stripping of unmodified patterns, in which a space is significant."""
        patterns = document.get("patterns", {})
        for name, original in (self.edit_state.definition or {}).get("patterns", {}).items():
            if patterns.get(name) == original.strip():
                patterns[name] = original
        return document

    def form_valid(self, form: DocumentForm) -> HttpResponse:
        if "preview" not in self.request.POST:
            return super().form_valid(form)
        spec = RedactionPolicySpec.parse(self.complete_document(form.build_document()) | {"name": "preview"})
        raise_if_any(validate_policy(spec, get_catalogue()).errors)
        try:
            call = find_preview_call(spec, self.request.POST.get("preview_call", "").strip(), self.permissions)
        except ToolhubError as error:
            return self.render_page(form=form, preview_error=error)
        payload = get_object_or_raise(CallEntry.objects.all(), pk=call.pk).payload
        return self.render_page(form=form, preview=build_preview(spec, call, payload))


class CallReveal(Page):
    required_permission = "may_reveal"
    http_method_names = ["post"]
    title = gettext_lazy("Revealed values")
    template_name = "calls/revealed.html"

    @classmethod
    def is_repeatable(cls, request: HttpRequest) -> bool:
        # Each POST is recorded as a separate reveal.
        return True

    def post(self, request: HttpRequest, pk: UUID) -> HttpResponse:
        call = get_object_or_raise(CallEntry.filter_permitted(self.permissions), pk=pk)
        values = reveal_values(actor=self.actor, user=cast(User, request.user), call=call)
        self.breadcrumbs = [(call.tool, reverse("call_detail", args=[pk]))]
        return self.render_page(revealed_values=values, back_url=get_referrer_url(request))
