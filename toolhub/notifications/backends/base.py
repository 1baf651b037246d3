"""The interface of a channel kind. It imports neither specs nor models, because both derive from the registry."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.utils.functional import Promise
from django.utils.translation import gettext as _
from yarl import URL

from toolhub.common.addresses import get_host_rejection_reason
from toolhub.common.errors import Problem
from toolhub.upstreams.http.transport import Transport

TIMEOUT_S = 15
EMAIL_FIELDS = ("username", "sender", "to")


class ResolvedSpec(NamedTuple):
    """The connection fields of a channel's spec, with secret references replaced by their values."""

    url: str
    secret: str = ""
    allow_private_network: bool = False
    username: str | None = None
    sender: str | None = None
    to: Sequence[str] = ()


class Message(NamedTuple):
    """A notice for one recipient. `id` is the same on every attempt."""

    id: str
    at: datetime
    address: str
    type: str
    title: str
    text: str
    link: str
    data: dict[str, Any]


class DeliveryFailure(NamedTuple):
    reason: str
    is_final: bool = False
    retry_after_s: float | None = None


class ChannelBackend(ABC):
    label: Promise
    url_schemes: tuple[str, ...]
    example_url: str
    # The maximum number of concurrent deliveries. Chat services and mail servers rate-limit bursts.
    batch_size = 4
    # If true, the channel uses EMAIL_FIELDS, and a notice has one delivery per recipient.
    has_recipients = False
    is_url_secret = True
    uses_secret = True
    accepts_call_events = False

    def validate_spec(self, spec: ResolvedSpec) -> Iterator[Problem]:
        scheme, host, _port = parse_origin(spec.url)
        if not host or scheme not in self.url_schemes:
            message = _("must be a full address with no user name, such as {example}.")
            yield Problem(("url",), message.format(example=self.example_url))
        elif rejection_reason := get_host_rejection_reason(host, allow_private=True):
            yield Problem(("url",), rejection_reason)
        for field in () if self.has_recipients else EMAIL_FIELDS:
            if getattr(spec, field):
                yield Problem((field,), _("is only for email."))
        if spec.secret and not self.uses_secret:
            yield Problem(("secret",), _("is not used by this kind. Its address is its secret."))

    @abstractmethod
    async def send_delivery(self, transport: Transport, spec: ResolvedSpec, message: Message) -> DeliveryFailure | None:
        """Make one attempt, and connect only through the address guard."""


def parse_origin(url: str) -> tuple[str, str | None, int | None]:
    try:
        parsed = URL(url)
    except ValueError:
        parsed = URL()
    return parsed.scheme, None if " " in url or parsed.user or parsed.password else parsed.host, parsed.port
