"""The difference between two definitions, as lines of YAML."""

from difflib import unified_diff
from itertools import islice
from typing import Any

from toolhub.common.documents import to_yaml


def diff_lines(before: Any, after: Any, context: int = 3) -> list[str]:
    """Return a unified diff. Each line starts with a space, "+" or "-", and the line "…" separates hunks."""
    old, new = (to_yaml(value).splitlines() if value else [] for value in (before, after))
    lines = islice(unified_diff(old, new, n=context, lineterm=""), 3, None)
    return ["…" if line.startswith("@@") else line for line in lines]
