"""The dashboard of redacted values."""

from typing import Any

from django.utils.translation import gettext_lazy

from toolhub.insights.detections import DetectionCount, fetch_detection_counts
from toolhub.insights.views.base import Dashboard
from toolhub.redaction.suggestions import list_suggestions


class RedactionDashboard(Dashboard):
    title = gettext_lazy("Redaction")
    template_name = "insights/redaction.html"
    default_period = "7d"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        counts: dict[str, list[tuple[DetectionCount, str]]] = {}
        for count in fetch_detection_counts(self.period, self.filters, self.permissions):
            calls_url = self.build_calls_url(detection=count.type, **{"tool": count.tool} if count.tool else {})
            counts.setdefault(count.type, []).append((count, calls_url))
        suggestions = list_suggestions() if self.permissions.is_admin else []
        return super().get_context_data(sections=list(counts.items()), suggestions=suggestions, **kwargs)
