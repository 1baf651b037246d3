"""Restricts an index of calls to a dashboard's period and scope."""

from collections.abc import Mapping

from django.db.models import Model, QuerySet

from registry.models import Tool
from toolhub.common.ids import compute_min_id
from toolhub.common.permissions import Permissions
from toolhub.insights.periods import Period


def filter_call_index[M: Model](
    rows: QuerySet[M], period: Period, filters: Mapping[str, str], permissions: Permissions
) -> QuerySet[M]:
    """`filters` are those of `parse_scope`, applied as the call list does."""
    since_id, until_id = map(compute_min_id, period.times)
    rows = rows.filter(
        call_id__gte=since_id,
        call_id__lt=until_id,
        **{name: value for name, value in filters.items() if name != "source"},
    )
    if "view" not in permissions.global_verbs:
        rows = rows.filter(permissions.build_filter("view"))
    if "source" in filters:
        rows = rows.filter(tool__in=Tool.objects.filter(source=filters["source"]).values("name"))
    return rows
