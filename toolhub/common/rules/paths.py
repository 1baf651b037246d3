"""The rule function `is_path_within`."""

import re
from urllib.parse import unquote


def is_path_within(path: str, directory: str) -> bool:
    """Return whether the absolute `path` is `directory` or a descendant of it.

    Any `..` segment makes the result false, because after a symbolic link it can resolve outside `directory`.
    """
    if not (path.startswith("/") and directory.startswith("/")) or any(
        ".." in _split_segments(p) for p in (unquote(path), directory)
    ):
        return False
    # A backslash is a separator only on Windows, so `path` must be within `directory` under both interpretations.
    return all(
        _split_segments(path, separator)[: len(_split_segments(directory, separator))]
        == _split_segments(directory, separator)
        for separator in ("/", r"[/\\]")
    )


def _split_segments(path: str, separator: str = r"[/\\]") -> list[str]:
    return [segment for segment in re.split(separator, path) if segment not in ("", ".")]
