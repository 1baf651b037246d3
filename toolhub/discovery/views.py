"""Console pages for search: hit rates, lint, confusable tools and the ranking settings."""

from collections import Counter
from collections.abc import Callable
from itertools import groupby
from typing import Any, ClassVar, cast

from django.contrib import messages
from django.core.cache import cache
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import get_language, gettext_lazy
from django.utils.translation import gettext as _
from django_stubs_ext import StrOrPromise

from audit.models import Instance
from registry.forms import list_tool_names
from registry.models import Source
from registry.tool_forms import ToolForm
from toolhub.common.console.configuration import KindDetail, KindEdit, KindPage
from toolhub.common.console.fields import CheckboxField, CommaSeparatedField, NumberField, SelectField, TextField
from toolhub.common.console.forms import DocumentForm
from toolhub.common.console.pages import Page, get_requested_page
from toolhub.common.diffs import diff_lines
from toolhub.common.encryption import compute_keyed_digest
from toolhub.common.filters import build_choices_loader
from toolhub.common.view_permissions import PermissionName
from toolhub.discovery.confusable import find_confusable_pairs
from toolhub.discovery.lint.findings import RULE_NAMES, LintTarget
from toolhub.discovery.lint.runner import get_similarity_index, lint_instance, lint_tool
from toolhub.discovery.models import EmbeddingState, Pick, Ranking
from toolhub.discovery.rankings import (
    get_live_ranking,
    publish_ranking,
    roll_back_ranking,
    save_ranking,
    save_ranking_draft,
)
from toolhub.discovery.recall import compute_hit_rates
from toolhub.discovery.specs import DEFAULT_MODEL, DEFAULT_NAME, NO_MODEL, RankingSpec


class SearchPage(Page):
    required_permission: ClassVar[PermissionName] = "may_view"
    title: StrOrPromise = gettext_lazy("Tool search")

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        state = EmbeddingState.objects.first() or EmbeddingState()
        return super().get_context_data(
            embedding=state, wants_model=get_live_ranking().spec.model.name != NO_MODEL, **kwargs
        )

    def get_or_compute(self, compute: Callable[[], Any], *key: object) -> Any:
        """Cache the result of `compute` until the configuration or the embeddings change."""
        state = [
            Instance.objects.get().generation,
            EmbeddingState.objects.values_list("done_generation").first(),
            get_language(),
            *key,
        ]
        return cache.get_or_set(
            f"{type(self).__name__}:{compute_keyed_digest('pages', repr(state).encode())}", compute, 600
        )


class RecallPage(SearchPage):
    template_name = "search/recall.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        days = int(requested_days) if (requested_days := self.request.GET.get("days", "")) in ("1", "7", "90") else 30
        overall, by_tool = compute_hit_rates(days, self.permissions)
        page = get_requested_page(self.request, by_tool)
        misses = Pick.objects.filter(rank=None).exclude(search__query="").select_related("search").order_by("-id")
        can_view_queries = "see_payloads" in self.permissions.global_verbs
        table = [
            (rates, misses.filter(tool=rates.tool).first() if can_view_queries and rates.at_15 < 1 else None)
            for rates in page
        ]
        return super().get_context_data(**kwargs) | {"days": days, "overall": overall, "page_obj": page, "table": table}


class LintPage(SearchPage):
    template_name = "search/lint.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        findings = self.get_or_compute(lambda: lint_instance(self.permissions), self.request.user.pk)
        rule = self.request.GET.get("rule")
        groups = [
            list(group)
            for _name, group in groupby((f for f in findings if rule in (None, f.rule)), lambda f: (f.kind, f.name))
        ]
        rules = [
            (name, RULE_NAMES[name], count)
            for name, count in Counter(finding.rule for finding in findings).most_common()
        ]
        return super().get_context_data(**kwargs) | {
            "rules": rules,
            "page_obj": get_requested_page(self.request, groups),
        }


class ConfusablePage(SearchPage):
    required_permission = "may_audit"
    template_name = "search/confusable.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        pairs = self.get_or_compute(find_confusable_pairs)
        return super().get_context_data(**kwargs) | {
            "pairs": [
                (pair, list(zip(pair.tools, pair.descriptions, pair.points_to_other, strict=True))) for pair in pairs
            ]
        }


