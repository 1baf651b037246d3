from django.urls import path

from toolhub.oauth import endpoints
from toolhub.oauth.views import ConsentPage, RevokeConsentPage

urlpatterns = [
    path(".well-known/oauth-protected-resource", endpoints.get_resource_metadata, name="oauth_root_resource"),
    path(".well-known/oauth-protected-resource/mcp", endpoints.get_resource_metadata, name="oauth_resource"),
    path(".well-known/oauth-authorization-server", endpoints.get_server_metadata, name="oauth_server"),
    path("oauth/authorize", ConsentPage.as_view(), name="oauth_authorize"),
    path("oauth/token", endpoints.issue_tokens, name="oauth_token"),
    path("oauth/register", endpoints.register_client, name="oauth_register"),
    path("oauth/revoke", endpoints.revoke_token, name="oauth_revoke"),
    path("account/clients/<uuid:pk>/revoke/", RevokeConsentPage.as_view(), name="consent_revoke"),
]
