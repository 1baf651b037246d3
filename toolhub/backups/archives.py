"""The backup format: a ZIP file with a manifest and each table in COPY text format.

This module does not load Django.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from zipfile import BadZipFile, ZipFile

import msgspec

from toolhub.common.errors import ToolhubError

FORMAT = 1
MANIFEST = "manifest.json"


class Manifest(msgspec.Struct):
    format: int
    at: datetime
    # The migrations that were applied when the backup was created.
    migrations: list[tuple[str, str]]
    columns: dict[str, list[str]]
    oldest_call: datetime
    next_txid: int
    key_fingerprint: str
    secret_key: str = ""


@contextmanager
def open_archive(path: str) -> Iterator[tuple[ZipFile, Manifest]]:
    try:
        with ZipFile(path) as archive:
            manifest = msgspec.json.decode(archive.read(MANIFEST), type=Manifest)
            if manifest.format != FORMAT:
                raise ToolhubError(f"{path} was made by a newer version of Toolhub.")
            yield archive, manifest
    except BadZipFile, KeyError, EOFError, zlib.error, msgspec.DecodeError:
        raise ToolhubError(f"{path} is not a complete Toolhub backup. Nothing was restored.") from None
