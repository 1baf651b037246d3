"""Runs an import: reads the input, finds or creates the source, and saves the tools."""

import dataclasses
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import uvloop
from django.db.models.functions import Now
from django.utils.translation import gettext as _
from msgspec.structs import replace

from audit.alerts import raise_alert
from audit.models import Alert
from registry.compiled import CompiledSource
from registry.health import record_source_health
from registry.importing import mcp_servers
from registry.importing.candidates import ParseResult, SkippedEntry, UnimportableError
from registry.importing.inputs import ImportInput, UrlInput, get_file_name, is_explicitly_private
from registry.importing.openapi.document import is_openapi, read_openapi
from registry.importing.references import DocumentNode, ReferenceResolver
from registry.importing.saving import ImportReport, save_tools
from registry.importing.tool_lists import is_tool_list, read_tool_list
from registry.models import Source, SourceStatus
from registry.sources import list_source_warnings, save_source
from registry.specs import SourceSpec
from toolhub.common.actors import Actor
from toolhub.common.encryption import decrypt_value, encrypt_value
from toolhub.common.errors import ToolhubError
from toolhub.common.kinds import NEW
from toolhub.common.scrubbing import Scrubber
from toolhub.common.templating import EXTERNAL_REFERENCE, SECRET_REFERENCE, as_text, find_placeholders
from toolhub.upstreams.clients import UpstreamClients
from toolhub.upstreams.endpoint import Endpoint
from toolhub.upstreams.outcomes import NoResponseError, UpstreamResponse, describe_source_error
from toolhub.upstreams.secrets.readers import SecretUnavailable
from toolhub.upstreams.settings import CONNECTION_FIELDS

MCP_ORIGIN = "MCP"

# Returns the token that lists the tools of a source with per-subject credentials, or "". Registered in `wiring.py`.
import_token_loaders: list[Callable[[CompiledSource], Awaitable[str]]] = []


