"""Validates and saves identity providers."""

from collections.abc import Iterator

from django.utils.translation import gettext as _
from yarl import URL

from audit import changes
from toolhub.access.models import IdentityProvider
from toolhub.access.specs import IdentityProviderSpec
from toolhub.common.actors import Actor
from toolhub.common.addresses import get_host_rejection_reason
from toolhub.common.errors import Problem, raise_if_any


def save_identity_provider(*, actor: Actor, spec: IdentityProviderSpec, revision: int | None) -> bool:
    with changes.begin_configuration_change():
        provider = changes.load_for_edit(IdentityProvider, spec.name, revision)
        raise_if_any(validate_identity_provider(spec))
        return changes.save_spec(actor=actor, target=provider, spec=spec)


def validate_identity_provider(spec: IdentityProviderSpec) -> Iterator[Problem]:
    # With `jwks_url`, `issuer` is only compared with the `iss` claim, so it need not be a URL.
    field, url = ("jwks_url", spec.jwks_url) if spec.jwks_url else ("issuer", spec.issuer)
    if reason := get_url_rejection_reason(url, allow_private=spec.allow_private_network):
        yield Problem((field,), reason)
    for name in sorted(spec.attributes.keys() & {"id", "verified"}):
        yield Problem(("attributes", name), _("is set by Toolhub. Choose another attribute name."))


def get_url_rejection_reason(text: str, *, allow_private: bool) -> str:
    """Return why signing keys must not be fetched from the URL `text`, or ""."""
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or " " in url.host or url.user or url.password:
        return _("must be a full address without credentials, such as https://login.example.com.")
    if url.scheme == "http" and not allow_private:
        return _("must use https, unless allow_private_network is set.")
    return get_host_rejection_reason(url.host, allow_private=allow_private)
