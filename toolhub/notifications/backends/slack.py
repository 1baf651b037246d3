"""Slack's incoming webhooks."""

from datetime import datetime
from typing import Any

from django.utils.translation import gettext_lazy

from toolhub.notifications.backends.chat import ChatBackend


class SlackBackend(ChatBackend):
    label = gettext_lazy("Slack")
    uses_secret = False

    def build_body(self, text: str, secret: str, now: datetime) -> dict[str, Any]:
        return {"text": text, "mrkdwn": False, "unfurl_links": False}
