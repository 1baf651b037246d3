"""Email over SMTP."""

import asyncio
import smtplib
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from email.message import EmailMessage
from email.utils import formatdate

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from yarl import URL

from toolhub.common.addresses import AddressRejected, connect_to_allowed_address
from toolhub.common.errors import Problem
from toolhub.notifications.backends.base import TIMEOUT_S, ChannelBackend, DeliveryFailure, Message, ResolvedSpec
from toolhub.upstreams.http.transport import Transport


class EmailBackend(ChannelBackend):
    label = gettext_lazy("Email")
    url_schemes = ("smtp", "smtps")
    example_url = "smtp://mail.example.com:587"
    has_recipients = True
    is_url_secret = False

    def validate_spec(self, spec: ResolvedSpec) -> Iterator[Problem]:
        yield from super().validate_spec(spec)
        if not spec.sender:
            yield Problem(("sender",), _("is required."))

    async def send_delivery(self, transport: Transport, spec: ResolvedSpec, message: Message) -> DeliveryFailure | None:
        return await asyncio.to_thread(_send_email, spec, message)


def _send_email(spec: ResolvedSpec, message: Message) -> DeliveryFailure | None:
    url = URL(spec.url)
    host, port = url.host or "", url.explicit_port or (465 if url.scheme == "smtps" else 587)
    try:
        email = EmailMessage()
        email["From"], email["To"], email["Subject"] = spec.sender, message.address, " ".join(message.title.split())
        email["Date"], email["Message-ID"] = formatdate(), f"<{message.id}@toolhub>"
        email.set_content(f"{message.text}\n\n{message.link}\n")
        with _connect_smtp(spec, url.scheme, host, port) as server:
            if spec.username:
                server.login(spec.username, spec.secret)
            server.send_message(email)
    except smtplib.SMTPRecipientsRefused as error:
        return DeliveryFailure(
            _("The mail server refused the recipient."),
            all(code >= 500 for code, _message in error.recipients.values()),
        )
    except (OSError, ValueError, AddressRejected) as error:
        return DeliveryFailure(_("The mail was not sent: {why}").format(why=error))
    return None


@contextmanager
def _connect_smtp(spec: ResolvedSpec, scheme: str, host: str, port: int) -> Iterator[smtplib.SMTP]:
    """TLS is required, except for a relay on the private network that needs no authentication."""

    class GuardedSmtp(smtplib.SMTP):
        def _get_socket(self, host: str, port: int, timeout: float) -> socket.socket:
            return connect_to_allowed_address(host, port, allow_private=spec.allow_private_network, timeout_s=timeout)

    # SMTP_SSL wraps the socket of the next class in the MRO, and verifies the certificate against the host name.
    class GuardedSmtps(smtplib.SMTP_SSL, GuardedSmtp):
        pass

    tls, local_hostname = ssl.create_default_context(), "toolhub"
    if scheme == "smtps":
        with GuardedSmtps(host, port, local_hostname, timeout=TIMEOUT_S, context=tls) as tls_server:
            yield tls_server
        return
    with GuardedSmtp(host, port, local_hostname, timeout=TIMEOUT_S) as server:
        if spec.username or not spec.allow_private_network:
            server.starttls(context=tls)
        yield server
