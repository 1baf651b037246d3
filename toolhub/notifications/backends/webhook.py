"""Webhooks that are signed according to the Standard Webhooks specification."""

import re
from collections.abc import Iterator
from datetime import datetime

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from standardwebhooks.webhooks import Webhook
from yarl import URL

from toolhub.common.errors import Problem
from toolhub.common.templating import as_text
from toolhub.notifications.backends.base import Message, ResolvedSpec
from toolhub.notifications.backends.http import JSON_HEADERS, HttpBackend
from toolhub.upstreams.http.requests import UpstreamRequest

_SECRET_PATTERN = re.compile(r"whsec_(?:[A-Za-z0-9+/]{4}){8,}(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?")


class WebhookBackend(HttpBackend):
    label = gettext_lazy("Signed webhook")
    batch_size = 100
    accepts_call_events = True

    def validate_spec(self, spec: ResolvedSpec) -> Iterator[Problem]:
        yield from super().validate_spec(spec)
        if not _SECRET_PATTERN.fullmatch(spec.secret):
            message = _("must be whsec_ and 24 or more random bytes in base64. `openssl rand -base64 32` makes them.")
            yield Problem(("secret",), message)

    def build_request(self, spec: ResolvedSpec, message: Message, now: datetime) -> UpstreamRequest:
        text_fields = {name: text for name in ("title", "text", "link") if (text := getattr(message, name))}
        body = as_text({"type": message.type, "timestamp": message.at, "data": message.data | text_fields})
        headers = {
            "webhook-id": message.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(spec.secret).sign(message.id, now, body),
        }
        return UpstreamRequest("POST", str(URL(spec.url)), JSON_HEADERS | headers, body.encode())
