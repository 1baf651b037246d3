from allauth.account import views as account
from allauth.mfa.base import views as second_factor
from allauth.socialaccount.providers.openid_connect import views as oidc
from django.urls import include, path

from toolhub.access.forms import AgentForm, IdentityProviderForm, RoleForm, TeamForm, UserForm
from toolhub.access.kinds import AGENTS, IDENTITY_PROVIDERS, ROLES, TEAMS, USERS
from toolhub.access.sign_in.pages import WelcomePage, redirect_to_provider
from toolhub.access.views.bulk import BulkGrantPage
from toolhub.access.views.matrix import AccessMatrixPage
from toolhub.access.views.pages import (
    AgentDetail,
    AgentEdit,
    RoleDetail,
    RoleEdit,
    TeamDetail,
    TeamEdit,
    ToolAccessPanel,
    UserDetail,
    UserEdit,
)
from toolhub.common.console.configuration import build_kind_urls

urlpatterns = [
    path("tools/-/grant/", BulkGrantPage.as_view(), name="tool_bulk_grant"),
    *build_kind_urls(ROLES, form=RoleForm, detail=RoleDetail, edit=RoleEdit),
    *build_kind_urls(AGENTS, form=AgentForm, detail=AgentDetail, edit=AgentEdit),
    *build_kind_urls(IDENTITY_PROVIDERS, form=IdentityProviderForm),
    *build_kind_urls(USERS, form=UserForm, detail=UserDetail, edit=UserEdit),
    path("tools/<name>/access/", ToolAccessPanel.as_view(), name="tool_access"),
    *build_kind_urls(TEAMS, form=TeamForm, detail=TeamDetail, edit=TeamEdit),
    path("matrix/", AccessMatrixPage.as_view(), name="access_matrix"),
    path("login/", account.login, name="account_login"),
    path("login/code/", second_factor.authenticate, name="mfa_authenticate"),
    path("logout/", account.logout, name="account_logout"),
    path("welcome/<uidb64>/<token>/", WelcomePage.as_view(), name="welcome"),
    path("oidc/<provider_id>/login/", redirect_to_provider, name="openid_connect_login"),
    path("oidc/<provider_id>/login/callback/", oidc.callback, name="openid_connect_callback"),
    path("account/password/", account.password_change, name="account_change_password"),
    path("account/confirm/", account.reauthenticate, name="account_reauthenticate"),
    path("account/confirm/code/", second_factor.reauthenticate, name="mfa_reauthenticate"),
    path("account/totp/", include("allauth.mfa.totp.urls")),
    path("account/recovery-codes/", include("allauth.mfa.recovery_codes.urls")),
]
