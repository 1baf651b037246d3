"""Runs the authorization code and refresh token grants of django-oauth-toolkit, under a user's consent."""

import json
import re
import secrets
import time
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlencode, urlsplit

from django.conf import settings
from django.db import transaction
from django.http import QueryDict
from django.urls import reverse
from oauth2_provider.models import Application, RefreshToken
from oauth2_provider.oauth2_validators import OAuth2Validator
from oauthlib.common import add_params_to_uri
from oauthlib.oauth2.rfc6749 import errors
from oauthlib.oauth2.rfc6749.endpoints.pre_configured import WebApplicationServer

from toolhub.access.models import Agent, User
from toolhub.common.actors import SYSTEM, Actor
from toolhub.common.strict_json import is_storable
from toolhub.oauth import access_tokens
from toolhub.oauth.consents import revoke_consent, save_consent
from toolhub.oauth.models import Consent

GRANT_TYPES = ("authorization_code", "refresh_token")
# `scope` is ignored, because the agent's roles determine what a token allows.
_AUTHORIZATION_PARAMETERS = "client_id redirect_uri response_type state code_challenge code_challenge_method"
_TOKEN_PARAMETERS = "client_id redirect_uri grant_type code code_verifier refresh_token"


class AuthorizationRequest(NamedTuple):
    uri: str
    client: Application
    redirect_uri: str
    state: str | None

    @property
    def redirect_host(self) -> str:
        """The host that receives the code, or the scheme of the native application that does."""
        parts = urlsplit(self.redirect_uri)
        return str(parts.hostname) if parts.scheme in ("http", "https") else f"{parts.scheme}://"


def parse_authorization_request(query: QueryDict) -> AuthorizationRequest:
    """Raise OAuth2Error if `query` is invalid."""
    uri = f"{reverse('oauth_authorize')}?{_encode_parameters(query, _AUTHORIZATION_PARAMETERS)}"
    try:
        request = WebApplicationServer(OAuth2Validator()).validate_authorization_request(uri)[1]["request"]
    except ValueError:
        raise errors.InvalidRedirectURIError from None
    if request.code_challenge_method != "S256" or not re.fullmatch(r"[\w-]{43}", request.code_challenge, re.ASCII):
        raise errors.InvalidRequestError("code_challenge must be a SHA-256 digest, with code_challenge_method=S256.")
    return AuthorizationRequest(uri, request.client, request.redirect_uri, request.state)


@transaction.atomic
def approve_request(*, actor: Actor, user: User, agent: Agent, request: AuthorizationRequest) -> str:
    """Record the consent, and return the redirect URL with its authorization code."""
    credentials = {"user": user, "resource": [access_tokens.get_resource_url()]}
    server = WebApplicationServer(OAuth2Validator())
    location = server.create_authorization_response(request.uri, credentials=credentials)[0]["Location"]
    code_digest = _compute_digest(parse_qs(urlsplit(location).query)["code"][-1])
    consent = Consent(
        user=user, agent=agent, client=request.client, redirect_host=request.redirect_host, code_digest=code_digest
    )
    save_consent(actor=actor, consent=consent, action="client authorized")
    return _add_issuer(location)


def build_denial_url(request: AuthorizationRequest) -> str:
    return _add_issuer(errors.AccessDeniedError(state=request.state).in_uri(request.redirect_uri))


