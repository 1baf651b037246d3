"""Finds and reads configuration files."""

import sys
from pathlib import Path

from toolhub.common.documents import MAX_DOCUMENT_BYTES, Document

_SUFFIXES = (".yaml", ".yml", ".json")


def read_document(path: str) -> Document:
    with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
        return Document(file.read(MAX_DOCUMENT_BYTES + 1), path)


def list_document_paths(paths: list[str]) -> list[str]:
    """Replace each directory in `paths` with the YAML and JSON files below it, except hidden ones."""
    document_paths = []
    for path in paths:
        if not Path(path).is_dir():
            document_paths.append(path)
            continue
        document_paths += sorted(
            str(file)
            for file in Path(path).rglob("*")
            if file.suffix.lower() in _SUFFIXES
            and file.is_file()
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
        )
    return list(dict.fromkeys(document_paths))
