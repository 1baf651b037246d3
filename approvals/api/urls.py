from approvals.api.views import ApprovalViewSet, PolicyViewSet
from toolhub.common.api.routing import build_api_urls

urlpatterns = build_api_urls({"approval-policies": PolicyViewSet, "approvals": ApprovalViewSet})
