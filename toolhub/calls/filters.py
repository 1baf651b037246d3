import re
from datetime import datetime, timedelta
from itertools import batched

import django_filters
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from approvals.models import ApprovalRequest, ApprovalState
from audit import argument_index
from audit.argument_index import build_search_terms, compute_term, extract_terms
from audit.consumers import fetch_rows, get_position
from audit.labels import ENTRY_POINTS
from audit.models import CAUSE_NAMES, CAUSES, ArgumentValue, ErrorCode, Status
from audit.records import INTERNAL_ENTRY_POINTS
from registry.models import Tool
from toolhub.common.errors import Unavailable
from toolhub.common.filters import Filters
from toolhub.common.ids import compute_min_id
from toolhub.execution.models import CallEntry
from toolhub.policy.models import Violation
from toolhub.redaction.models import Detection

Calls = QuerySet[CallEntry]
_PERIODS = {"1": _("Last hour"), "24": _("Last 24 hours"), "168": _("Last 7 days"), "720": _("Last 30 days")}


# The most selective first.
INDEXED = (
    "id",
    "parent_id",
    "argument",
    "violation",
    "detection",
    "conversation",
    "subject",
    "tool",
    "error_code",
    "agent",
)
FINISHED = "finished"
# Selects the calls that were rejected before a tool was resolved.
NO_TOOL = "?"
BY_TIME = ("hours", "since", "until")
_ENTRY_POINTS = ("rest", "mcp", "turn", "console", "api", "step", *INTERNAL_ENTRY_POINTS)
_KIND_FILTERS = {
    "writes": (_("Writes"), Q(write=True)),
    "reads": (_("Reads"), Q(write=False)),
    "cached": (_("Cached"), Q(cached=True)),
    "degraded": (_("Degraded"), Q(degraded=True)),
    "replayed": (_("Replayed"), Q(replay_of__isnull=False)),
    "no_error": (_("Without error"), Q(error_code="")),
    "held": (_("Held for approval"), Q(id__in=ApprovalRequest.objects.values("id"))),
}
_MAX_UNINDEXED = 20_000
# A single statement, so that a call that finishes concurrently is in one of the two tables.
_NOT_INDEXED = f"""
    (SELECT id, false FROM execution_opencall) UNION ALL
    (SELECT id, true FROM audit_call WHERE txid >= %s::text::xid8 LIMIT {_MAX_UNINDEXED + 1})
"""
_BODIES = """
    SELECT id::text, body FROM execution_opencall WHERE id = ANY(%(ids)s) UNION ALL
    SELECT id::text, body FROM audit_callpayload WHERE id = ANY(%(ids)s)
"""


def _filter_since(calls: Calls, name: str, timestamp: datetime) -> Calls:
    # Ids are time-ordered, and filtering by id enables partition pruning.
    return calls.filter(id__gte=compute_min_id(timestamp))


def _filter_until(calls: Calls, name: str, timestamp: datetime) -> Calls:
    return calls.filter(id__lt=compute_min_id(timestamp))


def _filter_by_period(calls: Calls, name: str, hours: str) -> Calls:
    return _filter_since(calls, name, timezone.now() - timedelta(hours=int(hours)))


def _filter_by_tool(calls: Calls, name: str, tool: str) -> Calls:
    return calls.filter(version=None) if tool == NO_TOOL else calls.filter(tool=tool)


def _filter_by_status(calls: Calls, name: str, status: str) -> Calls:
    return calls.exclude(status=Status.PENDING) if status == FINISHED else calls.filter(status=status)


def _filter_by_cause(calls: Calls, name: str, cause: str) -> Calls:
    return calls.filter(error_code__in=CAUSES[cause])


def _filter_by_tool_source(calls: Calls, name: str, source: str) -> Calls:
    return calls.filter(tool__in=Tool.objects.filter(source=source).values("name"))


def _filter_by_approval(calls: Calls, name: str, state: str) -> Calls:
    return calls.filter(id__in=ApprovalRequest.objects.filter(state=state).values("id"))


def _filter_by_violation(calls: Calls, name: str, text: str, **extra_conditions: bool) -> Calls:
    """`text` is `POLICY`, `POLICY/RULE`, or `*` for any."""
    policy, _slash, rule = text.partition("/")
    conditions = {field: value for field, value in (("policy", policy), ("rule", rule)) if value not in ("", "*")}
    return calls.filter(id__in=Violation.objects.filter(**conditions, **extra_conditions).values("call_id"))


def _filter_by_detection(calls: Calls, name: str, type_name: str) -> Calls:
    return calls.filter(id__in=Detection.objects.filter(type=type_name).values("call_id"))


def _find_unindexed_calls(values: set[int], name: int | None) -> list[str]:
    """Return the ids of open or not yet indexed calls with a term in `values`, under the field `name` if given."""
    unindexed = fetch_rows(_NOT_INDEXED, [get_position(argument_index.CONSUMER)])
    if sum(is_finished for _pk, is_finished in unindexed) > _MAX_UNINDEXED:
        message = _("The argument index is more than {limit:,} calls behind. Check the scheduler, and try again.")
        raise Unavailable(message.format(limit=_MAX_UNINDEXED))
    return [
        pk
        for batch in batched(unindexed, 200, strict=False)
        for pk, body in fetch_rows(_BODIES, {"ids": [pk for pk, _is_finished in batch]})
        if any(term in values and name in (None, field) for term, field in extract_terms(body))
    ]


