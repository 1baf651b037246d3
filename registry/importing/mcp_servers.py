"""Reads the `mcpServers` settings that desktop clients use."""

from typing import Any
from urllib.parse import parse_qsl

from django.utils.translation import gettext as _

from registry.importing.candidates import UnimportableError
from registry.importing.naming import sanitize_identifier
from registry.importing.references import DocumentNode
from toolhub.common.templating import as_text


def find_servers(root: DocumentNode) -> dict[str, DocumentNode]:
    if not isinstance(root.value, dict):
        return {}
    servers = root.get("mcpServers", root.get("mcp", root.value).get("servers").value)
    return servers.get_children() if isinstance(servers.value, dict) else {}


def build_source_name(server_name: str, *, requested_name: str, is_only_server: bool) -> str:
    """Return `requested_name` for a single server. With several, use it as a prefix of `server_name`."""
    if requested_name and is_only_server:
        return requested_name
    name = sanitize_identifier(f"{requested_name}_{server_name}")[:40]
    return name if name[:1].isalpha() else f"mcp_{name}"


def build_source_fields(server: DocumentNode) -> dict[str, Any]:
    def get_string_map(key: str) -> dict[str, str]:
        return {name: as_text(value) for name, value in server.get(key).as_mapping().items()}

    if server.get_flag("disabled"):
        raise UnimportableError(_("It is marked as disabled."))
    if server.get_text("type").lower() == "sse":
        raise UnimportableError(_("It uses the old HTTP+SSE transport. Give its streamable HTTP address instead."))
    if url := server.get_text("url") or server.get_text("serverUrl") or server.get_text("httpUrl"):
        address, _separator, query = url.partition("?")
        return {"kind": "mcp", "url": address, "query": dict(parse_qsl(query)), "headers": get_string_map("headers")}
    command = [as_text(argument.value) for key in ("command", "args") for argument in server.get(key).get_elements()]
    if not command:
        raise UnimportableError(_("It has neither a command nor a url."))
    return {"kind": "mcp", "command": command, "env": get_string_map("env"), "cwd": server.get_text("cwd") or None}
