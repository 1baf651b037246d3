"""Reads a Swagger 2.0, OpenAPI 3.0 or OpenAPI 3.1 document."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from django.utils.translation import gettext as _

from registry.importing import classification
from registry.importing.candidates import MAX_DESCRIPTION_LENGTH, ParseResult, ToolCandidate, UnimportableError
from registry.importing.openapi import media, swagger
from registry.importing.openapi.operations import OperationBuilder
from registry.importing.openapi.security import SecurityAnalyzer, get_supplied_parameters
from registry.importing.references import DocumentNode, ReferenceResolver
from registry.importing.schemas import SchemaConverter
from registry.specs import SourceSpec

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")


class _Operation(NamedTuple):
    method: str
    path: str
    node: DocumentNode
    parameters: list[DocumentNode]
    servers: list[str]
    id: str

    @property
    def route(self) -> str:
        return f"{self.method} {self.path}"


def is_openapi(root: DocumentNode) -> bool:
    return isinstance(root.value, dict) and bool(root.get_text("openapi") or root.get_text("swagger"))


def read_openapi(
    root: DocumentNode, resolver: ReferenceResolver, source_name: str, source: SourceSpec | None, base_url: str
) -> ParseResult:
    return _OpenApiReader(root, resolver, source).read_document(
        source_name, base_url or (source.base_url if source else "")
    )


class _OpenApiReader:
    def __init__(self, root: DocumentNode, resolver: ReferenceResolver, source: SourceSpec | None) -> None:
        version = root.get_text("openapi") or root.get_text("swagger")
        if version[0] not in "23":
            raise UnimportableError(
                _("Version {version} is not supported. Use 2.0, 3.0 or 3.1.").format(version=version)
            )
        self._root, self._resolver, self._is_swagger = root, resolver, version[0] == "2"
        self._converter = SchemaConverter(resolver)
        self._security = SecurityAnalyzer(root, resolver)
        self._source = source
        self._reserved = get_supplied_parameters(source.to_document()) if source else set()
        # Many documents share a generator's default title. The URL is hashed because it may contain a token.
        address = hashlib.sha256(root.file.encode()).hexdigest()[:12]
        self._result = ParseResult(origin=f"{root.get('info').get_text('title')} {address}")

    def read_document(self, source_name: str, base_url: str) -> ParseResult:
        operations = list(self._iter_operations())
        self._reserved |= self._security.get_reserved_parameters()
        document_urls = swagger.get_server_urls(self._root) if self._is_swagger else self._get_server_urls(self._root)
        most_common = Counter(next(iter(operation.servers), "") for operation in operations).most_common(1)
        document_urls = self._resolve_urls(document_urls) or [url for url, _count in most_common]
        # If `base_url` is one of the alternative servers, only that server's operations are imported.
        is_other_server = base_url not in document_urls and any(
            base_url in operation.servers for operation in operations
        )
        accepted_urls = {base_url} if is_other_server else {base_url, *document_urls[:1]}
        ids = Counter(operation.id for operation in operations)
        for operation in operations:
            key = operation.id if operation.id and ids[operation.id] == 1 else operation.route
            try:
                if (urls := operation.servers or document_urls * is_other_server) and accepted_urls.isdisjoint(urls):
                    message = _("It is served at {url}. Import the document again, into a source with that address.")
                    raise UnimportableError(message.format(url=urls[0]))
                self._result.candidates.append(self._build_candidate(operation, key))
            except Exception as error:
                self._result.skip_entry(operation.id or operation.route, error, key)
        base_url = base_url or next((url for url in document_urls if "://" in url), "")
        self._result.source = {"base_url": base_url, **self._security.build_source_fields(source_name, base_url)}
        self._result.notes = self._security.list_warnings(
            self._source.to_document() if self._source else self._result.source
        )
        if (
            any(document_urls)
            and not is_other_server
            and not any(base_url.endswith(urlsplit(url).path) for url in document_urls)
        ):
            message = _("The document gives the address {theirs}, and calls go to {ours}. Check the path.")
            self._result.notes.append(message.format(theirs=document_urls[0], ours=base_url))
        return self._result

    def _iter_operations(self) -> Iterator[_Operation]:
        for path, item in (
            self._root.get("paths").get_children() | self._root.get("x-ms-paths").get_children()
        ).items():
            try:
                path_item = self._resolver.resolve_node(item)
                members = {} if path.startswith("x-") else path_item.get_children()
            except Exception as error:
                self._result.skip_entry(path, error)
                continue
            for raw_method, member in members.items():
                method = raw_method.strip().upper()
                try:
                    if method.lower() in _METHODS:
                        yield self._parse_operation(
                            method, path.strip(), self._resolver.resolve_node(member), path_item
                        )
                except Exception as error:
                    self._result.skip_entry(f"{method} {path}", error, f"{method} {path}")

    def _parse_operation(self, method: str, path: str, node: DocumentNode, path_item: DocumentNode) -> _Operation:
        declared_parameters = map(
            self._resolver.resolve_node,
            [*path_item.get("parameters").get_elements(), *node.get("parameters").get_elements()],
        )
        parameters = list(
            {(item.get_text("in").lower(), item.get_text("name")): item for item in declared_parameters}.values()
        )
        servers = self._get_server_urls(node) or self._get_server_urls(path_item)
        self._security.count_requirements(node, parameters)
        return _Operation(method, path, node, parameters, servers, node.get_text("operationId"))

    def _build_candidate(self, operation: _Operation, key: str) -> ToolCandidate:
        node = operation.node
        if operation.method in ("TRACE", "QUERY"):
            raise UnimportableError(_("The method {method} is not supported.").format(method=operation.method))
        parameters = operation.parameters
        body: DocumentNode | None = self._resolver.resolve_node(node.get("requestBody"))
        if self._is_swagger:
            consumes = node.get("consumes", self._root.get("consumes").value).get_elements()
            parameters, body = swagger.upgrade_parameters(parameters, [str(item.value).lower() for item in consumes])
        definition = OperationBuilder(self._converter, operation.method, operation.path).build_definition(
            parameters, body, self._reserved
        )

        if accept := media.choose_accept_type(self._get_response_types(node)):
            definition["http"]["headers"] = {"Accept": accept}

        summary, details = node.get_text("summary"), node.get_text("description")
        texts = [details] if details.startswith(summary) else [summary, details]
        tags = [str(tag.value).strip()[:128] for tag in node.get("tags").get_elements() if str(tag.value).strip()]
        name = operation.id or f"{operation.method.lower()} {operation.path}"
        definition |= {
            "description": ("\n\n".join(filter(None, texts)) or operation.route)[:MAX_DESCRIPTION_LENGTH],
            "category": tags[0] if tags else None,
            "tags": tags + ["deprecated"] * node.get_flag("deprecated"),
            **classification.classify_operation(operation.method, operation.id, operation.path, summary),
        }
        return ToolCandidate(key, name, definition)

    def _get_response_types(self, node: DocumentNode) -> set[str]:
        """Return the response media types.

        Invalid response descriptions are ignored: the operation is still callable.
        """
        types = {str(item.value) for item in node.get("produces", self._root.get("produces").value).get_elements()}
        with suppress(UnimportableError):
            for status, response in node.get("responses").get_children().items():
                if status.startswith("2"):
                    types.update(self._resolver.resolve_node(response).get("content").as_mapping())
        return {name.strip().lower() for name in types}

    def _get_server_urls(self, node: DocumentNode) -> list[str]:
        def expand_url(server: DocumentNode) -> str:
            if isinstance(server.value, str):
                return server.value.strip()
            variables = server.get("variables")
            return re.sub(
                r"\{([^{}]+)\}",
                lambda match: variables.get(match[1]).get_text("default") or match[0],
                server.get_text("url"),
            )

        return self._resolve_urls([expand_url(server) for server in node.get("servers").get_elements()])

    def _resolve_urls(self, urls: list[str]) -> list[str]:
        base = self._root.file if self._root.file.startswith("http") else ""
        return [urljoin(base, url).rstrip("/") for url in urls]