@dataclass
class Importer:
    actor: Actor
    source: str
    base_url: str = ""
    allow_private: bool = False
    publish: bool = False
    # The keys that an admin selected in a preview. None selects all keys except those previously excluded.
    chosen: Collection[str] | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    progress: Callable[[int, int], None] = lambda done, total: None

    def run_import(self, import_input: ImportInput | None) -> ImportReport:
        """Import `import_input`. If it is None, re-read the source's MCP server or stored document URL."""
        import_input = import_input or self._load_stored_input()
        root, resolver = import_input.open_document() if import_input else (None, None)
        if root and not is_openapi(root) and (servers := mcp_servers.find_servers(root)):
            return self._add_servers(servers)
        parse_result = self._parse_input(root, resolver)
        existing = self._find_existing_source()
        if existing is None:
            spec = self._build_source_spec(parse_result)
            unset = SECRET_REFERENCE.findall(as_text(parse_result.source))
            save_source(actor=self.actor, spec=spec, revision=NEW, unset=unset)
        status = SourceStatus.objects.get_or_create(source=Source.get_by_name(self.source, self.actor.permissions))[0]
        if self.chosen is not None:
            status.ignored_keys = [
                candidate.key for candidate in parse_result.candidates if candidate.key not in self.chosen
            ]
        report = save_tools(
            actor=self.actor,
            source=self.source,
            parse_result=parse_result,
            excluded_keys=set(status.ignored_keys),
            publish=self.publish,
            progress=self.progress,
        )
        url_fields = (
            {"encrypted_document_url": encrypt_value([import_input.address, self.allow_private])}
            if isinstance(import_input, UrlInput)
            else {}
        )
        SourceStatus.objects.filter(pk=status.pk).update(
            synced_at=Now(), ignored_keys=status.ignored_keys, **url_fields
        )
        if report.new and self.actor.via == "system":
            raise_alert(kind=Alert.Kind.DRIFT, target_kind="source", target=self.source)
        notes = [
            *parse_result.notes,
            *list_source_warnings(Source.get_by_name(self.source, self.actor.permissions).spec),
        ]
        report.notes = [f"{self.source}: {text}" for text in notes]
        return report

    def preview_import(self, import_input: ImportInput | None) -> ParseResult | None:
        """Parse without saving tools. Return None for an input with several servers, which has no preview."""
        import_input = import_input or self._load_stored_input()
        root, resolver = import_input.open_document() if import_input else (None, None)
        if root and not is_openapi(root) and (servers := mcp_servers.find_servers(root)):
            if len(servers) > 1:
                return None
            self._save_server(self.source, next(iter(servers.values())))
            root = None
        parse_result = self._parse_input(root, resolver)
        if self._find_existing_source() is None:
            self._build_source_spec(parse_result)
        return parse_result

    def _parse_input(self, root: DocumentNode | None, resolver: ReferenceResolver | None) -> ParseResult:
        if root is None or resolver is None:
            return read_tool_list(
                DocumentNode(_list_tools(Source.get_by_name(self.source, self.actor.permissions)), ""),
                MCP_ORIGIN,
                over_mcp=True,
            )
        if not self.source:
            raise UnimportableError(_("Name the source that these tools belong to, with --source."))
        existing = self._find_existing_source()
        over_mcp = existing is not None and existing.source_kind.lists_tools
        base_url = self.base_url.strip().rstrip("/")
        if existing and base_url not in ("", existing.base_url):
            message = _("The source “{name}” exists, with another address. Leave the base URL out, or edit the source.")
            raise UnimportableError(message.format(name=self.source))
        if is_openapi(root) and not over_mcp:
            parse_result = read_openapi(root, resolver, self.source, existing, base_url)
        elif is_tool_list(root):
            parse_result = read_tool_list(root, MCP_ORIGIN if over_mcp else get_file_name(root.file), over_mcp=over_mcp)
            parse_result.source = {"base_url": base_url}
        elif is_openapi(root):
            raise UnimportableError(
                _("“{name}” is an MCP source, so it cannot take an OpenAPI document.").format(name=self.source)
            )
        else:
            raise UnimportableError(_("This is not an OpenAPI document, a list of tools, or mcpServers settings."))
        # The document's author chooses the host, and must not also choose a secret to send there.
        if existing is None and EXTERNAL_REFERENCE.search(as_text(parse_result.source)):
            raise UnimportableError(_("An imported document cannot refer to a file or to Vault. Use `toolhub apply`."))
        if not (parse_result.candidates or parse_result.skipped):
            raise UnimportableError(_("The document describes no operation or tool."))
        return parse_result

    def _find_existing_source(self) -> SourceSpec | None:
        source = Source.objects.filter(name=self.source).first()
        return source.spec if source else None

    def _build_source_spec(self, parse_result: ParseResult) -> SourceSpec:
        if not parse_result.source["base_url"] or "{" in parse_result.source["base_url"]:
            raise UnimportableError(
                _("The document does not give the API's whole address. Give a base URL (--base-url).")
            )
        allow_private = self.allow_private or is_explicitly_private(self.base_url)
        return SourceSpec.parse({"name": self.source, **parse_result.source, "allow_private_network": allow_private})

    def _load_stored_input(self) -> ImportInput | None:
        source = Source.get_by_name(self.source, self.actor.permissions)
        if source.spec.source_kind.lists_tools:
            return None
        status = SourceStatus.objects.filter(source=source).exclude(encrypted_document_url="").first()
        if status is None:
            raise UnimportableError(
                _("“{name}” was not imported from an address. Import its document again.").format(name=self.source)
            )
        url, self.allow_private = decrypt_value(status.encrypted_document_url)
        return UrlInput(url, allow_private=self.allow_private)

    def _add_servers(self, servers: dict[str, DocumentNode]) -> ImportReport:
        """Import each of `servers`. One that is unavailable or invalid does not abort the others."""
        combined_report = ImportReport()
        for server_name, server in servers.items():
            name = mcp_servers.build_source_name(
                server_name, requested_name=self.source, is_only_server=len(servers) == 1
            )
            try:
                if self._save_server(name, server):
                    combined_report.notes.append(_("{name}: Its settings now match this file.").format(name=name))
                report = dataclasses.replace(self, source=name).run_import(None)
            except ToolhubError as error:
                if len(servers) == 1:
                    raise
                report = ImportReport(skipped=[SkippedEntry(server_name, str(error).removeprefix(f"{name}: "))])
            for field_name in vars(combined_report):
                getattr(combined_report, field_name).extend(getattr(report, field_name))
        return combined_report

    def _save_server(self, name: str, server: DocumentNode) -> bool:
        """Return whether an existing source was changed. Settings that the file cannot express are preserved."""
        fields = mcp_servers.build_source_fields(server)
        existing = Source.objects.filter(name=name).first()
        if existing and existing.spec.kind != fields["kind"]:
            raise UnimportableError(_("“{name}” is an HTTP source. Choose another name.").format(name=name))
        base_definition = existing.definition if existing else {"name": name}
        if ("url" in base_definition) != ("url" in fields):
            base_definition = {key: value for key, value in base_definition.items() if key not in CONNECTION_FIELDS}
        if self.allow_private or is_explicitly_private(fields.get("url", "")):
            fields["allow_private_network"] = True
        spec = SourceSpec.parse(base_definition | {key: value for key, value in fields.items() if value})
        return save_source(actor=self.actor, spec=spec, revision=None, environment=self.environment) and bool(existing)


