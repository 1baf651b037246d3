from toolhub.common.api.routing import build_api_urls
from toolhub.insights.api.views import DetectionViewSet, StatisticsViewSet, ViolationViewSet

urlpatterns = build_api_urls(
    {"statistics": StatisticsViewSet, "violations": ViolationViewSet, "detections": DetectionViewSet}
)
