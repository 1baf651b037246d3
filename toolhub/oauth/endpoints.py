"""The JSON endpoints of the authorization server. They use no cookies, so any origin may call them."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import msgspec
from allauth.core import ratelimit
from django.conf import settings
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import reverse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods
from oauthlib.oauth2.rfc6749.errors import CustomOAuth2Error, OAuth2Error

from toolhub.access.models import Agent
from toolhub.oauth import clients, provider
from toolhub.oauth.access_tokens import SCOPE, get_resource_url

_HEADERS = {"Access-Control-Allow-Origin": "*", "Access-Control-Allow-Headers": "*", "Cache-Control": "no-store"}

_Handler = Callable[[HttpRequest], dict[str, Any]]


def _serve_json(method: str, status: int = 200) -> Callable[[_Handler], Callable[[HttpRequest], HttpResponse]]:
    def decorate_handler(handler: _Handler) -> Callable[[HttpRequest], HttpResponse]:
        @csrf_exempt
        @require_http_methods([method, "OPTIONS"])
        @wraps(handler)
        def handle_request(request: HttpRequest) -> HttpResponse:
            if request.method == "OPTIONS":
                return HttpResponse(status=204, headers=_HEADERS)
            try:
                return JsonResponse(handler(request), status=status, headers=_HEADERS)
            except OAuth2Error as error:
                retry_headers = {"Retry-After": "60"} if error.status_code == 429 else {}
                return JsonResponse(dict(error.twotuples), status=error.status_code, headers=_HEADERS | retry_headers)

        return handle_request

    return decorate_handler


@_serve_json("GET")
def get_resource_metadata(request: HttpRequest) -> dict[str, Any]:
    return {
        "resource": get_resource_url(),
        "resource_name": "Toolhub",
        "authorization_servers": [settings.TOOLHUB_URL],
        "scopes_supported": [SCOPE],
        "bearer_methods_supported": ["header"],
    }


@_serve_json("GET")
def get_server_metadata(request: HttpRequest) -> dict[str, Any]:
    routes = {"authorization": "authorize", "token": "token", "registration": "register", "revocation": "revoke"}
    return {
        "issuer": settings.TOOLHUB_URL,
        **{f"{name}_endpoint": settings.TOOLHUB_URL + reverse(f"oauth_{route}") for name, route in routes.items()},
        "scopes_supported": [SCOPE],
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": provider.GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
        "revocation_endpoint_auth_methods_supported": ["none"],
        "client_id_metadata_document_supported": True,
        "authorization_response_iss_parameter_supported": True,
    }


@_serve_json("POST", 201)
def register_client(request: HttpRequest) -> dict[str, Any]:
    if not ratelimit.consume(request, action="register_client", key="all"):
        raise CustomOAuth2Error("too_many_requests", "Too many clients were registered. Retry later.", status_code=429)
    if not any(agent.spec.oauth for agent in Agent.objects.all()):
        raise CustomOAuth2Error("access_denied", "No agent has the setting oauth. Use an agent's key.", status_code=403)
    if len(request.body) > clients.MAX_METADATA_BYTES:
        raise CustomOAuth2Error("invalid_client_metadata", f"The body exceeds {clients.MAX_METADATA_BYTES} bytes.")
    try:
        metadata = msgspec.json.decode(request.body, type=clients.ClientMetadata)
        client = clients.register_client(metadata)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise CustomOAuth2Error("invalid_client_metadata", str(error)) from None
    except ValidationError as error:
        raise CustomOAuth2Error("invalid_redirect_uri", " ".join(error.messages)) from None
    return {
        "client_id": client.client_id,
        "client_id_issued_at": int(client.created.timestamp()),
        "client_name": client.name,
        "redirect_uris": metadata.redirect_uris,
        "grant_types": provider.GRANT_TYPES,
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }


@_serve_json("POST")
def issue_tokens(request: HttpRequest) -> dict[str, Any]:
    return provider.issue_tokens(request.POST)


@_serve_json("POST")
def revoke_token(request: HttpRequest) -> dict[str, Any]:
    provider.revoke_token(request.POST)
    return {}
