from audit.api.views import AlertViewSet, ChangeViewSet
from toolhub.common.api.routing import build_api_urls

urlpatterns = build_api_urls({"changes": ChangeViewSet, "alerts": AlertViewSet})
