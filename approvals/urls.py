from django.urls import path

from approvals.forms import PolicyForm
from approvals.kinds import APPROVAL_POLICIES
from approvals.views.pages import PolicyDetail, PolicyEdit, PolicyList
from approvals.views.publishing import BulkPublish, ToolApproval
from approvals.views.queue import ApprovalDetail, ApprovalHistory, ApprovalQueue
from toolhub.common.console.configuration import build_kind_urls

urlpatterns = [
    path("tools/-/publish/", BulkPublish.as_view(), name="tool_bulk_publish"),
    path("tools/<name>/approval/", ToolApproval.as_view(), name="tool_approval"),
    *build_kind_urls(APPROVAL_POLICIES, form=PolicyForm, list=PolicyList, detail=PolicyDetail, edit=PolicyEdit),
    path("approvals/", ApprovalQueue.as_view(), name="approval_queue"),
    path("approvals/history/", ApprovalHistory.as_view(), name="approval_history"),
    path("approvals/<uuid:pk>/", ApprovalDetail.as_view(), name="approval_detail"),
]
