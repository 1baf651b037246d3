"""Feishu's and Lark's custom bots."""

from datetime import datetime
from typing import Any

from django.utils.translation import gettext_lazy

from toolhub.notifications.backends.chat import ChatBackend, compute_signature


class FeishuBackend(ChatBackend):
    label = gettext_lazy("Feishu or Lark")
    error_fields = ("code", "msg")

    def build_body(self, text: str, secret: str, now: datetime) -> dict[str, Any]:
        seconds = int(now.timestamp())
        signature = {"timestamp": str(seconds), "sign": compute_signature(f"{seconds}\n{secret}", "")} if secret else {}
        return {"msg_type": "text", "content": {"text": text}, **signature}