class LiveLint(Page):
    """The tool editor's lint panel. It lints the submitted form, including unsaved edits."""

    required_permission = "may_edit"
    template_name = "search/findings.html"
    http_method_names = ["post"]

    @classmethod
    def is_repeatable(cls, request: HttpRequest) -> bool:
        return True

    def post(self, request: HttpRequest) -> HttpResponse:
        form = ToolForm(request.POST, permissions=self.permissions)
        form.is_valid()
        fields = form.cleaned_data
        prerequisites = [row.cleaned_data["tool"] for row in form.get_submitted_rows("depends_on")]
        tool = LintTarget(
            fields.get("name") or request.POST.get("lint_name", ""),
            fields.get("description", ""),
            form.parse_schema() or {},
            prerequisites,
        )
        return self.render_page(
            findings=lint_tool(tool, get_similarity_index(self.permissions)) if tool.description else None
        )


class RankingForm(DocumentForm):
    pinned = CommaSeparatedField(
        gettext_lazy("Always offer"),
        gettext_lazy("To the agents that may call them."),
        code=True,
        suggest=list_tool_names,
    )
    meaning_weight = NumberField(
        gettext_lazy("Weight of meaning"), gettext_lazy("From 0 to 1. Words get the rest."), example="0.68"
    )
    examples_margin = NumberField(
        gettext_lazy("Margin for examples"),
        gettext_lazy("A lower one lets tools with examples pass others more easily."),
        example="0.15",
    )
    model__name = TextField(
        gettext_lazy("Model"),
        gettext_lazy("A repository at Hugging Face, an endpoint's model, or none."),
        example=DEFAULT_MODEL,
        code=True,
    )
    model__source = SelectField(
        gettext_lazy("Runs"),
        lambda permissions: [("", gettext_lazy("Here, with ONNX")), *build_choices_loader(Source)(permissions)],
        gettext_lazy("Or at a source with an OpenAI-compatible /embeddings."),
    )
    model__file = TextField(gettext_lazy("ONNX file"), example="onnx/model_quantized.onnx", code=True)
    model__pooling = SelectField(
        gettext_lazy("Pooling"), [("", gettext_lazy("Mean of the tokens")), ("first", gettext_lazy("The first token"))]
    )
    model__query_prefix = TextField(gettext_lazy("Text before a request"), code=True)
    model__tool_prefix = TextField(gettext_lazy("Text before a tool"), code=True)
    multilingual = CheckboxField(gettext_lazy("The model understands Chinese and other scripts"))

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for name in ("model__query_prefix", "model__tool_prefix"):
            cast(TextField, self.fields[name]).strip = False

    def build_document(self) -> dict[str, Any]:
        return {"name": DEFAULT_NAME, **super().build_document()}


class RankingList(KindPage):
    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return redirect(Ranking.objects.first() or "ranking_new")


class RankingDetail(KindDetail):
    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        ranking = self.target
        live = ranking.live.definition if ranking.live else {"name": DEFAULT_NAME}
        return super().get_context_data(**kwargs) | {
            "spec": RankingSpec.load(live),
            "versions": ranking.versions.all()[:30],
            "draft_changes": diff_lines(live, ranking.definition),
        }

    def post(self, request: HttpRequest, name: str) -> HttpResponse:
        number = request.POST.get("publish", "")
        if number.isdecimal() and len(number) < 9:
            publish_ranking(actor=self.actor, number=int(number))
        else:
            roll_back_ranking(actor=self.actor)
        return self.redirect_to_referrer(_("Version {number} is live.").format(number=get_live_ranking().number))


class RankingEdit(KindEdit):
    def save(self, spec: Any, revision: int) -> HttpResponse:
        save = save_ranking if "publish" in self.request.POST else save_ranking_draft
        save(actor=self.actor, spec=spec, revision=revision)
        messages.success(self.request, _("Saved."))
        return redirect(Ranking.get_by_name(spec.name, self.permissions))
