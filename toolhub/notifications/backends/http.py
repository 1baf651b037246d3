"""Sends a notice as an HTTP request."""

from abc import abstractmethod
from datetime import UTC, datetime
from typing import Any

from django.utils.translation import gettext as _

from toolhub.notifications.backends.base import TIMEOUT_S, ChannelBackend, DeliveryFailure, Message, ResolvedSpec
from toolhub.upstreams.http.requests import UpstreamRequest
from toolhub.upstreams.http.transport import Transport
from toolhub.upstreams.outcomes import NoResponseError

JSON_HEADERS = {"content-type": "application/json; charset=utf-8"}


class HttpBackend(ChannelBackend):
    url_schemes = ("http", "https")
    example_url = "https://hooks.example.com/abc"

    async def send_delivery(self, transport: Transport, spec: ResolvedSpec, message: Message) -> DeliveryFailure | None:
        request = self.build_request(spec, message, datetime.now(UTC))
        try:
            response = await transport.send_request(
                request, allow_private=spec.allow_private_network, write=True, timeout_s=TIMEOUT_S
            )
        except NoResponseError as error:
            return DeliveryFailure(str(error))
        if response.verdict != "ok":
            reason = _("The service answered with status {status}.").format(status=response.status)
            return DeliveryFailure(reason, response.status == 410, response.retry_after_s)
        return DeliveryFailure(error_text) if (error_text := self.extract_error(response.data)) else None

    @abstractmethod
    def build_request(self, spec: ResolvedSpec, message: Message, now: datetime) -> UpstreamRequest: ...

    def extract_error(self, response_body: Any) -> str:
        """Return the error in a response with a successful status, if any."""
        return ""
