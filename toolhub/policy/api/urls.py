from toolhub.common.api.routing import build_api_urls
from toolhub.policy.api.views import BusinessPolicyViewSet

urlpatterns = build_api_urls({"policies": BusinessPolicyViewSet})
