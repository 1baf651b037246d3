from toolhub.common.api.routing import build_api_urls
from toolhub.simulation.api.views import ExplanationViewSet, ReplayViewSet, RoleSuggestionViewSet

urlpatterns = build_api_urls(
    {"replays": ReplayViewSet, "explanations": ExplanationViewSet, "role-suggestions": RoleSuggestionViewSet}
)
