"""Counts the redacted values in a dashboard's period."""

from collections.abc import Mapping

import msgspec
from django.db.models import Count, Sum

from toolhub.common.permissions import Permissions
from toolhub.insights.call_indexes import filter_call_index
from toolhub.insights.periods import Period
from toolhub.redaction.models import Detection


class DetectionCount(msgspec.Struct):
    type: str
    tool: str
    calls: int
    values: int


def fetch_detection_counts(
    period: Period, filters: Mapping[str, str], permissions: Permissions
) -> list[DetectionCount]:
    """Return the pair of a type and a tool with the most values first."""
    detections = filter_call_index(Detection.objects.all(), period, filters, permissions)
    rows = detections.values_list("type", "tool").annotate(calls=Count("call_id"), total=Sum("value_count"))
    return [DetectionCount(*row) for row in rows.order_by("-total", "type", "tool")]
