"""Console pages for evaluation runs and their language models."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from registry.models import Source
from toolhub.common.console.fields import NumberField, SelectField, TextField, build_name_field
from toolhub.common.console.forms import DocumentForm
from toolhub.common.console.pages import get_object_or_raise
from toolhub.common.filters import build_choices_loader
from toolhub.gateway.vendors.registry import CHAT_FORMATS, DEFAULT_CHAT_FORMAT
from toolhub.quality.evaluation import runs
from toolhub.quality.evaluation.reports import METRIC_NAMES, Report, build_report, compare_runs
from toolhub.quality.models import Run
from toolhub.quality.specs import RunRequest
from toolhub.quality.views.base import QualityPage

_MAX_DISPLAYED_RESULTS = 50
_MATRIX_SIZE = 8


class ModelForm(DocumentForm):
    name = build_name_field("small")
    description = TextField(gettext_lazy("Description"))
    source = SelectField(
        gettext_lazy("Source"), build_choices_loader(Source), gettext_lazy("It holds the address and the key.")
    )
    format = SelectField(
        gettext_lazy("Format"),
        [("" if name == DEFAULT_CHAT_FORMAT else name, vendor.label) for name, vendor in CHAT_FORMATS.items()],
    )
    model = TextField(gettext_lazy("The model's name there"), code=True)
    input_price = NumberField(gettext_lazy("Price of a million tokens in"), example="0.15")
    output_price = NumberField(gettext_lazy("Price of a million tokens out"), example="0.6")


class StartRunView(QualityPage):
    http_method_names = ["post"]

    def post(self, request: HttpRequest) -> HttpResponse:
        document = self.get_posted_fields("tool", "model", *([] if "trial" in request.POST else ["set"]))
        return redirect(
            runs.start_run(actor=self.actor, request=RunRequest.parse(document | {"draft": "draft" in request.POST}))
        )


class RunDetail(QualityPage):
    template_name = "evaluations/detail.html"

    def load_objects(self, **kwargs: Any) -> None:
        self.run = run = get_object_or_raise(Run.objects.all(), pk=kwargs["pk"])
        self.title = str(run)
        self.breadcrumbs = [(_("Regression sets"), reverse("set_list")), (run.set.name, run.set.get_absolute_url())]

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        run = self.run
        if run.is_running:
            return super().get_context_data(**kwargs) | {"run": run}
        other_runs = run.set.runs.exclude(pk=run.pk).exclude(passed=None)
        baseline_id = self.request.GET.get("against", "")
        baseline_run = (
            other_runs.filter(pk=baseline_id) if baseline_id.isdecimal() else other_runs.filter(pk__lt=run.pk)
        ).first()
        reports = [build_report(compared_run) for compared_run in (baseline_run, run) if compared_run]
        results = run.results.select_related("item")
        context: dict[str, Any] = {
            "run": run,
            "other": baseline_run,
            "others": other_runs[:20],
            "reports": reports,
            "metrics": [
                (label, rates)
                for name, label in METRIC_NAMES.items()
                if any(rates := [report.rates.get(name) for report in reports])
            ],
            "matrices": [(report, *matrix) for report in reports if (matrix := _build_confusion_matrix(report))[0]],
            "has_model": any(report.model for report in reports),
            "failing": results.filter(passed=False),
        }
        if baseline_run:
            comparison = compare_runs(baseline_run, run)
            context |= {
                "comparison": comparison,
                "fixed": results.filter(item__in=comparison.fixed[:_MAX_DISPLAYED_RESULTS]),
                "broken": results.filter(item__in=comparison.broken[:_MAX_DISPLAYED_RESULTS]),
                "failing": results.filter(passed=False).exclude(item__in=comparison.broken),
            }
        return super().get_context_data(**kwargs) | context


def _build_confusion_matrix(report: Report) -> tuple[list[str], list[tuple[str, list[tuple[int, bool]]]]]:
    """Return the column names and rows of the confusion matrix, limited to the most often confused tools."""
    cells = {(cell.expected, cell.chosen): cell.count for cell in report.confusion}
    names = list(dict.fromkeys(name for pair in cells if pair[0] != pair[1] for name in pair))[:_MATRIX_SIZE]
    return names, [(row, [(cells.get((row, column), 0), row != column) for column in names]) for row in names]
