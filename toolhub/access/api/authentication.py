from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from toolhub.access.keys import find_user_by_token
from toolhub.access.models import User


class UserKeyAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, None] | None:
        scheme, _space, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        user = find_user_by_token(token.strip())
        if user is None:
            raise AuthenticationFailed(_("This is not a user's key, or it has expired or was revoked."))
        if user.are_keys_suspended:
            raise AuthenticationFailed(_("This key is suspended until its user signs in with single sign-on again."))
        return user, None

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class UserKeyScheme(OpenApiAuthenticationExtension):
    target_class = UserKeyAuthentication
    name = "userKey"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
