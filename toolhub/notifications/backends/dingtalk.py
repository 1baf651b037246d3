"""DingTalk's custom bots."""

from datetime import datetime

from django.utils.translation import gettext_lazy
from yarl import URL

from toolhub.notifications.backends.chat import ChatBackend, compute_signature


class DingTalkBackend(ChatBackend):
    label = gettext_lazy("DingTalk")
    error_fields = ("errcode", "errmsg")

    def sign_url(self, url: URL, secret: str, now: datetime) -> URL:
        if not secret:
            return url
        milliseconds = int(now.timestamp() * 1000)
        return url.update_query(timestamp=milliseconds, sign=compute_signature(secret, f"{milliseconds}\n{secret}"))
