"""The registry of channel kinds."""

from typing import TYPE_CHECKING, Literal

from toolhub.notifications.backends.base import ChannelBackend
from toolhub.notifications.backends.dingtalk import DingTalkBackend
from toolhub.notifications.backends.email import EmailBackend
from toolhub.notifications.backends.feishu import FeishuBackend
from toolhub.notifications.backends.slack import SlackBackend
from toolhub.notifications.backends.webhook import WebhookBackend
from toolhub.notifications.backends.wecom import WeComBackend

CHANNEL_BACKENDS: dict[str, ChannelBackend] = {
    "email": EmailBackend(),
    "slack": SlackBackend(),
    "feishu": FeishuBackend(),
    "dingtalk": DingTalkBackend(),
    "wecom": WeComBackend(),
    "webhook": WebhookBackend(),
}

# msgspec validates and documents a computed Literal, which a type checker cannot evaluate.
if TYPE_CHECKING:
    ChannelKind = str
else:
    ChannelKind = Literal[*CHANNEL_BACKENDS]
