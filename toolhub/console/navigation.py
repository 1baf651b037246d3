"""The console's sidebar and page banners."""

from typing import Any

from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from approvals.decisions import select_queued_requests
from audit.visibility import get_visible_alerts
from toolhub.access.models import ANALYSTS
from toolhub.common.view_permissions import PermissionName, has_permission
from toolhub.console.account import has_console_role
from toolhub.execution.models import KillSwitch, Settlement, UnknownOutcome
from toolhub.quality.cases import get_open_cases

# The theme's menu uses these labels but does not ship translations for them.
THEMES = (gettext_noop("Light"), gettext_noop("Dark"), gettext_noop("System"))


def build_sidebar(request: HttpRequest) -> list[dict[str, Any]]:
    if not request.user.is_authenticated:
        return []
    user = request.user

    def build_item(
        title: str, icon: str, route: str, permission: PermissionName, pending_items: Any = None
    ) -> dict[str, Any] | None:
        if not has_permission(user, permission):
            return None
        link = reverse(route)
        count = pending_items.count() if pending_items is not None else 0
        if route == "approval_queue" and user.group_names == {ANALYSTS} and not count:
            return None
        is_active = (
            request.path.startswith(link)
            if link != "/"
            else request.path.startswith("/insights/") or request.path == link
        )
        return {
            "title": title,
            "icon": icon,
            "link": link,
            "active": is_active,
            "badge": count,
            "badge_variant": "warning",
        }

    if not has_console_role(user):
        return [{"title": "", "items": [build_item(_("Your account"), "person", "account", "is_active")]}]
    sections = {
        "": [
            build_item(_("Overview"), "home", "home", "may_view"),
            build_item(_("Approvals"), "fact_check", "approval_queue", "is_active", select_queued_requests(user)),
            build_item(
                _("Unknown outcomes"),
                "help",
                "unknown_outcome_list",
                "may_settle",
                UnknownOutcome.objects.filter(state=Settlement.OPEN),
            ),
        ],
        _("Audit"): [
            build_item(_("Calls"), "swap_horiz", "call_list", "may_view"),
            build_item(_("Changes"), "history", "change_list", "may_view"),
            build_item(
                _("Alerts"),
                "notifications",
                "alert_list",
                "may_view",
                get_visible_alerts(user).filter(acknowledged_at=None),
            ),
            build_item(_("Seals and retention"), "verified", "trail", "may_audit"),
        ],
        _("Quality"): [
            build_item(_("Bad cases"), "flag", "case_list", "may_audit", get_open_cases()),
            build_item(_("Regression sets"), "checklist", "set_list", "may_audit"),
            build_item(_("Rollouts"), "rocket_launch", "rollout_list", "may_audit"),
        ],
        _("Registry"): [
            build_item(_("Tools"), "build", "tool_list", "may_view"),
            build_item(_("Workflows"), "account_tree", "workflow_list", "may_view"),
            build_item(_("Tool search"), "search", "search_recall", "may_view"),
            build_item(_("Sources"), "dns", "source_list", "may_view"),
        ],
        _("Access"): [
            build_item(_("Agents"), "smart_toy", "agent_list", "may_configure"),
            build_item(_("Roles"), "shield_person", "role_list", "may_configure"),
            build_item(_("Who can call what"), "grid_on", "access_matrix", "may_configure"),
            build_item(_("Policies"), "gavel", "policy_list", "may_configure"),
            build_item(_("Approval policies"), "policy", "approval_policy_list", "may_configure"),
            build_item(_("Redaction"), "visibility_off", "redaction_policy_list", "may_configure"),
            build_item(_("Kill switches"), "power_settings_new", "switch_list", "may_configure"),
        ],
        _("People"): [
            build_item(_("Users"), "person", "user_list", "may_configure"),
            build_item(_("Teams"), "group", "team_list", "may_configure"),
            build_item(_("Identity providers"), "badge", "identity_provider_list", "may_configure"),
            build_item(_("Channels"), "send", "channel_list", "may_configure"),
        ],
    }
    return [{"title": title, "items": list(filter(None, items))} for title, items in sections.items()]


def get_banner_context(request: HttpRequest) -> dict[str, Any]:
    """Context processor. The queryset is lazy, so it runs only on pages that render it."""
    return {"active_switches": KillSwitch.objects.all()}
