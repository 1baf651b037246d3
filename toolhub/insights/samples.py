"""Samples the latest calls for data that rollups lack: callers and argument values."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import QuerySet

from audit.argument_index import iter_named_values
from audit.models import MODEL_ERRORS
from audit.records import Payload
from toolhub.calls.filters import FINISHED, CallFilters
from toolhub.common.permissions import Permissions
from toolhub.execution.models import CallEntry
from toolhub.insights.periods import Period

SAMPLE_SIZE = 500
_TOP_VALUE_COUNT = 6
_MAX_VALUES_PER_CALL = 50


class Distribution(NamedTuple):
    name: str
    total_count: int
    distinct: int
    top: list[tuple[str, int]]
    # The minimum, median and maximum, if every value is a number.
    spread: tuple[float, float, float] | None


class ArgumentErrorSummary(NamedTuple):
    field: str
    times: int
    message: str
    call_id: UUID


def get_latest_calls(period: Period, call_filters: dict[str, str], permissions: Permissions) -> QuerySet[CallEntry]:
    calls: QuerySet[CallEntry] = CallFilters(
        call_filters | period.query | {"status": FINISHED}, CallEntry.objects.all(), permissions=permissions
    ).qs
    return calls.order_by("-id")


def find_most_common(calls: QuerySet[CallEntry], *fields: str) -> list[tuple[Any, int]]:
    return Counter(calls.values_list(*fields, flat=len(fields) == 1)[:SAMPLE_SIZE]).most_common(8)


def compute_distributions(payloads: Iterable[Payload]) -> list[Distribution]:
    values: dict[str, Counter[str]] = defaultdict(Counter)
    for payload in payloads:
        for name, text in islice(iter_named_values(payload.arguments), _MAX_VALUES_PER_CALL):
            values[name][text[:200]] += 1
    results = [
        Distribution(
            name,
            value_counts.total(),
            len(value_counts),
            value_counts.most_common(_TOP_VALUE_COUNT),
            _compute_numeric_range(value_counts),
        )
        for name, value_counts in values.items()
    ]
    return sorted(results, key=lambda distribution: -distribution.total_count)[:12]


def summarize_argument_errors(calls: Iterable[CallEntry]) -> list[ArgumentErrorSummary]:
    errors_by_field: dict[str, list[tuple[str, UUID]]] = defaultdict(list)
    for call in calls:
        if (error := call.payload.error) and (call.error_code in MODEL_ERRORS or error.fields):
            for field, message in [(re.sub(r"\[\d+\]", "[]", f.field), f.message) for f in error.fields] or [
                ("", error.message)
            ]:
                errors_by_field[field].append((message, call.pk))
    results = []
    for field, examples in errors_by_field.items():
        [(message, _count)] = Counter(text for text, _pk in examples).most_common(1)
        results.append(ArgumentErrorSummary(field, len(examples), message, dict(examples)[message]))
    return sorted(results, key=lambda summary: -summary.times)[:10]


def _compute_numeric_range(value_counts: Counter[str]) -> tuple[float, float, float] | None:
    if len(value_counts) <= _TOP_VALUE_COUNT or not all(
        re.fullmatch(r"-?\d{1,15}(\.\d+)?", text) for text in value_counts
    ):
        return None
    numbers = sorted(map(float, value_counts.elements()))
    return numbers[0], statistics.median(numbers), numbers[-1]
