"""Pages for sign-in, sign-out and the user's account. Only the allauth routes listed here are mounted."""

from typing import Any

from allauth.account.utils import perform_login
from allauth.mfa.utils import is_mfa_enabled
from allauth.socialaccount.providers.openid_connect import views as oidc
from django.conf import settings
from django.contrib import admin, messages
from django.contrib.auth.views import PasswordResetConfirmView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from requests import RequestException

from toolhub.access.users import set_password
from toolhub.access.views.keys import KeysPage
from toolhub.common.actors import Actor
from toolhub.common.permissions import NO_PERMISSIONS


class AccountPage(KeysPage):
    required_permission = "is_active"
    title = gettext_lazy("Your account")
    template_name = "users/account.html"

    def load_objects(self, **kwargs: Any) -> None:
        self.target = self.request.user

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs) | {
            "target": self.target,
            "has_second_factor": is_mfa_enabled(self.target),
        }


class WelcomePage(PasswordResetConfirmView):
    """The target of a one-time link. Setting a password invalidates the link and starts a normal sign-in."""

    template_name = "users/welcome.html"

    def get_user(self, uidb64: str) -> Any:
        user = super().get_user(uidb64)
        return user if user and user.is_active else None

    def form_valid(self, form: Any) -> HttpResponse:
        user = form.user
        set_password(
            actor=Actor(user.name, "console", NO_PERMISSIONS), user=user, password=form.cleaned_data["new_password1"]
        )
        response: HttpResponse = perform_login(self.request, user, email_verification="none")
        return response


def redirect_to_provider(request: HttpRequest, provider_id: str) -> HttpResponse:
    try:
        response: HttpResponse = oidc.login(request, provider_id)
    except RequestException:
        messages.error(request, _("The identity provider cannot be reached."))
        return redirect("account_login")
    return response


def get_site_context(request: HttpRequest) -> dict[str, Any]:
    """Context processor for the pages that allauth renders."""
    if not request.path.startswith(("/login/", "/account/", "/welcome/", "/oidc/", "/logout/")):
        return {}
    return {**admin.site.each_context(request), "provider_name": settings.TOOLHUB_OIDC_NAME}
