"""The timeline page of a conversation."""

from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import F, Sum
from django.urls import reverse
from django.utils.translation import gettext as _

from audit.models import Usage
from audit.records import INTERNAL_ENTRY_POINTS
from toolhub.access.models import Agent
from toolhub.common.console.pages import Page
from toolhub.common.errors import NotFound
from toolhub.common.permissions import Permissions
from toolhub.common.strict_json import escape_unstorable
from toolhub.execution.models import CallEntry, UserRequest
from toolhub.insights.views.charts import build_calls_url

MAX_CALLS = 200


class TimelineEntry(NamedTuple):
    at: datetime
    text: str = ""
    call: CallEntry | None = None


def build_timeline(
    agent: str, subject: str, conversation: str, permissions: Permissions, origin: str = ""
) -> list[TimelineEntry]:
    scope = {"subject": subject, "subject_origin": origin, "conversation": conversation}
    if not (subject or conversation):
        return []
    queryset = (
        CallEntry.filter_permitted(permissions).filter(agent=agent, **scope).exclude(door__in=INTERNAL_ENTRY_POINTS)
    )
    calls = [call.redact_for_permissions(permissions) for call in queryset[:MAX_CALLS]]
    CallEntry.prefetch_settlements(calls)
    entries = [TimelineEntry(call.at, call=call) for call in calls] + [
        TimelineEntry(call.at, call.payload.request) for call in calls if call.payload.request
    ]
    if conversation and "see_payloads" in permissions.global_verbs:
        user_requests = UserRequest.objects.filter(agent_id__in=Agent.objects.filter(name=agent).values("pk"), **scope)
        entries += [TimelineEntry(request.at, request.text) for request in user_requests.order_by("-id")[:MAX_CALLS]]
    timeline, last_text = [], ""
    for entry in sorted(entries, key=lambda entry: (entry.at, entry.call is not None)):
        # Every call of a turn carries the same request text.
        if entry.call or entry.text != last_text:
            timeline.append(entry)
        last_text = entry.text or last_text
    return timeline


class ConversationPage(Page):
    required_permission = "may_view"
    template_name = "insights/conversation.html"

    def load_objects(self, **kwargs: Any) -> None:
        self.scope = {
            name: escape_unstorable(self.request.GET.get(name, "")) for name in ("agent", "subject", "conversation")
        }
        origin = escape_unstorable(self.request.GET.get("subject_origin", ""))
        self.timeline = build_timeline(**self.scope, permissions=self.permissions, origin=origin)
        if not self.timeline:
            raise NotFound(_("There is no such {kind}.").format(kind=_("conversation")))
        self.title, self.breadcrumbs = (
            self.scope["conversation"] or self.scope["subject"],
            [(_("Calls"), reverse("call_list"))],
        )

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        calls = [entry.call for entry in self.timeline if entry.call]
        usage = Usage.objects.filter(**self.scope) if "view" in self.permissions.global_verbs else Usage.objects.none()
        usage_totals = usage.aggregate(
            tokens=Sum(F("input_tokens") + F("output_tokens"), default=0), cost=Sum("cost", default=0)
        )
        return super().get_context_data(**kwargs) | {
            "scope": self.scope,
            "timeline": self.timeline,
            "calls": len(calls),
            "is_cut": len(calls) == MAX_CALLS,
            "errors": sum(bool(call.error_code) for call in calls),
            "tokens": usage_totals["tokens"],
            "cost": usage_totals["cost"] + sum(call.cost for call in calls),
            "calls_url": build_calls_url(self.scope),
        }
