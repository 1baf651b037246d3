"""Errors whose messages are safe to show unchanged to a user or a model."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

from django.utils.translation import gettext as _

Path = tuple[str | int, ...]


class Problem(NamedTuple):
    """One validation error in a document, with its path."""

    path: Path
    message: str

    @property
    def location(self) -> str:
        return "".join(
            f"[{segment}]" if isinstance(segment, int) else f".{segment}" for segment in self.path
        ).removeprefix(".")

    def add_path_prefix(self, *prefix: str | int) -> Problem:
        return Problem((*prefix, *self.path), self.message)

    def __str__(self) -> str:
        return f"{self.location}: {self.message}" if self.path else self.message


class ToolhubError(Exception):
    http_status = 400


class Invalid(ToolhubError):
    http_status = 422

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


class Forbidden(ToolhubError):
    http_status = 403


class NotFound(ToolhubError):
    http_status = 404


class Conflict(ToolhubError):
    http_status = 409


class TooLarge(ToolhubError):
    http_status = 413

    def __init__(self, limit_bytes: int) -> None:
        super().__init__(_("The body is larger than {limit} MiB.").format(limit=limit_bytes >> 20))


class Unavailable(ToolhubError):
    """PostgreSQL or Valkey is unreachable."""

    http_status = 503


def raise_if_any(problems: Iterable[Problem]) -> None:
    if unique_problems := list(dict.fromkeys(problems)):
        raise Invalid(*unique_problems)


def find_closest_match(word: str, candidates: Iterable[str], cutoff: float = 0.6) -> str | None:
    names_by_casefold = {name.casefold(): name for name in candidates}
    matches = get_close_matches(word[:128].casefold(), names_by_casefold, n=1, cutoff=cutoff)
    return names_by_casefold[matches[0]] if matches else None


def find_typos(name: str, built_in_names: Iterable[str], path: Path) -> list[Problem]:
    """Report `name` if it nearly matches one of `built_in_names`, where a typo would silently create a new object."""
    match = find_closest_match(name, built_in_names, cutoff=0.85)
    if match is None or match == name:
        return []
    return [Problem(path, _("“{name}” looks like a typo. Did you mean “{match}”?").format(name=name, match=match))]


def format_suggestion(word: str, candidates: Iterable[str]) -> str:
    """Return a "Did you mean" sentence to append to a message, or "" if no candidate is close to `word`."""
    match = find_closest_match(word, candidates)
    return " " + _("Did you mean “{name}”?").format(name=match) if match else ""
