"""Validates and saves notification channels."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType

from django.contrib.auth.models import Group
from django.utils.translation import gettext as _
from msgspec.structs import replace

from audit import changes
from toolhub.common.actors import Actor
from toolhub.common.addresses import get_host_rejection_reason
from toolhub.common.encryption import encrypt_value
from toolhub.common.errors import Invalid, Problem, raise_if_any
from toolhub.common.kinds import Kind
from toolhub.common.permissions import ALL_PERMISSIONS
from toolhub.common.templating import EXTERNAL_REFERENCE, SECRET_REFERENCE, is_external_name
from toolhub.notifications.backends.base import parse_origin
from toolhub.notifications.models import Channel
from toolhub.notifications.specs import ChannelSpec
from toolhub.upstreams.secrets.references import validate_references


def save_channel(
    *, actor: Actor, spec: ChannelSpec, revision: int | None, environment: Mapping[str, str] = MappingProxyType({})
) -> bool:
    with changes.begin_configuration_change():
        channel = changes.load_for_edit(Channel, spec.name, revision)
        stored, previous_definition = channel.secrets, channel.definition or {}
        reusable_secrets = {
            field: stored[field] for field in stored if previous_definition.get(field) == getattr(spec, field)
        }
        url = _resolve_secret(spec, "url", environment, reusable_secrets)
        if stored and _get_origin(url) != _get_origin(stored["url"]):
            reusable_secrets = {}
        secrets = {"url": url, "secret": _resolve_secret(spec, "secret", environment, reusable_secrets)}
        is_same_destination = url == stored.get("url") and _get_route(spec) == _get_route(channel.spec)
        for field in secrets:
            previous_text = previous_definition.get(field, "") if is_same_destination else ""
            raise_if_any(validate_references(actor, (field,), getattr(spec, field), previous_text=previous_text))
        raise_if_any(_validate_channel(spec, **secrets))
        if spec.events != ["calls"] and channel.pk and channel.find_dependents(actor.permissions):
            raise Invalid(Problem(("events",), _("must stay [calls] while an agent uses this channel.")))
        channel.encrypted_secrets = encrypt_value(secrets)
        public_spec = replace(
            spec,
            url=_build_secret_reference(spec, "url") if spec.backend.is_url_secret else url,
            secret=_build_secret_reference(spec, "secret"),
        )
        replaced_fields = [field for field in stored if stored[field] != secrets[field]]
        return changes.save_spec(
            actor=actor,
            target=channel,
            spec=public_spec,
            notes={"secrets_replaced": replaced_fields} if replaced_fields else None,
        )


def get_channel_warnings(spec: ChannelSpec) -> list[str]:
    channel = Channel.get_by_name(spec.name, ALL_PERMISSIONS)
    if rejection_reason := get_host_rejection_reason(channel.host, allow_private=spec.allow_private_network):
        return [_("Its notifications will be refused. {why}").format(why=rejection_reason)]
    if unknown_groups := set(spec.groups) - {"user", *Group.objects.values_list("name", flat=True)}:
        return [_("Nobody is in the group “{name}” yet.").format(name=name) for name in sorted(unknown_groups)]
    last_delivery = channel.last_delivery
    return (
        [_("Its last delivery failed. {why}").format(why=last_delivery.error)]
        if last_delivery and last_delivery.error
        else []
    )


def _get_origin(url: str) -> object:
    """A URL with an external reference has no known origin, so it only equals itself."""
    return url if EXTERNAL_REFERENCE.search(url) else parse_origin(url)


def _get_route(spec: ChannelSpec) -> tuple[object, ...]:
    return spec.kind, spec.allow_private_network, spec.username


def _resolve_secret(
    spec: ChannelSpec, field: str, environment: Mapping[str, str], reusable_secrets: Mapping[str, str]
) -> str:
    text = str(getattr(spec, field)).strip()
    missing_names = [
        name for name in SECRET_REFERENCE.findall(text) if not (environment.get(name) or is_external_name(name))
    ]
    if not missing_names:
        return SECRET_REFERENCE.sub(
            lambda match: match[0] if is_external_name(match[1]) else environment[match[1]].strip(), text
        )
    if field not in reusable_secrets:
        message = _("needs the value of ${{{name}}}. A stored secret is kept only while the host stays the same.")
        raise Invalid(Problem((field,), message.format(name=missing_names[0])))
    return reusable_secrets[field]


def _build_secret_reference(spec: ChannelSpec, field: str) -> str:
    text = str(getattr(spec, field)).strip()
    name = f"{spec.name}_{field}".replace("-", "_").upper()
    return text if not text or SECRET_REFERENCE.search(text) else f"${{{name}}}"


def _validate_channel(spec: ChannelSpec, url: str, secret: str) -> Iterator[Problem]:
    # The value of an external reference is validated at each delivery.
    deferred_paths = [(field,) for field, text in (("url", url), ("secret", secret)) if EXTERNAL_REFERENCE.search(text)]
    if not spec.backend.uses_secret and ("secret",) in deferred_paths:
        deferred_paths.remove(("secret",))
    if not spec.backend.is_url_secret and ("url",) in deferred_paths:
        yield Problem(
            ("url",),
            _("is not a secret, so it cannot use ${{{name}}}.").format(name=EXTERNAL_REFERENCE.findall(url)[0]),
        )
    for problem in spec.backend.validate_spec(spec.resolve_secrets(url=url, secret=secret)):
        if problem.path not in deferred_paths:
            yield problem
    if "calls" in spec.events and (not spec.backend.accepts_call_events or spec.events != ["calls"]):
        yield Problem(("events",), _("can hold “calls” only alone, and only for a webhook."))


CHANNELS = Kind(
    "channels", Channel, ChannelSpec, save_channel, changes.delete_object, get_channel_warnings, reads_environment=True
)