def _list_tools(source: Source) -> list[Any]:
    try:
        compiled = CompiledSource(
            source.definition, source.encrypted_secrets, source.revision
        ).resolve_references_blocking()
    except SecretUnavailable as error:
        record_source_health(source.name, describe_source_error(error))
        raise UnimportableError(f"{source.name}: {describe_source_error(error)}") from None
    # There is no call context here, so headers and query values with placeholders are omitted.
    endpoint = replace(
        compiled.endpoint,
        headers={name: text for name, text in compiled.endpoint.headers.items() if not find_placeholders(text)},
        query={name: text for name, text in compiled.endpoint.query.items() if not find_placeholders(text)},
    )

    async def request_tool_list() -> UpstreamResponse | NoResponseError:
        clients = UpstreamClients()
        try:
            if compiled.needs_connection and (token := await import_token_loaders[0](compiled)):
                return await _list_tools_with_token(clients, compiled, endpoint, token)
            return await compiled.spec.source_kind.list_tools(clients, source.name, endpoint)
        except NoResponseError as failure:
            return failure
        finally:
            await clients.close()

    result = uvloop.run(request_tool_list())
    if isinstance(result, UpstreamResponse) and result.verdict == "ok":
        record_source_health(source.name, "")
        return list(compiled.scrubber.scrub_value(result.data))
    error_message = compiled.scrubber.scrub_text(
        describe_source_error(result) or _("The service refused to list its tools.")
    )
    if compiled.needs_connection and result.status in (401, 403):
        # Subjects' calls may work, so this is not a fault of the source.
        message = _(
            "{name}: The server needs a sign-in. On the source's page, connect an account for reading its tools."
        )
        raise UnimportableError(message.format(name=source.name))
    record_source_health(source.name, error_message)
    raise UnimportableError(f"{source.name}: {error_message}")


async def _list_tools_with_token(
    clients: UpstreamClients, source: CompiledSource, endpoint: Endpoint, token: str
) -> UpstreamResponse:
    # Passed as a secret, so that braces in the token are not read as placeholders.
    headers = endpoint.headers | {"Authorization": "Bearer ${IMPORT_TOKEN}"}
    endpoint = replace(endpoint, headers=headers, secrets=endpoint.secrets | {"IMPORT_TOKEN": token})
    response = await source.spec.source_kind.list_tools(clients, source.spec.name, endpoint)
    return replace(response, data=Scrubber([token]).scrub_value(response.data))
