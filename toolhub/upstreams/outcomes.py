"""The protocol-independent outcomes of one attempt at an upstream."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from django.utils.translation import gettext as _

from toolhub.common.errors import ToolhubError

# `refused`: the upstream evaluated the request and rejected it. `busy` and `unauthorized` also had no effect, but do
# not indicate whether the request was valid.
AttemptResult = Literal["ok", "refused", "unauthorized", "busy", "failed"]


class UpstreamResponse(msgspec.Struct, frozen=True):
    verdict: AttemptResult
    data: Any = None
    status: int | None = None
    retry_after_s: float | None = None
    binary: bool = False
    # Only for an HTTP source. The transport returns all headers, including credentials.
    headers: Mapping[str, str] | None = None
    # What a code tool wrote to standard output.
    printed: str = ""
    # Secrets that the attempt obtained, such as session ids. They are scrubbed from the response.
    secrets: tuple[str, ...] = ()


class NoResponseError(ToolhubError):
    """The upstream returned no usable response. The message contains no address or credential."""

    def __init__(
        self,
        message: str,
        *,
        sent: bool,
        timed_out: bool = False,
        transient: bool = True,
        detail: str = "",
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        # False only if no connection was made, which proves that the request had no effect.
        self.sent = sent
        self.timed_out = timed_out
        self.transient = transient
        # For admins, never for a model.
        self.detail = detail
        # The source's HTTP status, if it rejected the handshake that precedes the request.
        self.status = status


class CredentialsRejected(NoResponseError):
    """The credentials were rejected before the request was sent, for example by a token endpoint."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message, sent=False, transient=False, status=status)


def describe_source_error(result: UpstreamResponse | NoResponseError) -> str:
    """Return the fault of the source itself that `result` indicates, or "" if there is none."""
    if isinstance(result, NoResponseError):
        return f"{result} {result.detail}".strip()
    if result.verdict in ("ok", "refused"):
        return ""
    messages = {
        "unauthorized": _("The service refused Toolhub's credentials{status}."),
        "busy": _("The service is too busy{status}."),
        "failed": _("The service failed{status}."),
    }
    return messages[result.verdict].format(status=format_status_suffix(result.status))


def format_status_suffix(status: int | None) -> str:
    return " " + _("(status {status})").format(status=status) if status else ""
