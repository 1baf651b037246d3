from toolhub.common.api.routing import build_api_urls
from toolhub.discovery.api.views import DiscoveryViewSet, RankingViewSet

urlpatterns = build_api_urls({"rankings": RankingViewSet, "search": DiscoveryViewSet})
