"""Selects the changes and alerts that a user may view: all, or those for their team's sources and tools."""

from typing import Any

from django.db.models import Q, QuerySet

from audit.models import Alert, Change
from toolhub.common.view_permissions import has_permission


def get_visible_changes(user: Any) -> QuerySet[Change]:
    return Change.objects.filter(_build_visibility_filter(user, "kind", "name"))


def get_visible_alerts(user: Any) -> QuerySet[Alert]:
    return Alert.objects.filter(_build_visibility_filter(user, "target_kind", "target"))


def _build_visibility_filter(user: Any, kind_field: str, name_field: str) -> Q:
    if has_permission(user, "may_audit"):
        return Q()
    viewable = getattr(user, "viewable", {})
    conditions = (Q(**{kind_field: kind, f"{name_field}__in": names}) for kind, names in viewable.items())
    return Q(Q(pk__in=[]), *conditions, _connector=Q.OR)
