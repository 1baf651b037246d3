"""The console's pages for business policies."""

from datetime import timedelta
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.translation import gettext as _

from registry.selectors import get_catalogue
from toolhub.common.console.configuration import KindDetail, KindEdit, KindPage
from toolhub.common.errors import ToolhubError
from toolhub.common.ids import compute_min_id
from toolhub.policy.forms import BusinessPolicyForm, TrialForm
from toolhub.policy.models import Violation
from toolhub.policy.services import enforce_policy
from toolhub.policy.trials import build_test_summary, build_trial_context, build_trial_examples
from toolhub.policy.violations import count_violations

_VIOLATION_PERIOD = timedelta(days=7)


class PolicyDetail(KindDetail):
    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        spec, min_id = self.target.spec, compute_min_id(timezone.now() - _VIOLATION_PERIOD)
        counts = count_violations(Violation.objects.filter(policy=spec.name, call_id__gte=min_id))
        rules = [(rule, *counts.get((spec.name, rule.name), (0, 0))) for rule in spec.rules]
        return super().get_context_data(rules=rules, **build_test_summary(spec, get_catalogue()), **kwargs)


class PolicyEnforce(KindPage):
    http_method_names = ["post"]

    def post(self, request: HttpRequest, name: str) -> HttpResponse:
        try:
            revision = int(request.POST.get("revision", ""))
        except ValueError:
            raise ToolhubError(_("The form was incomplete. Open it again.")) from None
        enforce_policy(actor=self.actor, name=name, revision=revision)
        messages.success(request, _("The policy is now enforced."))
        return redirect(self.target)


class PolicyEdit(KindEdit):
    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(trial=self._build_trial_form(), **kwargs)

    def inspect_form(self, form: BusinessPolicyForm) -> dict[str, Any]:
        response, trial = super().inspect_form(form), self._build_trial_form()
        examples = build_trial_examples(form, trial)
        context = build_trial_context(form, trial) | {"tools": form.selected_tools}
        return response | {"examples": examples, "trial": render_to_string("policies/trial_result.html", context)}

    def _build_trial_form(self) -> TrialForm:
        data = self.request.POST if self.request.method == "POST" else None
        return TrialForm(data, permissions=self.permissions, prefix="trial")

    def get_initial_document(self) -> dict[str, Any]:
        return {"rules": [{}]}

    def complete_document(self, document: dict[str, Any]) -> dict[str, Any]:
        return dict(_restore_whitespace(document, self.edit_state.definition))


def _restore_whitespace(edited: Any, original: Any) -> Any:
    """Undo the form's stripping of unmodified strings, such as the final newline of a YAML block scalar."""
    match edited, original:
        case dict(), dict():
            return {
                key: value if key == "tests" else _restore_whitespace(value, original.get(key))
                for key, value in edited.items()
            }
        case list(), list():
            by_name = {str(item.get("name")): item for item in original if isinstance(item, dict)}
            return [
                _restore_whitespace(item, by_name.get(str(item.get("name")))) if isinstance(item, dict) else item
                for item in edited
            ]
        case str(), str() if edited == original.strip():
            return original
    return edited
