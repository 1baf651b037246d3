from registry.api.views import ImportViewSet, SourceViewSet, ToolViewSet
from toolhub.common.api.routing import build_api_urls

urlpatterns = build_api_urls({"sources": SourceViewSet, "tools": ToolViewSet, "imports": ImportViewSet})
