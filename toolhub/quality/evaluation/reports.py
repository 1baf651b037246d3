"""Computes the metrics of a run and compares two runs."""

from collections import Counter

import msgspec
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from toolhub.common.errors import Conflict
from toolhub.quality.models import Result, Run
from toolhub.quality.statistics import Rate, compute_mcnemar_p_value, compute_rate

METRIC_NAMES = {
    "passed": gettext_lazy("Cases passed"),
    "recall": gettext_lazy("Search recall at 10"),
    "replay": gettext_lazy("Schemas and rules"),
    "choice": gettext_lazy("Right tool"),
    "valid_arguments": gettext_lazy("Valid arguments"),
    "completion": gettext_lazy("Task completed"),
    "wasted": gettext_lazy("Wasted calls"),
}


class Choice(msgspec.Struct):
    """One cell of the confusion matrix. An empty name means that no tool was called."""

    expected: str
    chosen: str
    count: int


class Report(msgspec.Struct):
    id: int
    set: str
    model: str
    drafts: dict[str, int]
    done: int
    total: int
    passed: bool | None
    verdict: str
    rates: dict[str, Rate]
    endpoint_failures: int
    input_tokens: int
    output_tokens: int
    cost: float
    seconds: float
    confusion: list[Choice]


class Comparison(msgspec.Struct):
    # The ids of the cases.
    fixed: list[int]
    broken: list[int]
    chance_of_luck: float


def build_report(run: Run) -> Report:
    results = list(run.results.all())
    hits: Counter[str] = Counter()
    totals: Counter[str] = Counter()
    for result in results:
        for name, (hit_count, total) in _get_metric_counts(result).items():
            hits[name] += hit_count
            totals[name] += total
    choices = Counter((result.expected, result.chosen) for result in results if result.chosen is not None)
    return Report(
        id=run.pk,
        set=run.set.name,
        **{name: getattr(run, name) for name in ("model", "drafts", "done", "total", "passed", "verdict")},
        input_tokens=sum(result.input_tokens for result in results),
        output_tokens=sum(result.output_tokens for result in results),
        cost=sum(result.cost for result in results),
        rates={name: compute_rate(hits[name], totals[name]) for name in METRIC_NAMES if totals[name]},
        endpoint_failures=sum(result.endpoint_failed for result in results),
        seconds=sum(result.ms for result in results) / 1000,
        confusion=[Choice(*names, count) for names, count in choices.most_common()],
    )


def compare_runs(before: Run, after: Run) -> Comparison:
    if before.set_id != after.set_id:
        raise Conflict(_("Only runs of the same set can be compared."))
    passed_before, passed_after = (
        dict(run.results.exclude(passed=None).values_list("item", "passed")) for run in (before, after)
    )
    fixed, broken = (
        [pk for pk in passed_after if (passed_before.get(pk), passed_after[pk]) == (not has_passed, has_passed)]
        for has_passed in (True, False)
    )
    return Comparison(fixed, broken, compute_mcnemar_p_value(len(fixed), len(broken)))


def _get_metric_counts(result: Result) -> dict[str, list[int]]:
    return {} if result.passed is None else {"passed": [result.passed, 1], **result.counts}
