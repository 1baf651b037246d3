"""The console page for kill switches."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from toolhub.common.console.pages import Page
from toolhub.common.strict_json import escape_unstorable
from toolhub.execution.models import KillSwitch
from toolhub.execution.services import kill_switches


class KillSwitchPage(Page):
    required_permission = "may_configure"
    title = gettext_lazy("Kill switches")
    template_name = "switches/list.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        targets = [
            (scope, model._meta.verbose_name_plural, model._default_manager.values_list("name", flat=True))
            for scope, model in kill_switches.TARGETS.items()
        ]
        return super().get_context_data(**kwargs) | {
            "rows": KillSwitch.objects.all(),
            "targets": targets,
            "hide_switches": True,
            "chosen": self.request.GET.get("target"),
        }

    def post(self, request: HttpRequest) -> HttpResponse:
        scope, _colon, name = escape_unstorable(request.POST.get("target", "")).partition(":")
        if "resume" in request.POST:
            kill_switches.deactivate_kill_switch(actor=self.actor, scope=scope, name=name)
            return self.redirect_to_referrer(_("Switched on again."))
        spec = kill_switches.SwitchSpec.parse(
            {"scope": scope, "name": name or None, "reason": request.POST.get("reason", "")}
        )
        kill_switches.activate_kill_switch(actor=self.actor, spec=spec)
        return self.redirect_to_referrer(_("Switched off. Queued and approved calls are stopped too."))
