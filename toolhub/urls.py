from allauth.account.views import logout
from django.urls import include, path, re_path
from drf_spectacular.views import SpectacularJSONAPIView

from toolhub.common.api.errors import handle_unknown_route
from toolhub.console.account import PersonalPage
from toolhub.console.home import Home

management_api = [
    path("", include("registry.api.urls")),
    path("", include("toolhub.access.api.urls")),
    path("", include("toolhub.insights.api.urls")),
    path("", include("toolhub.calls.api.urls")),
    path("", include("toolhub.discovery.api.urls")),
    path("", include("toolhub.quality.api.urls")),
    path("", include("toolhub.notifications.api.urls")),
    path("", include("toolhub.simulation.api.urls")),
    path("", include("approvals.api.urls")),
    path("", include("toolhub.policy.api.urls")),
    path("", include("toolhub.redaction.api.urls")),
    path("", include("toolhub.execution.api.urls")),
    path("", include("audit.api.urls")),
]

urlpatterns = [
    path("", Home.as_view(), name="home"),
    # allauth redirects to this page under its own URL names.
    *(path("account/", PersonalPage.as_view(), name=name) for name in ("account", "mfa_index", "account_set_password")),
    path("", include("registry.urls")),
    path("", include("toolhub.access.urls")),
    path("", include("toolhub.credentials.urls")),
    path("", include("toolhub.oauth.urls")),
    path("", include("approvals.urls")),
    path("", include("toolhub.policy.urls")),
    path("", include("toolhub.discovery.urls")),
    path("", include("toolhub.simulation.urls")),
    path("", include("audit.urls")),
    path("", include("toolhub.workflows.urls")),
    path("", include("toolhub.quality.urls")),
    path("", include("toolhub.insights.urls")),
    path("", include("toolhub.calls.urls")),
    path("", include("toolhub.notifications.urls")),
    path("", include("toolhub.execution.urls")),
    path("api/v1/manage/", include(management_api)),
    path("api/schema", SpectacularJSONAPIView.as_view(authentication_classes=[]), name="schema"),
    re_path(r"^api/", handle_unknown_route, name="no_such_route"),
    # The theme reverses these URL names. None of the admin site's own views is served.
    path("", include(([path("", Home.as_view(), name="index"), path("logout/", logout, name="logout")], "admin"))),
]
