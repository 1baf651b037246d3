"""The channel spec, and the notices that channels deliver."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from toolhub.common.specs import Label, Name, ShortText, Spec
from toolhub.notifications.backends.base import ChannelBackend, ResolvedSpec
from toolhub.notifications.backends.registry import CHANNEL_BACKENDS, ChannelKind

Topic = Literal["approvals", "alerts", "checkpoints", "calls"]
Address = Annotated[str, Meta(max_length=254, extra_json_schema={"format": "email"})]


class ChannelSpec(Spec, kw_only=True, frozen=True):
    kind: ChannelKind
    url: Annotated[str, Meta(min_length=1, max_length=2000)]
    secret: ShortText = ""
    allow_private_network: bool = False
    events: list[Topic] = field(default_factory=lambda: ["approvals", "alerts"])
    groups: list[Name] = []
    username: Label | None = None
    sender: Address | None = None
    to: list[Address] = []

    @property
    def backend(self) -> ChannelBackend:
        return CHANNEL_BACKENDS[self.kind]

    def resolve_secrets(self, *, url: str, secret: str) -> ResolvedSpec:
        return ResolvedSpec(url, secret, self.allow_private_network, self.username, self.sender, self.to)


class Notice(msgspec.Struct, kw_only=True):
    type: str
    title: str = ""
    text: str = ""
    link: str = ""
    data: dict[str, Any] = {}
