from django.urls import path

from toolhub.calls.views.audit_log import AuditLogPage
from toolhub.calls.views.calls import CallDetail, CallExport, CallList, UnknownOutcomeDetail, UnknownOutcomeList
from toolhub.calls.views.redaction import CallReveal, RedactionPolicyEdit, RedactionPolicyList
from toolhub.calls.views.tools import ToolHealthPanel, ToolTestPanel
from toolhub.common.console.configuration import build_kind_urls
from toolhub.redaction.forms import RedactionPolicyForm
from toolhub.redaction.services import REDACTION_POLICIES

urlpatterns = [
    path("trail/", AuditLogPage.as_view(), name="trail"),
    path("calls/", CallList.as_view(), name="call_list"),
    path("calls/export/", CallExport.as_view(), name="call_export"),
    path("calls/<uuid:pk>/", CallDetail.as_view(), name="call_detail"),
    path("calls/<uuid:pk>/reveal/", CallReveal.as_view(), name="call_reveal"),
    *build_kind_urls(REDACTION_POLICIES, form=RedactionPolicyForm, list=RedactionPolicyList, edit=RedactionPolicyEdit),
    path("unknown-outcomes/", UnknownOutcomeList.as_view(), name="unknown_outcome_list"),
    path("unknown-outcomes/<uuid:pk>/", UnknownOutcomeDetail.as_view(), name="unknown_outcome_detail"),
    path("tools/<name>/try/", ToolTestPanel.as_view(), name="tool_try"),
    path("tools/<name>/health/", ToolHealthPanel.as_view(), name="tool_health"),
]
