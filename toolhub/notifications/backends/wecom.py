"""WeCom's group bots."""

from django.utils.translation import gettext_lazy

from toolhub.notifications.backends.chat import ChatBackend


class WeComBackend(ChatBackend):
    label = gettext_lazy("WeCom")
    uses_secret = False
    error_fields = ("errcode", "errmsg")
