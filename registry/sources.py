"""Validates and saves sources."""

from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from types import MappingProxyType

from django.utils.translation import gettext as _
from yarl import URL

from audit import changes
from registry import credentials
from registry.external_secrets import validate_source_references
from registry.guards import check_source_edit
from registry.models import Source
from registry.specs import SourceSpec
from toolhub.common.actors import Actor
from toolhub.common.addresses import get_host_rejection_reason
from toolhub.common.encryption import decrypt_value, encrypt_value
from toolhub.common.errors import Invalid, Path, Problem, format_suggestion, raise_if_any
from toolhub.common.permissions import ALL_PERMISSIONS
from toolhub.common.templating import CONTEXT_NAMES, EXTERNAL_REFERENCE, find_placeholders, is_context_name
from toolhub.upstreams.endpoint import Auth
from toolhub.upstreams.http.requests import validate_headers
from toolhub.upstreams.kinds import SOURCE_KINDS
from toolhub.upstreams.settings import CODE_FIELDS, CONNECTION_FIELDS, SESSION_FIELDS

_CLIENT_FIELDS = {"client_id", "client_secret", "scope", "audience", "resource", "client_authentication"}
# For each type, its required fields and its optional fields.
AUTH_FIELDS = {
    "basic": (set(), {"username", "password"}),
    "oauth2": ({"token_url", "client_secret"}, _CLIENT_FIELDS | {"refresh_token"}),
    "user_oauth2": ({"authorization_url", "token_url", "client_id"}, _CLIENT_FIELDS),
    "user_token": (set(), set()),
    "token_exchange": ({"token_url", "client_id"}, _CLIENT_FIELDS),
}


def save_source(
    *,
    actor: Actor,
    spec: SourceSpec,
    revision: int | None,
    environment: Mapping[str, str] = MappingProxyType({}),
    unset: Iterable[str] = (),
) -> bool:
    """Only the command line passes `environment`: the server's variables must never be readable from the browser.

    `unset` names the secrets that an admin has not entered yet.
    """
    _check_required_settings(spec)
    with changes.begin_configuration_change():
        source = changes.load_for_edit(Source, spec.name, revision)
        stored = (decrypt_value(source.encrypted_secrets) if source.pk else {}) | dict.fromkeys(unset, "")
        spec = credentials.expand_plain_references(spec, environment)
        check_source_edit(actor, source, spec)
        raise_if_any([*_validate_change(actor, source.spec if source.pk else None, spec), *_validate_source(spec)])
        raise_if_any(validate_source_references(actor, source.spec if source.pk else None, spec))
        host_changed = bool(source.pk) and credentials.has_host_changed(source.spec, spec)
        spec, secrets = credentials.separate_secrets(
            spec, environment=environment, stored=stored, host_changed=host_changed
        )
        raise_if_any(_validate_templates(spec))
        source.encrypted_secrets = encrypt_value(secrets)
        replaced = sorted(name for name, value in secrets.items() if stored.get(name, value) != value)
        notes = {"secrets_replaced": replaced} if replaced else None
        return changes.save_spec(actor=actor, target=source, spec=spec, notes=notes)


def list_source_warnings(spec: SourceSpec) -> list[str]:
    rejection_reason = get_host_rejection_reason(URL(spec.address).host or "", allow_private=spec.allow_private_network)
    warnings = [_("Its calls will be refused. {why}").format(why=rejection_reason)] if rejection_reason else []
    secrets = decrypt_value(Source.get_by_name(spec.name, ALL_PERMISSIONS).encrypted_secrets)
    if missing := [
        f"${{{name}}}" for name, value in secrets.items() if not value
    ] + credentials.list_missing_auth_fields(spec):
        message = _("Its calls go without credentials until these are entered: {names}.")
        warnings.append(message.format(names=", ".join(missing)))
    return warnings


