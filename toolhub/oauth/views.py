"""The pages on which a user gives and revokes consent."""

from typing import Any, cast
from urllib.parse import urlsplit

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from oauthlib.oauth2.rfc6749.errors import InvalidClientIdError, OAuth2Error

from toolhub.access.models import User
from toolhub.common.console.pages import Page, get_object_or_raise
from toolhub.common.errors import Forbidden, ToolhubError
from toolhub.oauth import provider
from toolhub.oauth.clients import LOOPBACK_HOSTS
from toolhub.oauth.consents import list_usable_agents, revoke_consent


class ConsentPage(Page):
    """Errors are displayed and never redirected, because anyone can register a redirect URI (RFC 9700, 4.11.2)."""

    required_permission = "is_active"
    template_name = "oauth/consent.html"

    def load_objects(self, **kwargs: Any) -> None:
        self.user = cast(User, self.request.user)
        self.agents = {agent.name: agent for agent in list_usable_agents(self.user)}
        if not self.agents:
            raise Forbidden(_("None of your groups may use Toolhub from an MCP client. Ask an admin."))
        if self.user.are_keys_suspended:
            raise Forbidden(_("Sign out, and sign in with single sign-on again. Then retry in your client."))
        try:
            self.authorization = provider.parse_authorization_request(self.request.GET)
        except InvalidClientIdError:
            message = _(
                "The client's registration has expired, or its metadata document is unreachable or invalid. "
                "Remove Toolhub from the client, and add it again."
            )
            raise ToolhubError(message) from None
        except OAuth2Error as error:
            message = _("The client sent an invalid request ({code}). {description}")
            raise ToolhubError(message.format(code=error.error, description=error.description)) from None

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        client, host = self.authorization.client, self.authorization.redirect_host
        return super().get_context_data(**kwargs) | {
            "client_name": client.name or _("An unnamed client"),
            "publisher": urlsplit(client.client_id).hostname,
            "redirect_host": host,
            "is_local": host in LOOPBACK_HOSTS or host.endswith("://"),
            "agents": list(self.agents.values()),
        }

    def post(self, request: HttpRequest) -> HttpResponse:
        if request.POST.get("decision") != "allow":
            location = provider.build_denial_url(self.authorization)
        elif agent := self.agents.get(request.POST.get("agent", "")):
            location = provider.approve_request(
                actor=self.actor, user=self.user, agent=agent, request=self.authorization
            )
        else:
            raise Forbidden(_("Choose one of the listed agents."))
        # HttpResponseRedirect rejects the schemes of native applications.
        return HttpResponse(status=303, headers={"Location": location})

    @classmethod
    def is_repeatable(cls, request: HttpRequest) -> bool:
        """A double click needs a new code, because the browser discards the first response."""
        return True


class RevokeConsentPage(Page):
    required_permission = "is_active"
    http_method_names = ["post"]

    def post(self, request: HttpRequest, pk: str) -> HttpResponse:
        consent = get_object_or_raise(cast(User, request.user).consents.all(), pk=pk)
        revoke_consent(actor=self.actor, consent=consent)
        return self.redirect_to_referrer(_("The client's access is revoked."))
