"""The form of a source."""

from typing import Any

from django.utils.translation import gettext_lazy as _

from registry.sources import AUTH_FIELDS
from toolhub.common.console.fields import (
    CheckboxField,
    JsonField,
    KeyValueField,
    NumberField,
    SelectField,
    TextField,
    build_name_field,
)
from toolhub.common.console.forms import DocumentForm
from toolhub.upstreams.kinds import SOURCE_KINDS


class SourceForm(DocumentForm):
    name = build_name_field("payments")
    description = TextField(_("Description"))
    kind = SelectField(_("Kind"), [("http", _("HTTP API")), ("mcp", _("MCP server"))])
    url = TextField(
        _("URL"),
        _("Streamable HTTP. A server that runs as a command is added with toolhub apply."),
        example="https://example.com/mcp",
        code=True,
    )
    # Read-only, but submitted with the form so that the other fields of a command source can be edited.
    command = JsonField("")
    env = JsonField("")
    cwd = TextField("")
    sync_every_s = NumberField(
        _("Read its tools again every (s)"), _("For an MCP server or an imported address. 0 is never."), example="3600"
    )
    base_url = TextField(
        _("Base URL"), _("Each tool's path is added to it."), example="https://api.example.com/v1", code=True
    )
    allow_private_network = CheckboxField(
        _("Allow private addresses"), _("Needed for a service on this machine or inside your network.")
    )
    headers = KeyValueField(
        _("Headers"),
        _("One on each line. {subject.id} stands for the end user."),
        example="Authorization: Bearer YOUR-TOKEN\nX-Customer: {subject.id}",
        lines=3,
        code=True,
    )
    query = KeyValueField(
        _("Query values"),
        _("One on each line, added to every request."),
        example="api_key: YOUR-KEY",
        lines=3,
        code=True,
    )
    auth__type = SelectField(
        _("Sign-in"),
        [
            ("", _("None, or by a header or query value")),
            ("basic", _("Basic")),
            ("oauth2", _("OAuth 2 client credentials")),
            ("user_oauth2", _("Each person signs in with OAuth 2")),
            ("user_token", _("Each person enters a token")),
            ("token_exchange", _("Exchange of each person's identity token")),
        ],
    )
    auth__username = TextField(_("User name"))
    auth__password = TextField(_("Password"), code=True)
    auth__authorization_url = TextField(
        _("Authorization URL"),
        _("For an MCP server, leave both URLs empty to discover them."),
        example="https://login.example.com/oauth/authorize",
        code=True,
    )
    auth__token_url = TextField(_("Token URL"), example="https://login.example.com/oauth/token", code=True)
    auth__client_id = TextField(_("Client id"), code=True)
    auth__client_secret = TextField(_("Client secret"), code=True)
    auth__client_authentication = SelectField(
        _("Send the secret"), [("", _("In a Basic header")), ("body", _("In the body"))]
    )
    auth__scope = TextField(_("Scope"), code=True)
    auth__audience = TextField(_("Audience"), code=True)
    auth__resource = TextField(_("Resource"), _("For an MCP server, the default is its URL."), code=True)
    omit_resource = CheckboxField(_("Send no resource"), _("For an authorization server that rejects the parameter."))
    auth__refresh_token = TextField(
        _("Refresh token"), _("If set, it replaces the client credentials grant."), code=True
    )
    session = SelectField(
        _("Server state"),
        [("", _("Separate for each conversation")), ("shared", _("Shared by all users"))],
    )
    session_idle_s = NumberField(_("Close an idle session after (s)"), _("Its state is then lost."), example="1800")
    max_processes = NumberField(_("Processes at once"), _("On each worker."), example="16")
    timeout_ms = NumberField(_("Timeout (ms)"), _("For tools that set none."))
    max_concurrency = NumberField(_("Requests at once"), _("Across all processes."), example="256")
    max_queued = NumberField(_("Calls that may wait"), _("More are refused at once."), example="10000")

    def flatten_document(self, document: dict[str, Any]) -> dict[str, Any]:
        values = super().flatten_document(document)
        return values | {"omit_resource": values.get("auth__resource") == ""}

    def build_document(self) -> dict[str, Any]:
        document = super().build_document()
        auth, kind = document.pop("auth", {}), SOURCE_KINDS[document.get("kind", "http")]
        if document.pop("omit_resource", False):
            auth.setdefault("resource", "")
        for name in ("base_url",) if kind.address_field == "url" else ("url",):
            document.pop(name, None)
        for name in () if kind.has_sessions else ("session", "session_idle_s"):
            document.pop(name, None)
        if auth_type := auth.get("type"):
            # The fields of the other authentication types are hidden but still submitted.
            required, optional = AUTH_FIELDS[auth_type]
            document["auth"] = {name: value for name, value in auth.items() if name in {"type", *required, *optional}}
        return document
