"""The tool candidates parsed from a document or a server, before they are saved."""

import logging
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from toolhub.common.errors import ToolhubError

MAX_DESCRIPTION_LENGTH = 20_000

logger = logging.getLogger(__name__)


class UnimportableError(ToolhubError):
    """An operation or an entire document cannot be imported."""

    http_status = 422


class ToolCandidate(NamedTuple):
    # Unique within the document. Matches the candidate to its tool at the next import.
    key: str
    original_name: str
    # A tool's definition without its name and source.
    definition: dict[str, Any]


class SkippedEntry(NamedTuple):
    name: str
    reason: str
    key: str = ""


@dataclass
class ParseResult:
    # Identifies the document. A source can import several, and each affects only its own tools.
    origin: str
    candidates: list[ToolCandidate] = field(default_factory=list)
    skipped: list[SkippedEntry] = field(default_factory=list)
    # The source fields derived from the document, used if the source does not exist yet.
    source: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def skip_entry(self, name: str, error: Exception, key: str = "") -> None:
        """Record `name` as skipped.

        `error` can be of any type, so that one malformed operation never aborts the rest.
        """
        reason = str(error)
        if isinstance(error, RecursionError):
            reason = _("Its schema is nested too deeply.")
        elif not isinstance(error, UnimportableError):
            logger.debug("An operation could not be read", exc_info=error)
            reason = _("A value in it could not be read: {why}.").format(why=reason[:200])
        self.skipped.append(SkippedEntry(name, reason, key))
