from toolhub.access.api.views import (
    AgentViewSet,
    IdentityProviderViewSet,
    KeyViewSet,
    RoleViewSet,
    TeamViewSet,
    UserViewSet,
)
from toolhub.common.api.routing import build_api_urls

urlpatterns = build_api_urls(
    {
        "roles": RoleViewSet,
        "agents": AgentViewSet,
        "users": UserViewSet,
        "teams": TeamViewSet,
        "keys": KeyViewSet,
        "identity-providers": IdentityProviderViewSet,
    }
)
