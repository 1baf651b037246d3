from django.urls import path

from toolhub.simulation.views.explanations import ExplainPage
from toolhub.simulation.views.panels import PolicyTestPanel, RoleSuggestionPanel
from toolhub.simulation.views.playground import Playground

urlpatterns = [
    path("search/playground/", Playground.as_view(), name="search_playground"),
    path("explain/", ExplainPage.as_view(), name="explain"),
    path("explain/<uuid:pk>/", ExplainPage.as_view(), name="explain_call"),
    path("role-suggestions/<name>/", RoleSuggestionPanel.as_view(), name="role_suggestion"),
    path("calls/<uuid:pk>/policy-tests/", PolicyTestPanel.as_view(), name="call_policy_tests"),
]
