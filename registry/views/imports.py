"""Console pages for imports."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse_lazy
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from registry.forms import list_source_names
from registry.importing import jobs
from registry.models import Import, Source, Tool
from toolhub.common.console.fields import CheckboxField, TextField
from toolhub.common.console.forms import DocumentForm
from toolhub.common.console.pages import DetailPage, FormPage
from toolhub.common.documents import MAX_DOCUMENT_BYTES
from toolhub.common.errors import Invalid, Problem


class ImportForm(DocumentForm):
    url = TextField(gettext_lazy("Or its address"), example="https://api.example.com/openapi.json", code=True)
    text = TextField(
        gettext_lazy("Or paste it"),
        lines=4,
        code=True,
        example='{"mcpServers": {"docs": {"url": "https://example.com/mcp"}}}',
    )
    source = TextField(
        gettext_lazy("Source"),
        gettext_lazy("New or existing. Its name goes before each tool's."),
        example="shop",
        code=True,
        suggest=list_source_names,
    )
    base_url = TextField(
        gettext_lazy("Base URL"), gettext_lazy("Only if the document gives none, or the wrong one."), code=True
    )
    allow_private_network = CheckboxField(gettext_lazy("The document or the API is inside my network"))


class NewImportPage(FormPage):
    required_permission = "may_configure"
    title = gettext_lazy("Import")
    breadcrumbs = [(gettext_lazy("Tools"), reverse_lazy("tool_list"))]
    template_name = "imports/new.html"
    form_class = ImportForm

    def get_initial(self) -> dict[str, Any]:
        return {"source": self.request.GET.get("source")}

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs) | {
            "recent": Import.objects.defer("encrypted_input", "preview", "report")[:5]
        }

    def form_valid(self, form: DocumentForm) -> HttpResponse:
        fields = form.build_document()
        import_request = jobs.ImportRequest.parse({"document": fields.pop("text", ""), **fields})
        files = _read_uploads(self.request.FILES.getlist("files"))
        return redirect(jobs.start_import(actor=self.actor, request=import_request, files=files, with_preview=True))


class ImportDetail(DetailPage[Import]):
    required_permission = "may_configure"
    template_name = "imports/detail.html"
    breadcrumbs = [(gettext_lazy("Tools"), reverse_lazy("tool_list"))]
    context_object_name = "job"
    queryset = Import.objects.defer("encrypted_input")

    def get_title(self) -> str:
        return _("Import into {source}").format(source=self.object.source)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        report = self.object.report or {}
        drafts = Tool.objects.filter(name__in=report.get("imported", ()), has_draft=True).values_list("name", flat=True)
        return super().get_context_data(**kwargs) | {
            "report": report,
            "drafts": list(drafts),
            "source_exists": Source.objects.filter(name=self.object.source).exists(),
        }

    def post(self, request: HttpRequest, pk: int) -> HttpResponse:
        # Rows are submitted by index, because a key is untrusted text that a form might alter.
        selected_indexes = set(request.POST.getlist("row"))
        rows = enumerate((self.object.preview or {}).get("rows", ()))
        jobs.confirm_import(
            job=self.object,
            keys=[row["key"] for index, row in rows if str(index) in selected_indexes or row["fate"] != "new"],
        )
        return redirect(self.object)


def _read_uploads(files: list[Any]) -> dict[str, bytes]:
    if sum(file.size or 0 for file in files) > MAX_DOCUMENT_BYTES:
        raise Invalid(
            Problem((), _("The files together are larger than {limit} MiB.").format(limit=MAX_DOCUMENT_BYTES >> 20))
        )
    contents = {file.name or "document": file.read() for file in files}
    if len(contents) < len(files):
        raise Invalid(Problem((), _("Two files have the same name. Use `toolhub import` on their directory instead.")))
    return contents
