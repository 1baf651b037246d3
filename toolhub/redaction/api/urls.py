from toolhub.common.api.routing import build_api_urls
from toolhub.redaction.api.views import RedactionPolicyViewSet

urlpatterns = build_api_urls({"redaction-policies": RedactionPolicyViewSet})
