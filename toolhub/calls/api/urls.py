from toolhub.calls.api.audit_log import AuditLogViewSet
from toolhub.calls.api.views import CallViewSet, UnknownOutcomeViewSet
from toolhub.common.api.routing import build_api_urls

urlpatterns = build_api_urls(
    {"trail": AuditLogViewSet, "calls": CallViewSet, "unknown-outcomes": UnknownOutcomeViewSet}
)
