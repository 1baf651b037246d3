"""Console pages for channels."""

import base64
import os
from typing import Any

from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from toolhub.common.console.configuration import KindDetail, KindEdit
from toolhub.common.console.fields import (
    CheckboxField,
    CommaSeparatedField,
    MultiSelectField,
    SelectField,
    TextField,
    build_name_field,
)
from toolhub.common.console.forms import DocumentForm
from toolhub.common.errors import ToolhubError
from toolhub.notifications.backends.base import EMAIL_FIELDS
from toolhub.notifications.backends.registry import CHANNEL_BACKENDS
from toolhub.notifications.deliveries import send_test_notice
from toolhub.notifications.models import TOPIC_NAMES, Delivery


class ChannelForm(DocumentForm):
    name = build_name_field("reviewers-chat")
    kind = SelectField(gettext_lazy("Kind"), [(kind, backend.label) for kind, backend in CHANNEL_BACKENDS.items()])
    url = TextField(
        gettext_lazy("Address"),
        gettext_lazy("The robot's or webhook's address, which is stored encrypted. For email, smtp://HOST:PORT."),
        code=True,
    )
    secret = TextField(gettext_lazy("Signing secret or password"), gettext_lazy("Stored encrypted."), code=True)
    allow_private_network = CheckboxField(gettext_lazy("The address is inside my network"))
    events = MultiSelectField(gettext_lazy("Tell it of"), list(TOPIC_NAMES.items()))
    groups = CommaSeparatedField(gettext_lazy("Only approvals for the groups"), example=gettext_lazy("all"), code=True)
    username = TextField(gettext_lazy("User name"))
    sender = TextField(gettext_lazy("Sender"), example="toolhub@example.com")
    to = CommaSeparatedField(gettext_lazy("To"), gettext_lazy("If empty, mail goes to those who can act on it."))

    def flatten_document(self, document: dict[str, Any]) -> dict[str, Any]:
        return {"events": ["approvals", "alerts"]} | super().flatten_document(document)

    def build_document(self) -> dict[str, Any]:
        document: dict[str, Any] = {"events": [], **super().build_document()}
        backend = CHANNEL_BACKENDS.get(document.get("kind", ""))
        hidden_fields = [] if backend and backend.has_recipients else [*EMAIL_FIELDS]
        hidden_fields += ["secret"] if backend and not backend.uses_secret else []
        return {name: value for name, value in document.items() if name not in hidden_fields}


class ChannelEdit(KindEdit):
    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs) | {
            "fresh_secret": "whsec_" + base64.b64encode(os.urandom(32)).decode(),
            "kinds_with_recipients": [kind for kind, backend in CHANNEL_BACKENDS.items() if backend.has_recipients],
            "kinds_without_secret": [kind for kind, backend in CHANNEL_BACKENDS.items() if not backend.uses_secret],
        }


class ChannelDetail(KindDetail):
    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        recent_deliveries = Delivery.objects.filter(channel=self.target.name).order_by(F("tried_at").desc())
        return super().get_context_data(**kwargs) | {"deliveries": recent_deliveries[:10]}

    def post(self, request: HttpRequest, name: str) -> HttpResponse:
        delivery = send_test_notice(channel=self.target, address=getattr(request.user, "email", None))
        if delivery.state == Delivery.State.WAITING:
            raise ToolhubError(_("No worker has sent it yet. Is one running?"))
        return self.redirect_to_referrer("" if delivery.error else _("The test was delivered."))
