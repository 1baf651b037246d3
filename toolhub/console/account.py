"""A user's own page: their account, MCP clients, connections, pending confirmations and recent calls."""

from typing import Any

from approvals.decisions import select_queued_requests
from approvals.eligibility import get_approver_groups
from approvals.models import Policy
from approvals.specs import END_USER
from audit.models import Change
from audit.subjects import USER_ORIGIN
from toolhub.access.models import User
from toolhub.access.sign_in.pages import AccountPage
from toolhub.execution.models import CallEntry
from toolhub.oauth.consents import list_usable_agents, select_active_consents

_ROW_LIMIT = 20


class PersonalPage(AccountPage):
    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        user = self.target
        calls = CallEntry.objects.filter(subject=user.name, subject_origin=USER_ORIGIN, parent_id=None)
        # A deleted user may have had the same name.
        if creation := Change.objects.filter(kind=user.kind, name=user.name, action="created").order_by("id").last():
            calls = calls.filter(at__gte=creation.at)
        return super().get_context_data(**kwargs) | {
            "has_console_role": has_console_role(user),
            "may_sign_in": bool(list_usable_agents(user)),
            "consents": select_active_consents(user),
            "confirmations": select_queued_requests(user).filter(waiting_for=END_USER)[:_ROW_LIMIT],
            "calls": calls.defer("body")[:_ROW_LIMIT],
        }


def has_console_role(user: User) -> bool:
    """Return whether `user` may view any configuration, or review other people's calls."""
    if user.may_view or user.may_settle:
        return True
    groups = get_approver_groups(stage for policy in Policy.objects.all() for stage in policy.spec.stages)
    is_approver = not user.group_names.isdisjoint(groups - {END_USER})
    return is_approver or select_queued_requests(user).exclude(waiting_for=END_USER).exists()
