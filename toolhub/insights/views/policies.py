"""The dashboard of business policies."""

from typing import Any

from django.utils.translation import gettext_lazy

from toolhub.insights.views.base import Dashboard
from toolhub.insights.violations import ViolationCount, fetch_violation_counts
from toolhub.policy.models import BusinessPolicy


class PoliciesDashboard(Dashboard):
    title = gettext_lazy("Policies")
    template_name = "insights/policies.html"
    default_period = "7d"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        policies = {policy.name: policy for policy in BusinessPolicy.objects.all()}
        counts: dict[str, list[ViolationCount]] = {}
        for count in fetch_violation_counts(self.period, self.filters, self.permissions):
            counts.setdefault(count.policy, []).append(count)
        # An admin also needs the policies without violations, which are the safest to enforce.
        names = dict.fromkeys([*counts, *(policies if self.permissions.is_admin else ())])
        sections = [(name, policies.get(name), counts.get(name, [])) for name in names]
        return super().get_context_data(sections=sections, **kwargs)
