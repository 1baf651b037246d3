"""The console page for the audit log's seals, retention and erasure."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit.checkpoints import build_latest_checkpoint
from audit.models import Seal
from toolhub.calls.erasure import Erasure, Retention, erase_subject, get_retention, set_retention
from toolhub.common.console.fields import NumberField
from toolhub.common.console.forms import DocumentForm
from toolhub.common.console.pages import Page
from toolhub.common.templating import as_text


class RetentionForm(DocumentForm):
    keep_payloads_days = NumberField(
        gettext_lazy("Keep arguments and results for (days)"), example=gettext_lazy("for good")
    )
    keep_calls_days = NumberField(gettext_lazy("Keep calls for (days)"), example=gettext_lazy("for good"))


class AuditLogPage(Page):
    required_permission, write_permission = "may_audit", "may_configure"
    title = gettext_lazy("Seals and retention")
    template_name = "calls/trail.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        checkpoint = build_latest_checkpoint()
        return super().get_context_data(**kwargs) | {
            "seal": Seal.objects.defer("leaves").order_by("number").last(),
            "checkpoint": checkpoint and as_text(checkpoint),
            "form": RetentionForm(initial=get_retention().to_document(), permissions=self.permissions),
        }

    def post(self, request: HttpRequest) -> HttpResponse:
        if "subject" in request.POST:
            subject = Erasure.parse({"subject": request.POST["subject"].strip()}).subject
            return self.redirect_to_referrer(str(erase_subject(actor=self.actor, subject=subject)))
        form = RetentionForm(request.POST, permissions=self.permissions)
        if not form.is_valid():
            return self.render_page(form=form)
        set_retention(actor=self.actor, periods=Retention.parse(form.build_document()))
        return self.redirect_to_referrer(_("Saved."))
