"""Posts a notice as plain text to a chat bot's webhook."""

import base64
import hmac
from datetime import datetime
from typing import Any

from django.utils.translation import gettext as _
from yarl import URL

from toolhub.common.exact_json import encode_json
from toolhub.notifications.backends.base import Message, ResolvedSpec
from toolhub.notifications.backends.http import JSON_HEADERS, HttpBackend
from toolhub.upstreams.http.requests import UpstreamRequest

# These characters would start a mention or a link.
_MARKUP_REPLACEMENTS = str.maketrans("<>&", "‹›＆")  # noqa: RUF001
# WeCom limits a message to 2,048 bytes.
_MAX_TITLE_LENGTH = 300


class ChatBackend(HttpBackend):
    # The response's code and message fields, for a service that reports failures with HTTP status 200.
    error_fields: tuple[str, str] | None = None

    def build_request(self, spec: ResolvedSpec, message: Message, now: datetime) -> UpstreamRequest:
        text = f"{message.title[:_MAX_TITLE_LENGTH]}\n{message.text}".translate(_MARKUP_REPLACEMENTS)
        body = self.build_body(f"{text}\n{message.link}", spec.secret, now)
        return UpstreamRequest(
            "POST", str(self.sign_url(URL(spec.url), spec.secret, now)), JSON_HEADERS, encode_json(body)
        )

    def build_body(self, text: str, secret: str, now: datetime) -> dict[str, Any]:
        return {"msgtype": "text", "text": {"content": text}}

    def sign_url(self, url: URL, secret: str, now: datetime) -> URL:
        return url

    def extract_error(self, response_body: Any) -> str:
        fields = self.error_fields
        if fields is None or (isinstance(response_body, dict) and response_body.get(fields[0]) == 0):
            return ""
        if not isinstance(response_body, dict) or fields[0] not in response_body:
            return _("The reply did not come from this kind of service.")
        return _("The service said: {words} (code {code})").format(
            words=response_body.get(fields[1]), code=response_body[fields[0]]
        )


def compute_signature(key: str, message: str) -> str:
    return base64.b64encode(hmac.digest(key.encode(), message.encode(), "sha256")).decode()
