"""Loads a document and the files that it references from a path, a URL or an upload."""

import gzip
import io
import re
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import aiohttp
import uvloop
from django.utils.translation import gettext as _
from yarl import URL

from registry.importing.candidates import UnimportableError
from registry.importing.references import DocumentNode, ReferenceResolver
from toolhub.common.addresses import get_host_rejection_reason
from toolhub.common.documents import MAX_DOCUMENT_BYTES, Document
from toolhub.upstreams.http.requests import UpstreamRequest
from toolhub.upstreams.http.transport import Transport, classify_status, read_bytes
from toolhub.upstreams.outcomes import NoResponseError, UpstreamResponse

FETCH_TIMEOUT_S = 60
_OPENAPI_KEY = re.compile(rb"""\b(openapi|swagger)["']?\s*:\s*["']?[23]""")


class ImportInput:
    """A document can reference only files at its own location, because its author is untrusted."""

    address: str

    def __init__(self) -> None:
        self._remaining_bytes = 2 * MAX_DOCUMENT_BYTES

    def open_document(self) -> tuple[DocumentNode, ReferenceResolver]:
        root = DocumentNode(self._load_document(self.address), self.address)
        return root, ReferenceResolver(root, self._load_document)

    def read_file(self, address: str) -> bytes:
        raise NotImplementedError

    def _load_document(self, address: str) -> Any:
        name, content = get_file_name(address), self.read_file(address)
        if content.startswith(b"\x1f\x8b"):
            try:
                content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_DOCUMENT_BYTES + 1)
            except OSError, EOFError, zlib.error:
                raise UnimportableError(_("{name} is a broken gzip file.").format(name=name)) from None
        self._remaining_bytes -= len(content)
        if self._remaining_bytes < 0:
            raise UnimportableError(
                _("The files together are larger than {limit} MiB.").format(limit=MAX_DOCUMENT_BYTES >> 19)
            )
        return Document(content, name, keep_violations=True).value


class FileInput(ImportInput):
    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = Path(path).absolute()
        self.address = self._path.as_uri()

    def read_file(self, address: str) -> bytes:
        path = Path(unquote(urlsplit(address).path))
        # The working directory is also allowed, for shared files, unless it is the root or home directory.
        directories = [self._path.resolve().parent, *({Path.cwd()} - {Path("/"), Path.home()})]
        is_in_allowed_directory = address.startswith("file:///") and any(
            map(path.resolve().is_relative_to, directories)
        )
        if address != self.address and not is_in_allowed_directory:
            raise UnimportableError(
                _("It refers to {file}, which is not in the document's directory or the current one.").format(
                    file=address
                )
            )
        try:
            with path.open("rb") as file:
                return file.read(MAX_DOCUMENT_BYTES + 1)
        except OSError as error:
            raise UnimportableError(f"{path}: {error.strerror}.") from None


class UrlInput(ImportInput):
    def __init__(self, url: str, *, allow_private: bool) -> None:
        super().__init__()
        try:
            self._url = URL(url.strip()).with_fragment(None)
        except ValueError:
            self._url = URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise UnimportableError(_("The document's address must start with http:// or https://."))
        self.address = str(self._url)
        self._allow_private = allow_private or is_explicitly_private(url)

    def read_file(self, address: str) -> bytes:
        if not address.startswith(("http://", "https://")) or urlsplit(address)[:2] != urlsplit(self.address)[:2]:
            raise UnimportableError(_("It refers to {file}, which is on another host.").format(file=address))
        try:
            response = uvloop.run(self._fetch_url(address))
        except NoResponseError as error:
            raise UnimportableError(
                _("{name} could not be fetched. {why}").format(name=get_file_name(address), why=error)
            ) from None
        if response.verdict != "ok":
            raise UnimportableError(
                _("{name} could not be fetched: status {status}.").format(
                    name=get_file_name(address), status=response.status
                )
            )
        return bytes(response.data)

    async def _fetch_url(self, address: str) -> UpstreamResponse:
        async def read_response(response: aiohttp.ClientResponse) -> UpstreamResponse:
            return UpstreamResponse(
                classify_status(response.status), await read_bytes(response, MAX_DOCUMENT_BYTES), response.status
            )

        transport, request = Transport(), UpstreamRequest("GET", str(URL(address)), {}, None)
        try:
            return await transport.send_request(
                request, allow_private=self._allow_private, write=False, timeout_s=FETCH_TIMEOUT_S, read=read_response
            )
        finally:
            await transport.close()


class UploadInput(ImportInput):
    """Browsers upload no directory paths, so a reference is resolved by file name only."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        super().__init__()
        self._files = files
        main = next((name for name, content in files.items() if _OPENAPI_KEY.search(content)), next(iter(files)))
        self.address = f"file:///{quote(main)}"

    def read_file(self, address: str) -> bytes:
        if not address.startswith("file:") or get_file_name(address) not in self._files:
            raise UnimportableError(
                _("It refers to {file}. Upload that file along with it.").format(file=get_file_name(address))
            )
        return self._files[get_file_name(address)]


def get_file_name(address: str) -> str:
    parts = urlsplit(address)
    return unquote(PurePosixPath(parts.path).name) or parts.hostname or ""


def is_explicitly_private(url: str) -> bool:
    """Return whether the host in `url` is literally private.

    Such an address is trusted if a user typed it, but not if a document or a DNS server supplied it.
    """
    try:
        host = URL(url.strip()).host or ""
    except ValueError:
        return False
    return bool(get_host_rejection_reason(host, allow_private=False))
