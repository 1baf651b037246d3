from toolhub.common.api.routing import build_api_urls
from toolhub.execution.api.views import BreakerViewSet, KillSwitchViewSet

urlpatterns = build_api_urls({"kill-switches": KillSwitchViewSet, "breakers": BreakerViewSet})
