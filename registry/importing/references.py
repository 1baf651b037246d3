"""Resolves `$ref` within a document and across files."""

from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import unquote, urldefrag, urljoin

from django.utils.translation import gettext as _

from registry.importing.candidates import UnimportableError
from toolhub.common.errors import ToolhubError
from toolhub.common.strict_json import JsonViolation

MAX_FILES = 5000
_MAX_HOPS = 50


class DocumentNode(NamedTuple):
    """A value and the address of the file that contains it."""

    value: Any
    file: str

    def get(self, key: str, default: Any = None) -> DocumentNode:
        """Look up `key` case-insensitively, because documents contain keys such as `GET:` and `Required:`."""
        mapping = self.as_mapping()
        if key not in mapping:
            key = next((name for name in mapping if name.lower() == key.lower()), key)
        value = mapping.get(key)
        if isinstance(value, JsonViolation):
            raise UnimportableError(f"“{key}” {value.message}")
        return DocumentNode(default if value is None else value, self.file)

    def as_mapping(self) -> dict[str, Any]:
        if isinstance(self.value, JsonViolation):
            raise UnimportableError(_("A part of it {violation}").format(violation=self.value.message))
        if self.value is not None and not isinstance(self.value, dict):
            raise UnimportableError(_("It holds {found} where an object belongs.").format(found=repr(self.value)[:60]))
        return self.value or {}

    def get_children(self) -> dict[str, DocumentNode]:
        return {key: DocumentNode(value, self.file) for key, value in self.as_mapping().items()}

    def get_elements(self) -> list[DocumentNode]:
        values = self.value if isinstance(self.value, list) else [] if self.value is None else [self.value]
        return [DocumentNode(value, self.file) for value in values]

    def get_text(self, key: str) -> str:
        value = self.get(key).value
        return str(value).strip() if isinstance(value, str | int | float) else ""

    def get_flag(self, key: str) -> bool:
        return self.get_text(key).lower() in ("true", "yes", "on")


class ReferenceResolver:
    def __init__(self, root: DocumentNode, load: Callable[[str], Any] | None = None) -> None:
        """`load` returns the document at an address, or raises if reading it is not permitted."""
        self._files: dict[str, Any] = {root.file: root.value}
        self._load = load

    def resolve_node(self, node: DocumentNode) -> DocumentNode:
        """Return the target of the reference chain that starts at `node`, or `node` if it is not a reference."""
        for _hop in range(_MAX_HOPS):
            reference = node.value.get("$ref") if isinstance(node.value, dict) else None
            if not isinstance(reference, str):
                return node
            node = self.lookup_address(self.resolve_address(reference, node.file))
        raise UnimportableError(_("Its references form a cycle."))

    def resolve_address(self, reference: str, file: str) -> str:
        reference = reference.strip()
        return file + reference if reference.startswith("#") else urljoin(file, reference)

    def lookup_address(self, address: str) -> DocumentNode:
        file, pointer = urldefrag(address)
        value = self._load_file(file)
        for segment in unquote(pointer).split("/")[1:] if pointer.startswith("/") else [pointer] * bool(pointer):
            segment = segment.replace("~1", "/").replace("~0", "~")
            if isinstance(value, list) and segment.isdecimal() and int(segment) < len(value):
                value = value[int(segment)]
            elif isinstance(value, dict) and segment in value:
                value = value[segment]
            else:
                raise UnimportableError(_("The reference “#{pointer}” cannot be resolved.").format(pointer=pointer))
        return DocumentNode(value, file)

    def _load_file(self, file: str) -> Any:
        if file not in self._files:
            try:
                if self._load is None or len(self._files) >= MAX_FILES:
                    raise UnimportableError(_("It refers to another file, which cannot be read from here."))
                self._files[file] = self._load(file)
            except ToolhubError as error:
                self._files[file] = error
        if isinstance(self._files[file], ToolhubError):
            raise UnimportableError(str(self._files[file]))
        return self._files[file]