def _validate_source(spec: SourceSpec) -> Iterator[Problem]:
    kind, provided_fields = spec.source_kind, spec.to_document().keys()
    for name in sorted(provided_fields & (CONNECTION_FIELDS | CODE_FIELDS) - kind.get_shared_fields(spec)):
        advice = _("HTTP takes base_url. MCP takes url, or else command and env. Python takes code.")
        yield Problem((name,), f"{_('does not belong here.')} {advice}")
    for name in sorted(provided_fields & SOURCE_KINDS.keys() - {kind.name}):
        message = _("does not fit {source}, whose kind is {kind}.")
        yield Problem((name,), message.format(source=spec.name, kind=kind.name))
    for name in sorted(() if kind.has_sessions else provided_fields & SESSION_FIELDS):
        yield Problem((name,), _("applies only to an MCP source."))
    yield from kind.validate_source(spec)
    if not spec.has_address:
        return
    path = (spec.address_field,)
    if not spec.address:
        yield Problem(path, _("is required."))
        return
    yield from validate_url(spec.address, path, kind.url_schemes)
    address = EXTERNAL_REFERENCE.sub("", spec.address)
    if "?" in address or "#" in address or find_placeholders(address):
        yield Problem(path, _("must not hold a query or a placeholder. Use “query”, or the tool's path."))
    yield from validate_headers(spec.headers, "headers")
    if spec.auth:
        yield from _validate_auth(spec.auth, spec)


def _check_required_settings(spec: SourceSpec) -> None:
    """Raise Invalid if `spec` omits its kind's settings although some of them have no default."""
    settings_type = spec.source_kind.spec_type
    if settings_type and getattr(spec, spec.kind) is None:
        try:
            settings_type.parse({})
        except Invalid as error:
            raise Invalid(*(problem.add_path_prefix(spec.kind) for problem in error.problems)) from None


def _validate_change(actor: Actor, before: SourceSpec | None, spec: SourceSpec) -> Iterator[Problem]:
    if before and before.kind != spec.kind:
        yield Problem(("kind",), _("cannot be changed. Add another source instead."))
    get_program_fields = attrgetter("command", "env", "cwd", "sandbox", *CODE_FIELDS)
    is_unchanged = before and get_program_fields(spec) == get_program_fields(before)
    if spec.starts_processes and not is_unchanged and actor.via not in ("apply", "command"):
        message = _("starts a process on the server, so it can only be set with `toolhub apply` or `toolhub import`.")
        yield Problem(("command" if spec.command else "code",), message)


def validate_url(text: str, path: Path, schemes: tuple[str, ...] = ("http", "https")) -> Iterable[Problem]:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in schemes or not url.host or " " in url.host:
        return [Problem(path, _("must be a full address, such as https://api.example.com."))]
    if url.user or url.password:
        return [Problem(path, _("must not hold a user name or password. Put them under “auth”."))]
    rejection_reason = get_host_rejection_reason(url.host, allow_private=True)
    return [Problem(path, rejection_reason)] if rejection_reason else []


def _validate_auth(auth: Auth, spec: SourceSpec) -> Iterator[Problem]:
    required, optional = AUTH_FIELDS[auth.type]
    provided_fields = {name for name, value in auth.to_document().items() if value} - {"type"}
    if auth.type == "user_oauth2" and spec.kind == "mcp" and not (auth.authorization_url or auth.token_url):
        # The endpoints are discovered, and a client is registered unless one is configured.
        required = {"client_id"} if auth.client_secret else set()
    if auth.is_per_subject and spec.session == "shared":
        yield Problem(("session",), _("cannot be shared, because each subject has their own credential."))
    # A public client has a refresh token and no secret.
    for name in sorted(required - provided_fields - ({"client_secret"} if auth.refresh_token else set())):
        yield Problem(("auth", name), _("is required for {type} authentication.").format(type=auth.type))
    for name in sorted(provided_fields - required - optional):
        yield Problem(("auth", name), _("is not used by {type} authentication.").format(type=auth.type))
    for name in ("authorization_url", "token_url"):
        if url := getattr(auth, name):
            yield from validate_url(url, ("auth", name))
    if any(name.lower() == "authorization" for name in spec.headers):
        yield Problem(("auth",), _("would replace the Authorization header. Keep one of the two."))


def _validate_templates(spec: SourceSpec) -> Iterator[Problem]:
    for section, templates in (("headers", spec.headers), ("query", spec.query)):
        for key, template in templates.items():
            for name in find_placeholders(template):
                if not is_context_name(name):
                    message = _("uses {{{name}}}, which a source cannot fill.").format(name=name)
                    yield Problem((section, key), message + format_suggestion(name, CONTEXT_NAMES))
