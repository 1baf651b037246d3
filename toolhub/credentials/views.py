"""The browser flow that connects an account. Whoever finishes it must prove to be the link's subject."""

import secrets
from typing import Any, NamedTuple

import msgspec
from cryptography.exceptions import InvalidTag
from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.cache import add_never_cache_headers
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views import View
from yarl import URL

from audit.subjects import USER_ORIGIN
from registry.models import Source
from toolhub.common.actors import Actor
from toolhub.common.console.pages import Page
from toolhub.common.encryption import decrypt_value, encrypt_value
from toolhub.common.errors import Conflict, Forbidden, NotFound, ToolhubError
from toolhub.common.view_permissions import build_actor
from toolhub.credentials import connections, flows
from toolhub.credentials.connections import Owner
from toolhub.credentials.models import PendingConnection
from toolhub.credentials.oauth_client import build_authorization_url
from toolhub.credentials.store import IMPORT_ORIGIN, Tokens, compute_destination
from toolhub.upstreams.endpoint import Auth

_COOKIE = "toolhub_connect"


class SignInRequired(Exception):
    pass


class TokenForm(forms.Form):
    token = forms.RegexField(
        connections.TOKEN_PATTERN,
        label=gettext_lazy("Personal access token"),
        max_length=connections.MAX_TOKEN_LENGTH,
        strip=True,
        widget=forms.PasswordInput({"autocomplete": "off"}),
        error_messages={"invalid": gettext_lazy("Paste only the token, without spaces.")},
    )


class _Authorization(msgspec.Struct):
    """An authorization request in progress. It is kept in an encrypted cookie, which binds it to one browser."""

    state: str
    verifier: str
    source: str
    destination: str
    # Empty for the import credential.
    link_id: str
    client: Auth | None


class _Target(NamedTuple):
    source: Source
    # None for the import credential.
    link: PendingConnection | None


class FlowView(View):
    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        try:
            response = super().dispatch(request, *args, **kwargs)
        except SignInRequired:
            response = redirect_to_login(request.get_full_path())
        except ToolhubError as error:
            response = self.render_page(_("The account was not connected"), str(error), status=error.http_status)
        add_never_cache_headers(response)
        return response

    @property
    def actor(self) -> Actor:
        if not self.request.user.is_authenticated:
            raise SignInRequired
        return build_actor(self.request.user, "console")

    def load_target(self, link_id: str, source_name: str) -> _Target:
        if not link_id:
            permissions = self.actor.permissions
            if not permissions.has_permission("edit", source=source_name):
                raise Forbidden(_("Your groups do not allow this. Ask an admin if you need it."))
            source = Source.get_by_name(source_name, permissions)
            if not (source.spec.source_kind.lists_tools and flows.compile_source(source).needs_connection):
                raise NotFound(_("This source needs no connection to list its tools."))
            return _Target(source, None)
        link = connections.get_link(link_id)
        if link.subject_origin == USER_ORIGIN:
            if self.actor.name != link.subject:
                raise Forbidden(_("This link is for another user. Do not use a connect link that someone sent you."))
        elif not link.requesting_agent.spec.connect_return_url:
            message = _("The agent {agent} has no connect_return_url, so nobody can confirm who you are. Ask an admin.")
            raise Conflict(message.format(agent=link.requesting_agent.name))
        return _Target(link.source, link)

    def finish_flow(self, target: _Target, tokens: Tokens) -> HttpResponse:
        source, link = target
        if link and link.subject_origin != USER_ORIGIN:
            code = connections.issue_completion_code(link, tokens)
            return redirect(str(URL(link.requesting_agent.spec.connect_return_url or "").update_query(code=code)))
        owner = Owner.from_row(link) if link else Owner(IMPORT_ORIGIN)
        connections.save_connection(actor=self.actor, source=source, owner=owner, tokens=tokens)
        if link is None:
            messages.success(self.request, _("Connected. You can now import this server's tools."))
            return redirect("source_detail", source.name)
        title = _("Connected to {source}").format(source=source.name)
        return self.render_page(title, _("You can close this page, and ask the agent to try again."))

    def render_page(self, title: str, text: str, *, status: int = 200, form: TokenForm | None = None) -> HttpResponse:
        context = admin.site.each_context(self.request) | {"heading": title, "text": text, "form": form}
        return render(self.request, "credentials/connect.html", context, status=status)


class ConnectView(FlowView):
    def get(self, request: HttpRequest, link_id: str = "", name: str = "") -> HttpResponse:
        target = self.load_target(link_id, name)
        source, auth = target.source, flows.compile_source(target.source).endpoint.auth
        assert auth is not None
        if auth.type != "user_oauth2":
            return self._render_form(source, TokenForm())
        client, state, verifier = flows.discover_client(source), secrets.token_urlsafe(), secrets.token_urlsafe(48)
        redirect_uri = flows.build_redirect_uri(source)
        response = redirect(
            build_authorization_url(client or auth, redirect_uri=redirect_uri, state=state, verifier=verifier)
        )
        response.set_cookie(
            _COOKIE,
            encrypt_value(
                _Authorization(state, verifier, source.name, compute_destination(source.spec), link_id, client)
            ),
            max_age=connections.FLOW_LIFETIME,
            path=reverse("connect_callback", args=[source.name]),
            secure=settings.SESSION_COOKIE_SECURE,
            httponly=True,
            samesite="Lax",
        )
        return response

    def post(self, request: HttpRequest, link_id: str = "", name: str = "") -> HttpResponse:
        target, form = self.load_target(link_id, name), TokenForm(request.POST)
        if not form.is_valid():
            return self._render_form(target.source, form)
        return self.finish_flow(target, Tokens(form.cleaned_data["token"]))

    def _render_form(self, source: Source, form: TokenForm) -> HttpResponse:
        text = _("Toolhub stores the token encrypted, and sends it only to {host}.")
        title = _("Connect to {source}").format(source=source.name)
        return self.render_page(title, text.format(host=URL(source.spec.address).host), form=form)


class CallbackView(FlowView):
    def get(self, request: HttpRequest, name: str) -> HttpResponse:
        authorization = _read_cookie(request)
        if not authorization or (authorization.state, authorization.source) != (request.GET.get("state"), name):
            raise ToolhubError(_("This sign-in was started in another browser, or has expired. Open the link again."))
        target = self.load_target(authorization.link_id, name)
        if authorization.destination != compute_destination(target.source.spec):
            raise Conflict(_("The source was changed during the sign-in. Open the link again."))
        if not (code := request.GET.get("code")):
            raise ToolhubError(_("The service did not grant access. Open the link again to retry."))
        tokens = flows.redeem_code(target.source, authorization.client, code=code, verifier=authorization.verifier)
        response = self.finish_flow(target, tokens)
        response.delete_cookie(_COOKIE, path=request.path)
        return response


class DisconnectPage(Page):
    required_permission = "is_active"
    http_method_names = ["post"]

    def post(self, request: HttpRequest, name: str) -> HttpResponse:
        connections.remove_connection(actor=self.actor, source_name=name, owner=Owner(USER_ORIGIN, self.actor.name))
        messages.success(request, _("Disconnected from {source}.").format(source=name))
        return redirect("account")


def _read_cookie(request: HttpRequest) -> _Authorization | None:
    try:
        return msgspec.convert(decrypt_value(request.COOKIES[_COOKIE]), _Authorization)
    except KeyError, ValueError, InvalidTag, msgspec.ValidationError:
        return None
