"""Counts the violations of business policies in a dashboard's period."""

from collections.abc import Mapping

import msgspec

from toolhub.common.permissions import Permissions
from toolhub.insights.call_indexes import filter_call_index
from toolhub.insights.periods import Period
from toolhub.policy.models import Violation
from toolhub.policy.violations import count_violations


class ViolationCount(msgspec.Struct):
    policy: str
    rule: str
    enforced: int
    monitored: int


def fetch_violation_counts(
    period: Period, filters: Mapping[str, str], permissions: Permissions
) -> list[ViolationCount]:
    """Return the most violated rule first."""
    violations = filter_call_index(Violation.objects.all(), period, filters, permissions)
    counts = (ViolationCount(*names, *values) for names, values in count_violations(violations).items())
    return sorted(counts, key=lambda count: (-count.enforced - count.monitored, count.policy, count.rule))
