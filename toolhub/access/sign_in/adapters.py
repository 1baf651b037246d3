"""django-allauth adapters that disable sign-up, encrypt TOTP secrets and audit account changes."""

from typing import Any, cast

from allauth.account.adapter import DefaultAccountAdapter
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.mfa.adapter import DefaultMFAAdapter
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialLogin
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from audit.changes import begin_configuration_change, record_change
from toolhub.access.models import User
from toolhub.access.sign_in import entra
from toolhub.access.sign_in.provisioning import provision_user
from toolhub.common.actors import Actor
from toolhub.common.encryption import decrypt_value, encrypt_value
from toolhub.common.errors import ToolhubError
from toolhub.common.permissions import NO_PERMISSIONS

_ACTIONS = {
    "password_changed": "password set",
    "totp_activated": "second factor added",
    "totp_deactivated": "second factor removed",
    "recovery_codes_generated": "recovery codes made",
}


class AccountAdapter(DefaultAccountAdapter):
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def add_message(
        self, request: HttpRequest, level: int, message_template: str | None = None, *args: Any, **kwargs: Any
    ) -> None:
        if not (message_template or "").endswith(("logged_in.txt", "logged_out.txt")):
            super().add_message(request, level, message_template, *args, **kwargs)

    def send_notification_mail(self, template_prefix: str, user: Any, *args: Any, **kwargs: Any) -> None:
        """allauth calls this for each change to an account."""
        if action := _ACTIONS.get(template_prefix.rpartition("/")[2]):
            record_change(actor=Actor(user.name, "console", NO_PERMISSIONS), action=action, kind="user", name=user.name)

    def respond_user_inactive(self, request: HttpRequest, user: Any) -> HttpResponse:
        return _reject_login(request, _("This account is switched off. Ask an admin."))


class SecondFactorAdapter(DefaultMFAAdapter):
    def encrypt(self, text: str) -> str:
        return encrypt_value(text)

    def decrypt(self, encrypted_text: str) -> str:
        return str(decrypt_value(encrypted_text))

    def _get_user_identifier(self, user: Any) -> str:
        return str(user.name)


class ProviderAdapter(DefaultSocialAccountAdapter):
    def populate_user(self, request: HttpRequest, sociallogin: SocialLogin, data: Any) -> Any:
        return sociallogin.user

    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> None:
        account = sociallogin.account
        try:
            claims = _load_claims(request, sociallogin)
            with begin_configuration_change():
                sociallogin.user = account.user = provision_user(
                    claims, cast(User, sociallogin.user) if sociallogin.is_existing else None
                )
                account.save()
        except ToolhubError as error:
            raise ImmediateHttpResponse(_reject_login(request, str(error))) from None
        sociallogin.state["process"] = "login"

    def on_authentication_error(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        raise ImmediateHttpResponse(_reject_login(request, _("Single sign-on did not go through. Try again.")))


def _load_claims(request: HttpRequest, login: Any) -> dict[str, Any]:
    token_claims = login.account.extra_data.get("id_token", {})
    claims: dict[str, Any] = token_claims | login.account.extra_data.get("userinfo", {})
    if entra.is_entra_token(claims) and "xms_edov" in claims:
        # `xms_edov` applies only to the address in the ID token.
        claims["email"] = token_claims.get("email")
    groups_claim = settings.TOOLHUB_OIDC_GROUPS_CLAIM
    if settings.TOOLHUB_OIDC_GROUPS and entra.has_group_overage(claims, groups_claim):
        userinfo_url = login.account.get_provider(request).get_oauth2_adapter(request).profile_url
        claims[groups_claim] = entra.fetch_group_ids(userinfo_url, login.token.token)
    return claims


def _reject_login(request: HttpRequest, reason: str) -> HttpResponse:
    messages.error(request, reason)
    return redirect("account_login")
