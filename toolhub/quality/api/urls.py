from toolhub.common.api.routing import build_api_urls
from toolhub.quality.api.views import CaseViewSet, ModelViewSet, OverrideViewSet, RolloutViewSet, RunViewSet, SetViewSet

urlpatterns = build_api_urls(
    {
        "bad-cases": CaseViewSet,
        "regression-sets": SetViewSet,
        "evaluations": RunViewSet,
        "rollouts": RolloutViewSet,
        "overrides": OverrideViewSet,
        "models": ModelViewSet,
    }
)
