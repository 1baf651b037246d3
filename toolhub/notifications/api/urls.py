from toolhub.common.api.routing import build_api_urls
from toolhub.notifications.api.views import ChannelViewSet

urlpatterns = build_api_urls({"channels": ChannelViewSet})