class CallFilters(Filters):
    """Only the filters in INDEXED avoid a sequential scan."""

    def _filter_by_argument(self, calls: Calls, _name: str, text: str) -> Calls:
        field, separator, value_text = text.partition("=")
        is_named = bool(separator and value_text and re.fullmatch(r"[^\s/?]{1,128}\s*", field))
        # A value may itself contain an equals sign.
        if is_named and ArgumentValue.objects.filter(value=compute_term(text)).exists():
            is_named = False
        search_text = value_text.strip() if is_named else text
        values = build_search_terms(search_text)
        name = compute_term(field) if is_named else None
        indexed = ArgumentValue.objects.filter(value__in=values, **({"name": name} if is_named else {})).values(
            "call_id"
        )
        if unindexed_ids := _find_unindexed_calls(values, name):
            indexed = indexed.union(CallEntry.objects.filter(id__in=unindexed_ids).order_by().values("id"), all=True)
        # A match reveals payload content, so it requires the permission to read payloads.
        return calls.filter(self.permissions.build_filter("see_payloads"), id__in=indexed)

    def _filter_by_violation_mode(self, calls: Calls, name: str, mode: str) -> Calls:
        # One call can violate policies in both modes, so `mode` must hold for the rule that `violation` names.
        violation = self.form.cleaned_data.get("violation") or "*"
        return _filter_by_violation(calls, name, violation, is_enforced=mode == "enforce")

    agent = django_filters.CharFilter(label=_("Agent"))
    tool = django_filters.CharFilter(label=_("Tool"), method=_filter_by_tool)
    subject = django_filters.CharFilter(label=_("Subject"))
    conversation = django_filters.CharFilter(label=_("Conversation"))
    argument = django_filters.CharFilter(label=_("Argument"), method="_filter_by_argument")
    status = django_filters.ChoiceFilter(
        choices=[*Status.choices, (FINISHED, _("Finished"))], method=_filter_by_status, empty_label=_("Any status")
    )
    error_code = django_filters.ChoiceFilter(label=_("Error"), choices=ErrorCode.choices, empty_label=_("Any error"))
    hours = django_filters.ChoiceFilter(
        label=_("Period"), choices=list(_PERIODS.items()), method=_filter_by_period, empty_label=_("Any time")
    )
    cause = django_filters.ChoiceFilter(
        label=_("Cause"), choices=list(CAUSE_NAMES.items()), method=_filter_by_cause, empty_label=_("Any cause")
    )
    door = django_filters.ChoiceFilter(
        label=_("Through"),
        choices=[(entry_point, ENTRY_POINTS[entry_point]) for entry_point in _ENTRY_POINTS],
        empty_label=_("Any entry point"),
    )
    source = django_filters.CharFilter(label=_("Source"))
    tool_source = django_filters.CharFilter(label=_("Tool's current source"), method=_filter_by_tool_source)
    model = django_filters.CharFilter(label=_("Model"))
    version = django_filters.NumberFilter(label=_("Version"))
    min_version = django_filters.NumberFilter("version", "gte", label=_("Version at least"))
    upstream_status = django_filters.NumberFilter(label=_("HTTP status"))
    idempotency_key = django_filters.CharFilter(label=_("Idempotency key"))
    min_ms = django_filters.NumberFilter("duration_ms", "gte", label=_("Took at least (ms)"))
    min_upstream_ms = django_filters.NumberFilter("upstream_ms", "gte", label=_("Upstream at least (ms)"))
    min_attempts = django_filters.NumberFilter("attempts", "gte", label=_("Tries at least"))
    min_cost = django_filters.NumberFilter("cost", "gte", label=_("Cost at least"))
    only = django_filters.ChoiceFilter(
        label=_("Only"),
        choices=[(name, label) for name, (label, _condition) in _KIND_FILTERS.items()],
        method=lambda calls, _name, choice: calls.filter(_KIND_FILTERS[choice][1]),
        empty_label=_("Any kind"),
    )
    approval = django_filters.ChoiceFilter(
        label=_("Approval"), choices=ApprovalState.choices, method=_filter_by_approval, empty_label=_("Any approval")
    )
    violation = django_filters.CharFilter(label=_("Violated policy/rule"), method=_filter_by_violation)
    violation_mode = django_filters.ChoiceFilter(
        label=_("Policy mode"),
        choices=[("enforce", _("Enforced")), ("monitor", _("Monitored"))],
        method="_filter_by_violation_mode",
        empty_label=_("Any policy mode"),
    )
    detection = django_filters.CharFilter(label=_("Redacted type"), method=_filter_by_detection)
    id = django_filters.UUIDFilter(label=_("Id"))
    parent_id = django_filters.UUIDFilter(label=_("Parent's id"))
    since = django_filters.IsoDateTimeFilter(label=_("From"), method=_filter_since)
    until = django_filters.IsoDateTimeFilter(label=_("Until"), method=_filter_until)
