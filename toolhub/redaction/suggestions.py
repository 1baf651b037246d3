"""Finds the tools without a redaction policy whose recent results hold personal data."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import msgspec
from django.utils import timezone

from audit.consumers import fetch_rows
from audit.models import Call, Status
from audit.records import Payload
from registry.selectors import get_catalogue
from toolhub.common.ids import compute_min_id
from toolhub.redaction.detection.redactor import DETECTORS, Redactor
from toolhub.redaction.models import RedactionPolicy, Suggestion

_MAX_AGE = timedelta(days=7)
_MAX_CALLS = 10_000
_MAX_TOOLS = 100
_SAMPLE_SIZE = 10
_MAX_BODY_BYTES = 128 * 1024
_SELECT_BODIES = "SELECT body FROM audit_callpayload WHERE id = ANY(%s) AND octet_length(body) <= %s"
# Credentials are masked without a policy.
_REDACTOR = Redactor(name for name in DETECTORS if name != "credential")


def update_suggestions() -> None:
    now = timezone.now()
    calls = Call.objects.filter(id__gte=compute_min_id(now - _MAX_AGE)).order_by("-id")
    ids_by_tool: dict[str, list[Any]] = {}
    for call_id, tool, status in calls.values_list("id", "tool", "status")[:_MAX_CALLS]:
        if status == Status.SUCCESS:
            ids_by_tool.setdefault(tool, []).append(call_id)
    for tool in _filter_uncovered_tools(ids_by_tool)[:_MAX_TOOLS]:
        rows = fetch_rows(_SELECT_BODIES, [ids_by_tool[tool][:_SAMPLE_SIZE], _MAX_BODY_BYTES])
        if counts := Counter(name for (body,) in rows for name in _detect_types(body)):
            values = {"result_counts": counts, "sample_size": len(rows), "at": now}
            Suggestion.objects.update_or_create(tool=tool, defaults=values)
    Suggestion.objects.filter(at__lt=now - _MAX_AGE).delete()


def list_suggestions() -> list[Suggestion]:
    """Omit the tools that got a policy, or were removed, after they were sampled."""
    suggestions = Suggestion.objects.in_bulk()
    return [suggestions[tool] for tool in _filter_uncovered_tools(sorted(suggestions))]


def _filter_uncovered_tools(names: Iterable[str]) -> list[str]:
    tools, selectors = get_catalogue().tools, [policy.spec.selector for policy in RedactionPolicy.objects.all()]
    return [
        name for name in names if name in tools and not any(selector.matches(tools[name]) for selector in selectors)
    ]


def _detect_types(body: str) -> set[str]:
    types: set[str] = set()

    def record_type(type_name: str, _original: Any) -> str:
        types.add(type_name)
        return ""

    with suppress(msgspec.DecodeError, RecursionError):
        payload = msgspec.json.decode(body, type=Payload)
        if not payload.binary:
            _REDACTOR.redact_value(payload.data, record_type)
    return types
