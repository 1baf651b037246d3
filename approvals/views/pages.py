"""Console pages for approval policies."""

from typing import Any

from approvals.policies import list_high_risk_warnings
from approvals.specs import ONE_REVIEWER
from registry.selectors import get_catalogue
from toolhub.common.console.configuration import KindDetail, KindEdit, KindList


class PolicyList(KindList):
    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        context = super().get_context_data(**kwargs)
        warnings = [f"{policy.name}: {text}" for policy in context["rows"] for text in self.kind.get_warnings(policy)]
        return context | {"warnings": warnings + list_high_risk_warnings(get_catalogue().tools.values())}


class PolicyDetail(KindDetail):
    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return {
            **super().get_context_data(**kwargs),
            "tools": [tool.name for tool in get_catalogue().select_tools(self.target.spec.selector)],
        }


class PolicyEdit(KindEdit):
    def get_initial_document(self) -> dict[str, Any]:
        return {"stages": [ONE_REVIEWER.to_document()]}
