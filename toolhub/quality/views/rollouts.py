"""Console pages for rollouts, and the release panel of a draft."""

from typing import Any, get_args

import msgspec
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse_lazy
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from registry.models import Tool
from registry.tools import get_version
from toolhub.common.console.pages import DetailPage, LogPage
from toolhub.execution.domain.snapshot import RANKING
from toolhub.quality import gates
from toolhub.quality.models import Rollout
from toolhub.quality.rollouts import lifecycle
from toolhub.quality.rollouts.monitoring import get_arm_statistics
from toolhub.quality.rollouts.shadows import ShadowComparison
from toolhub.quality.specs import OverrideRequest, Percent, RolloutRequest, Steer
from toolhub.quality.views.base import QualityPage


class RolloutList(QualityPage, LogPage):
    write_permission = "may_configure"
    title = gettext_lazy("Rollouts")
    template_name = "rollouts/list.html"
    queryset = Rollout.objects.all()

    def post(self, request: HttpRequest) -> HttpResponse:
        rollout_request = RolloutRequest.parse(self.get_posted_fields("tool", "model", numbers=("percent",)))
        return redirect(lifecycle.start_rollout(actor=self.actor, request=rollout_request))


class RolloutDetail(DetailPage[Rollout], QualityPage):
    write_permission = "may_configure"
    template_name = "rollouts/detail.html"
    breadcrumbs = [(gettext_lazy("Rollouts"), reverse_lazy("rollout_list"))]
    queryset = Rollout.objects.all()

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        rollout, arms = self.object, get_arm_statistics(self.object)
        comparisons = [
            (_("Judged by both versions"), rollout.differences),
            (_("The model's choice of tool"), rollout.choices),
        ]
        return super().get_context_data(**kwargs) | {
            "arms": [arms.base, arms.candidate],
            "percents": get_args(Percent),
            "findings": [
                (title, msgspec.convert(comparison, ShadowComparison))
                for title, comparison in comparisons
                if comparison
            ],
        }

    def post(self, request: HttpRequest, pk: int) -> HttpResponse:
        if "release" in request.POST:
            lifecycle.release_rollout(actor=self.actor, rollout=self.object)
        elif "roll_back" in request.POST:
            lifecycle.end_rollout(actor=self.actor, rollout=self.object, state=Rollout.State.ROLLED_BACK)
        else:
            percent = Steer.parse(self.get_posted_fields(numbers=("percent",))).percent
            lifecycle.set_rollout_percent(actor=self.actor, rollout=self.object, percent=percent)
        return redirect(self.object)


class ReleasePanel(QualityPage):
    write_permission = "may_configure"
    template_name = "rollouts/panel.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        tool = Tool.get_by_name(name, self.permissions) if (name := self.request.GET.get("tool")) else None
        return super().get_context_data(**kwargs) | {
            "tool": tool,
            "missing_set": tool and gates.get_blocking_set(tool, get_version(tool, tool.latest_number)),
            "rollout": lifecycle.get_running_rollouts().filter(tool=name or RANKING).first(),
        }

    def post(self, request: HttpRequest) -> HttpResponse:
        gates.override_required_set(
            actor=self.actor, request=OverrideRequest.parse(self.get_posted_fields("tool", "reason"))
        )
        return self.redirect_to_referrer(_("This version can now be published. The override is on record."))