def issue_tokens(form: QueryDict) -> dict[str, Any]:
    """Return the token response for `form`, or raise OAuth2Error. Reuse of a code or token revokes its consent."""
    body = _encode_parameters(form, _TOKEN_PARAMETERS)
    if form.get("grant_type") not in GRANT_TYPES:
        raise errors.UnsupportedGrantTypeError(f"grant_type must be {' or '.join(GRANT_TYPES)}.")
    if not Application.objects.filter(client_id=form.get("client_id", "")).exists():
        raise errors.InvalidClientError("client_id is missing, unknown or expired.")
    is_refresh = form["grant_type"] == "refresh_token"
    grant = str(form.get("refresh_token" if is_refresh else "code", ""))
    with transaction.atomic():
        # The row lock serializes requests, so that only one of them redeems `grant`.
        consents = Consent.objects.select_for_update(of=["self"]).filter(client__client_id=form["client_id"])
        if is_refresh:
            consent = consents.filter(token_family__in=_select_refresh_token(grant).values("token_family")).first()
        else:
            consent = consents.filter(code_digest=_compute_digest(grant)).first()
        if consent is None or consent.is_revoked:
            raise errors.InvalidGrantError("The grant is unknown or was revoked.")
        is_reused = _select_refresh_token(grant).exclude(revoked=None).exists() if is_refresh else consent.token_family
        if not is_reused:
            return _create_token_response(consent, body)
    # Outside the transaction, because a revocation locks the generation before the consent.
    revoke_consent(actor=SYSTEM, consent=consent, action="client revoked after token reuse")
    raise errors.InvalidGrantError("The grant was already used, so all its tokens are revoked.")


def revoke_token(form: QueryDict) -> None:
    """Revoke the consent of an access or refresh token. RFC 7009 treats an unknown token as already revoked."""
    _encode_parameters(form, "client_id token")
    if not (form.get("token") and form.get("client_id")):
        raise errors.InvalidRequestError("token and client_id are required.")
    token, consents = str(form["token"]), Consent.objects.filter(client__client_id=form["client_id"])
    if claims := access_tokens.verify_access_token(token):
        consents = consents.filter(pk=claims.consent_id)
    else:
        consents = consents.filter(token_family__in=_select_refresh_token(token).values("token_family"))
    for consent in consents:
        revoke_consent(actor=SYSTEM, consent=consent)


def _create_token_response(consent: Consent, body: str) -> dict[str, Any]:
    user = consent.user
    if not consent.agent.spec.allows_sign_in(user.spec) or user.are_keys_suspended:
        raise errors.InvalidGrantError("The user must sign in again, or may no longer use this agent.")
    expires_at = int(time.time()) + access_tokens.ACCESS_TOKEN_LIFETIME_S
    claims = access_tokens.AccessClaims(str(consent.pk), user.pk, user.name, consent.agent_id, expires_at)
    server = WebApplicationServer(
        OAuth2Validator(),
        token_generator=lambda request: access_tokens.sign_access_token(claims),
        refresh_token_generator=lambda request: secrets.token_urlsafe(32),
        token_expires_in=access_tokens.ACCESS_TOKEN_LIFETIME_S,
    )
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    _headers, text, status = server.create_token_response(reverse("oauth_token"), "POST", body, headers)
    response: dict[str, Any] = json.loads(text)
    if status != 200:
        raise errors.CustomOAuth2Error(response["error"], response.get("error_description"), status_code=status)
    consent.token_family = _select_refresh_token(response["refresh_token"]).get().token_family
    consent.save()
    return response


def _encode_parameters(parameters: QueryDict, names: str) -> str:
    """Validate `resource` (RFC 8707), and return the query string of the parameters in `names`."""
    resource = access_tokens.get_resource_url()
    if any(value.removesuffix("/") != resource for value in parameters.getlist("resource")):
        raise errors.CustomOAuth2Error("invalid_target", f"resource must be {resource}.")
    selected = {name: parameters.getlist(name) for name in names.split()}
    for name, values in selected.items():
        if len(values) > 1 or not all(is_storable(value) and len(value) <= 4096 for value in values):
            raise errors.InvalidRequestError(f"Send {name} once, as at most 4096 characters with no NUL.")
    return urlencode(selected, doseq=True)


def _select_refresh_token(token: str) -> Any:
    return RefreshToken.objects.filter(token_checksum=_compute_digest(token))


def _compute_digest(token: str) -> str:
    return sha256(token.encode()).hexdigest()


def _add_issuer(url: str) -> str:
    """RFC 9207: `iss` lets a client detect a mix-up of authorization servers."""
    return str(add_params_to_uri(url, [("iss", settings.TOOLHUB_URL)]))
