"""Base page that creates, rotates and revokes API keys."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from toolhub.access import keys
from toolhub.access.forms import KeyForm
from toolhub.common.console.pages import Page, get_object_or_raise
from toolhub.common.errors import Invalid


class KeysPage(Page):
    """A new key appears only in the response to its POST. Its plaintext is never stored."""

    target: Any

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        defaults = {
            "keys": self.target.keys.all(),
            "key_form": KeyForm(permissions=self.permissions),
            "site": settings.TOOLHUB_URL,
            "may_make_keys": self.target.kind == "agent" or self.target == self.request.user,
        }
        return super().get_context_data(**defaults | kwargs)

    def post(self, request: HttpRequest, **kwargs: Any) -> HttpResponse:
        action, _colon, key_id = request.POST.get("key", "").partition(":")
        if action in ("rotate", "revoke"):
            key = get_object_or_raise(self.target.keys.all(), pk=int(key_id) if key_id.isdecimal() else 0)
            if action == "rotate":
                return self.render_page(new_key=keys.rotate_key(actor=self.actor, key=key)[1], rotated=True)
            keys.revoke_key(actor=self.actor, key=key)
            return self.redirect_to_referrer(_("The key is revoked."))
        form = KeyForm(request.POST, permissions=self.permissions)
        try:
            if form.is_valid():
                options = keys.KeyOptions.parse(form.build_document())
                return self.render_page(
                    new_key=keys.create_key(actor=self.actor, holder=self.target, options=options)[1]
                )
        except Invalid as error:
            form.add_error_problems(error)
        return self.render_page(key_form=form)
