"""A client for OAuth 2 token endpoints (RFC 6749), for any grant type."""

import base64
import math
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote_plus, urlencode

from django.utils.translation import gettext as _
from yarl import URL

from toolhub.upstreams.endpoint import Auth
from toolhub.upstreams.http.requests import CONTROL_CHARACTER, UpstreamRequest
from toolhub.upstreams.http.transport import Transport
from toolhub.upstreams.outcomes import CredentialsRejected, NoResponseError, UpstreamResponse

# GitHub has its own codes, which it sends with status 200.
_INVALID_GRANT_CODES = ("invalid_grant", "bad_refresh_token", "bad_verification_code")
# Only these codes are quoted in an error message, because any other text could contain a credential.
_CLIENT_ERROR_CODES = (
    "invalid_request",
    "invalid_client",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
    "invalid_target",
)


class TokenResponse(NamedTuple):
    access_token: str
    # Empty if the server did not issue one. After a refresh, the previous refresh token then remains valid.
    refresh_token: str = ""
    # None if the server did not state a lifetime.
    expires_in_s: float | None = None
    scope: str = ""


class InvalidGrant(CredentialsRejected):
    """The refresh token, authorization code or subject token is expired or revoked."""


async def request_token(
    transport: Transport, auth: Auth, grant: Mapping[str, str | None], *, allow_private: bool, timeout_s: float
) -> TokenResponse:
    """Post `grant` and `auth.resource` to `auth.token_url`, as the client in `auth`. Empty parameters are omitted.

    Raise InvalidGrant for `invalid_grant`, CredentialsRejected for any other refusal, and a plain NoResponseError for
    a 5xx, a 429 or a timeout. `sent` is always false, because it refers to the call that needed the token.
    """
    request = build_client_request(auth, auth.token_url or "", {"resource": auth.resource, **grant})
    # A code or a refresh token may be single-use, so it must not be sent on a connection that the server is closing.
    is_single_use = grant.get("grant_type") != "client_credentials"
    try:
        response = await transport.send_request(
            request, allow_private=allow_private, write=is_single_use, timeout_s=timeout_s
        )
    except NoResponseError as error:
        if error.timed_out:
            raise build_token_timeout_error() from None
        message = _("No access token could be had. {why}").format(why=error)
        raise NoResponseError(message, sent=False, transient=error.transient) from None
    return parse_token_response(response)


def build_client_request(auth: Auth, url: str, form: Mapping[str, str | None]) -> UpstreamRequest:
    """Return a POST of `form` with client authentication. A public client sends only its `client_id`."""
    client_id, client_secret = auth.client_id or "", auth.client_secret or ""
    headers = {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}
    if auth.client_authentication == "body" or not client_secret:
        form = {**form, "client_id": client_id, "client_secret": client_secret}
    else:
        # RFC 6749, section 2.3.1: both parts are form-encoded first.
        headers["authorization"] = "Basic " + encode_basic_credentials(quote_plus(client_id), quote_plus(client_secret))
    body = urlencode({name: value for name, value in form.items() if value}).encode()
    return UpstreamRequest("POST", str(URL(url)), headers, body)


def parse_token_response(response: UpstreamResponse) -> TokenResponse:
    fields = response.data if isinstance(response.data, dict) else {}
    if response.verdict == "ok" and (access_token := _get_text(fields, "access_token")):
        return TokenResponse(
            access_token, _get_text(fields, "refresh_token"), _get_lifetime_s(fields), _get_text(fields, "scope")
        )
    message = _("The token service answered {status} and gave no access token.").format(status=response.status)
    if response.verdict in ("busy", "failed"):
        raise NoResponseError(message, sent=False)
    if (code := fields.get("error")) in (*_INVALID_GRANT_CODES, *_CLIENT_ERROR_CODES):
        message += " " + _("Its error code is {code}.").format(code=code)
    raise InvalidGrant(message) if code in _INVALID_GRANT_CODES else CredentialsRejected(message)


def compute_renewal_delay_s(lifetime_s: float) -> float:
    """Return the age at which a token is renewed, which leaves a margin for clock skew and requests in flight."""
    return lifetime_s - min(60.0, lifetime_s / 4)


def build_token_timeout_error() -> NoResponseError:
    return NoResponseError(_("No access token could be had in time."), sent=False, timed_out=True)


def encode_basic_credentials(username: str, password: str) -> str:
    return base64.b64encode(f"{username}:{password}".encode()).decode()


def _get_text(fields: Mapping[str, Any], name: str) -> str:
    value = fields.get(name)
    return value if isinstance(value, str) and not CONTROL_CHARACTER.search(value) else ""


def _get_lifetime_s(fields: Mapping[str, Any]) -> float | None:
    try:
        lifetime_s = float(fields["expires_in"])
    except KeyError, TypeError, ValueError, OverflowError:
        return None
    # The upper bound keeps an expiry time within the range of `datetime`.
    return min(max(lifetime_s, 0.0), 1e9) if math.isfinite(lifetime_s) else None
