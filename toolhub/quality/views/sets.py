"""Console pages for regression sets."""

from typing import Any

from django.contrib import messages
from django.db import transaction
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from toolhub.calls.export import FORMATS
from toolhub.common.actors import Actor
from toolhub.common.console.pages import get_object_or_raise, get_requested_page
from toolhub.common.errors import Conflict, ToolhubError
from toolhub.quality import set_files, sets
from toolhub.quality.models import RegressionSet
from toolhub.quality.specs import Sample, SetSettings
from toolhub.quality.views.base import QualityPage


def build_download_response(actor: Actor, name: str, requested_format: str | None) -> HttpResponse:
    file_format = "csv" if requested_format == "csv" else "jsonl"
    content = set_files.serialize_items(sets.export_set(actor, name), file_format)
    return HttpResponse(
        content,
        FORMATS[file_format][0],
        headers={"Content-Disposition": f'attachment; filename="{name}.{file_format}"'},
    )


class SetList(QualityPage):
    title = gettext_lazy("Regression sets")
    template_name = "sets/list.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs) | {
            "rows": RegressionSet.objects.annotate(size=Count("items")).order_by("name")
        }

    def post(self, request: HttpRequest) -> HttpResponse:
        settings = SetSettings.parse(self.get_posted_fields("name"))
        if RegressionSet.objects.filter(name=settings.name).exists():
            raise Conflict(_("There is already a set named “{name}”.").format(name=settings.name))
        return redirect(sets.save_set(actor=self.actor, settings=settings))


class SetDetail(QualityPage):
    template_name = "sets/detail.html"

    def load_objects(self, **kwargs: Any) -> None:
        self.set = sets.get_set(kwargs["name"])
        self.title, self.breadcrumbs = self.set.name, [(_("Regression sets"), reverse("set_list"))]

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return (
            build_download_response(self.actor, self.set.name, request.GET["format"])
            if "format" in request.GET
            else self.render_page()
        )

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        page = get_requested_page(self.request, self.set.items.all())
        return super().get_context_data(**kwargs) | {
            "set": self.set,
            "page_obj": page,
            "runs": self.set.runs.all()[:10],
        }

    def post(self, request: HttpRequest, name: str) -> HttpResponse:
        actor, form_data = self.actor, request.POST
        if "delete" in form_data:
            sets.delete_set(actor=actor, regression_set=self.set)
            messages.success(request, _("Deleted {name}.").format(name=name))
            return redirect("set_list")
        if "import" in form_data:
            if "file" not in request.FILES:
                raise ToolhubError(_("Choose a file first."))
            items = set_files.read_items(request.FILES.getlist("file")[0].read(set_files.MAX_BYTES + 1))
            return self.redirect_to_referrer(str(sets.add_items(actor=actor, name=name, specs=items)))
        if "sample" in form_data:
            sample_options = Sample.parse(self.get_posted_fields("agent", numbers=("size",)))
            return self.redirect_to_referrer(str(sets.sample_traffic(actor=actor, name=name, options=sample_options)))
        if (item_id := form_data.get("remove", "")).isdecimal():
            sets.remove_item(actor=actor, item=get_object_or_raise(self.set.items.all(), pk=item_id))
        else:
            self._save_settings(SetSettings.parse({"name": name, **self.get_posted_fields(numbers=("pass_percent",))}))
        return self.redirect_to_referrer(_("Saved."))

    @transaction.atomic
    def _save_settings(self, settings: SetSettings) -> None:
        stored_percent = get_object_or_raise(RegressionSet.objects.select_for_update(), pk=self.set.pk).pass_percent
        if stored_percent != settings.pass_percent and f"{stored_percent:g}" != self.request.POST.get("opened_percent"):
            message = _("Someone else changed this to {percent:g}% after you opened it. Save again to replace that.")
            raise Conflict(message.format(percent=stored_percent))
        sets.save_set(actor=self.actor, settings=settings)
