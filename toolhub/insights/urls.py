from django.urls import path

from toolhub.insights.metrics import MetricsView
from toolhub.insights.models import AGENT
from toolhub.insights.views.alerts import AlertDetail
from toolhub.insights.views.conversations import ConversationPage
from toolhub.insights.views.pages import ApprovalsDashboard, RankingDashboard, UsageDashboard
from toolhub.insights.views.policies import PoliciesDashboard
from toolhub.insights.views.redaction import RedactionDashboard

urlpatterns = [
    path("insights/tools/", RankingDashboard.as_view(), name="insights_tools"),
    path("insights/tools/<tool>/", UsageDashboard.as_view(), name="insights_tool"),
    path("insights/agents/", RankingDashboard.as_view(level=AGENT), name="insights_agents"),
    path("insights/agents/<agent>/", UsageDashboard.as_view(), name="insights_agent"),
    path("insights/approvals/", ApprovalsDashboard.as_view(), name="insights_approvals"),
    path("insights/policies/", PoliciesDashboard.as_view(), name="insights_policies"),
    path("insights/redaction/", RedactionDashboard.as_view(), name="insights_redaction"),
    path("insights/conversation/", ConversationPage.as_view(), name="conversation"),
    path("alerts/<int:pk>/", AlertDetail.as_view(), name="alert_detail"),
    path("metrics", MetricsView.as_view({"get": "retrieve"}), name="metrics"),
]
