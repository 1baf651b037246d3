"""Extracts secrets from a source's definition, and resolves them again for the call path.

A stored definition contains references such as `Bearer ${SHOP_TOKEN}`, which are safe to display, export and
resubmit.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from django.utils.translation import gettext as _
from msgspec.structs import replace
from yarl import URL

from registry.specs import SourceSpec
from toolhub.common.errors import Invalid, Path, Problem, raise_if_any
from toolhub.common.scrubbing import DISTINCTIVE_LENGTH, Scrubber
from toolhub.common.templating import EXTERNAL_REFERENCE, SECRET_REFERENCE, is_external_name
from toolhub.upstreams.endpoint import Endpoint, Program
from toolhub.upstreams.http.requests import CONTROL_CHARACTER

_CREDENTIAL_NAME = re.compile(
    r"auth(?!or(?!iz))|(?<!sort.)key(?!word)|token|secret|pass|pwd|sig|cookie|credential|session", re.IGNORECASE
)
_DEFINITE_CREDENTIAL_NAME = re.compile(r"authorization|api.?key|token|secret|passw", re.IGNORECASE)
_PLAIN_NAME = re.compile(r"^accept|content-type|user-agent|version|format|lang|locale|region|tenant", re.IGNORECASE)
_SCHEME = re.compile(r"(?:Bearer|Basic|Token|Bot|ApiKey) +", re.IGNORECASE)
_CONTEXT_PLACEHOLDER = re.compile(r"(\{(?:subject|agent|conversation|call)\.[^{}\s\"]+\})")
_PLAIN_VARIABLE = re.compile(r"(?:^|_)(?:path|home|dir|tz|timezone|env|debug|level|port|host|mode)$", re.IGNORECASE)
_DIRECTORY_PATH = re.compile(r"[~.]*(?:/[\w. -]+)+/?")
# A credential within a longer value: a URL, a connection string, or headers as JSON.
_EMBEDDED_SECRET = re.compile(
    r"://[^/@\s:]*:([^/@\s]*)@"
    r"|(?:(?:token|secret|password|pwd|key|authorization)[\"']?\s*[:=][\s\"']*(?:Bearer |Basic )?|Bearer )"
    r"([^\s\"';,&]+)",
    re.IGNORECASE,
)
# Hosted MCP servers often take their key as a path segment.
_RANDOM_PATH_SEGMENT = re.compile(r"(?<=[^/]/)((?=[\w%=+-]*\d)(?=[\w%=+-]*[A-Za-z])[\w%=+-]{20,})(?=/|$)")
_URL_ORIGIN = re.compile(r"(?:[^/]*//)?[^/]*")


def separate_secrets(
    spec: SourceSpec, *, environment: Mapping[str, str], stored: Mapping[str, str], host_changed: bool
) -> tuple[SourceSpec, dict[str, str]]:
    """Return `spec` with its secrets replaced by references, and the secrets by name.

    A reference is resolved from `environment`, or else from `stored` unless `host_changed` is true.
    """
    secrets: dict[str, str] = {}
    problems: list[Problem] = []
    referenced = {name for _path, value in iter_secret_fields(spec) for name in SECRET_REFERENCE.findall(value)}

    def extract_secret(path: Path, literal: str) -> str:
        name = re.sub(r"\W", "_", f"{spec.name}_{path[-1]}", flags=re.ASCII).upper()
        while name in secrets or name in referenced:
            name += "_"
        secrets[name] = literal
        return f"${{{name}}}"

    def protect_value(path: Path, value: str) -> str:
        if names := SECRET_REFERENCE.findall(value):
            for name in names:
                if is_external_name(name):
                    secrets[name] = f"${{{name}}}"
                elif environment_value := environment.get(name, "").strip():
                    secrets[name] = environment_value
                elif name in stored and not (host_changed and stored[name]):
                    secrets[name] = stored[name]
                else:
                    problems.append(Problem(path, _describe_missing_secret(name, was_stored=name in stored)))
        elif path == ("url",):
            value = _RANDOM_PATH_SEGMENT.sub(lambda segment: extract_secret(path, segment[0]), value)
        elif value and path != ("base_url",) and _is_possible_secret(path, value):
            scheme = match[0] if path[0] == "headers" and (match := _SCHEME.match(value)) else ""
            pieces = _CONTEXT_PLACEHOLDER.split(value.removeprefix(scheme))
            value = scheme + "".join(
                extract_secret(path, piece) if piece and index % 2 == 0 else piece for index, piece in enumerate(pieces)
            )
        if path[0] != "env" and any(
            CONTROL_CHARACTER.search(secrets.get(name, "")) for name in SECRET_REFERENCE.findall(value)
        ):
            problems.append(Problem(path, _("must not hold line breaks or control characters.")))
        return value

    public_spec = _map_secret_fields(spec, protect_value)
    raise_if_any(problems)
    return public_spec, secrets


def expand_plain_references(spec: SourceSpec, environment: Mapping[str, str]) -> SourceSpec:
    """Expand references to non-secret values such as hosts and client ids, so that admins can see the destination."""
    problems: list[Problem] = []

    def expand_references(path: Path, text: str) -> str:
        missing = [name for name in SECRET_REFERENCE.findall(text) if not environment.get(name)]
        problems.extend(Problem(path, _describe_missing_secret(name, was_stored=False)) for name in missing)
        return SECRET_REFERENCE.sub(lambda match: environment.get(match[1], "").strip(), text)

    def expand_unless_secret(path: Path, text: str) -> str:
        if EXTERNAL_REFERENCE.search(text):
            return text
        names = " ".join(SECRET_REFERENCE.findall(text))
        values = SECRET_REFERENCE.sub(lambda match: environment.get(match[1], "://:@"), text)
        return (
            text if _is_possible_secret((*path[:-1], f"{path[-1]} {names}"), values) else expand_references(path, text)
        )

    field = spec.address_field
    if any(
        match.start() < len(_URL_ORIGIN.findall(spec.address)[0]) for match in EXTERNAL_REFERENCE.finditer(spec.address)
    ):
        raise Invalid(Problem((field,), _("cannot take its host from a file or from Vault.")))
    address = _URL_ORIGIN.sub(lambda origin: expand_references((field,), origin[0]), spec.address.strip(), count=1)
    auth = spec.auth
    for name in ("authorization_url", "token_url", "client_id", "username", "scope", "audience", "resource"):
        if auth and (value := getattr(auth, name)):
            auth = replace(auth, **{name: expand_references(("auth", name), value)})
    spec = replace(
        _map_program_fields(spec, expand_unless_secret),
        auth=auth,
        cwd=spec.cwd and expand_references(("cwd",), spec.cwd),
        **{field: spec.source_kind.normalize_address(address)},
    )
    raise_if_any(problems)
    return spec


def has_host_changed(before: SourceSpec, after: SourceSpec) -> bool:
    """Return whether `after` sends credentials to a scheme and host that `before` does not."""

    def get_origins(spec: SourceSpec) -> set[tuple[str, str]]:
        urls = [spec.address, *([spec.auth.token_url] if spec.auth and spec.auth.token_url else [])]
        return {(parts.scheme, parts.netloc) for parts in map(urlsplit, urls)}

    return not get_origins(after) <= get_origins(before)


def describe_destination(spec: SourceSpec, secrets: Mapping[str, str]) -> dict[str, Any]:
    """Return the plaintext settings that determine who receives a request. Credential rotation does not change them.

    Credentials are identified by name only, because a tenant id can look as random as a key.
    """

    def resolve_template(path: Path, template: str) -> str:
        names = [str(path[-1]), *map(get_label, SECRET_REFERENCE.findall(template))]
        value = SECRET_REFERENCE.sub(lambda match: secrets[match[1]], template)
        if path[0] == "auth":
            return ""
        if "://" not in value and path != (spec.address_field,) and any(map(_is_credential_name, names)):
            return "".join(_CONTEXT_PLACEHOLDER.findall(template))
        value = SECRET_REFERENCE.sub(resolve_reference, template)
        return _EMBEDDED_SECRET.sub(lambda match: match[0].replace(match[1] or match[2] or "", ""), value)

    def resolve_reference(match: re.Match[str]) -> str:
        value = secrets[match[1]]
        return "" if "://" not in value and _is_credential_name(get_label(match[1])) else value

    def get_label(name: str) -> str:
        """Return the key or the file name of an external reference, whose directory is often called `secrets`."""
        return re.split("[/#]", name)[-1].removeprefix(prefix)

    prefix = spec.name.upper().replace("-", "_")
    resolved = _map_secret_fields(spec, resolve_template)
    auth = resolved.auth
    return {name: getattr(resolved, name) for name in ("address", "command", "cwd", "code", "requirements")} | {
        **({"settings": spec.kind_settings} if spec.kind_settings else {}),
        **({"resource": auth.resource} if auth and auth.resource else {}),
        "account": auth and [auth.username, auth.token_url, auth.client_id, auth.audience, auth.scope],
        **{
            section: {name: value for name, value in getattr(resolved, section).items() if value}
            for section in ("headers", "query", "env")
        },
    }


def _is_credential_name(name: str) -> bool:
    is_plain = _PLAIN_NAME.search(name) or _PLAIN_VARIABLE.search(name)
    return bool(_DEFINITE_CREDENTIAL_NAME.search(name) or (_CREDENTIAL_NAME.search(name) and not is_plain))


def list_missing_auth_fields(spec: SourceSpec) -> list[str]:
    name = "username" if spec.auth and spec.auth.type == "basic" else "client_id"
    return [name] if spec.auth and not spec.auth.is_per_subject and not getattr(spec.auth, name) else []


def build_endpoint(spec: SourceSpec, secrets: dict[str, str]) -> Endpoint:
    """Return the endpoint for `spec`, omitting credentials that have no value yet."""

    def fill_template(template: str | None) -> str:
        return SECRET_REFERENCE.sub(lambda match: secrets[match[1]], template or "")

    def filter_resolvable(templates: dict[str, str]) -> dict[str, str]:
        return {name: text for name, text in templates.items() if all(map(secrets.get, SECRET_REFERENCE.findall(text)))}

    references = tuple(filter(is_external_name, secrets))
    # A definition from an earlier version may contain such text as a literal, which nobody authorized as a reference.
    secrets = {
        match[1]: match[0] for _path, text in iter_secret_fields(spec) for match in EXTERNAL_REFERENCE.finditer(text)
    } | secrets
    auth = None
    if spec.auth and not list_missing_auth_fields(spec):
        auth = replace(
            spec.auth,
            password=fill_template(spec.auth.password),
            client_secret=fill_template(spec.auth.client_secret),
            refresh_token=spec.auth.refresh_token and fill_template(spec.auth.refresh_token),
            resource=_get_resource(spec) if spec.auth.resource is None else spec.auth.resource,
        )
    url = str(URL(SECRET_REFERENCE.sub(lambda match: quote(secrets[match[1]], safe="/:=+%"), spec.address)))
    env = tuple((name, fill_template(value)) for name, value in spec.env.items())
    return Endpoint(
        url=spec.source_kind.normalize_address(url),
        program=Program(tuple(map(fill_template, spec.command)), env, spec.cwd, spec.sandbox)
        if spec.starts_processes
        else None,
        allow_private_network=spec.allow_private_network,
        headers=filter_resolvable(spec.headers),
        query=filter_resolvable(spec.query),
        auth=auth,
        secrets=secrets,
        references=references,
        source=spec.name,
    )


def _get_resource(spec: SourceSpec) -> str | None:
    """Return the default resource indicator, which MCP requires: the server's URL, without any secret in its path."""
    return (spec.url.partition("${")[0].rstrip("/") if "${" in spec.url else spec.url) or None


def build_scrubber(spec: SourceSpec, secrets: Mapping[str, str]) -> Scrubber:
    """Mask only probable credentials.

    Every value with an ambiguous name is stored encrypted, but masking one such as `production` would corrupt
    results.
    """
    return Scrubber(
        variant
        for path, template in iter_secret_fields(spec)
        for name in SECRET_REFERENCE.findall(template)
        if is_external_name(name) or _is_credential(f"{path[-1]} {name.removeprefix(spec.name.upper())}", secrets[name])
        for variant in (secrets[name], _SCHEME.sub("", secrets[name], count=1), *_find_embedded_secrets(secrets[name]))
    )


def _is_credential(names: str, value: str) -> bool:
    if _DEFINITE_CREDENTIAL_NAME.search(names) or _EMBEDDED_SECRET.search(value):
        return True
    looks_random = len(value) >= 24 or (re.search(r"\d", value) and re.search("[A-Za-z]", value))
    return len(value) >= DISTINCTIVE_LENGTH and bool(looks_random or _CREDENTIAL_NAME.search(names))


def _find_embedded_secrets(value: str) -> list[str]:
    candidates = (password or other for password, other in _EMBEDDED_SECRET.findall(value))
    return [secret for secret in candidates if len(secret) >= DISTINCTIVE_LENGTH]


def _is_possible_secret(path: Path, value: str) -> bool:
    name = str(path[-1])
    if (
        _CREDENTIAL_NAME.search(name)
        or _EMBEDDED_SECRET.search(value)
        or ("://" in value and _RANDOM_PATH_SEGMENT.search(value))
    ):
        return True
    if path[0] == "env" and (_PLAIN_VARIABLE.search(name) or _DIRECTORY_PATH.fullmatch(value)):
        return False
    return path[0] != "command" and not (_PLAIN_NAME.search(name) or _CONTEXT_PLACEHOLDER.search(value))


def _describe_missing_secret(name: str, *, was_stored: bool) -> str:
    if is_external_name(name):
        return _("is not a secret, so it cannot use ${{{name}}}.").format(name=name)
    if was_stored:
        return _("needs its secret again, because the source now points at another host (${{{name}}}).").format(
            name=name
        )
    message = _(
        "uses ${{{name}}}, which has no value. Set that variable where you run apply, or write the value itself."
    )
    return message.format(name=name)


def iter_secret_fields(spec: SourceSpec) -> Iterator[tuple[Path, str]]:
    fields: dict[Path, str] = {}
    _map_secret_fields(spec, fields.setdefault)
    return iter(fields.items())


def _map_secret_fields(spec: SourceSpec, transform: Callable[[Path, str], str]) -> SourceSpec:
    auth = spec.auth and replace(
        spec.auth,
        password=spec.auth.password and transform(("auth", "password"), spec.auth.password),
        client_secret=spec.auth.client_secret and transform(("auth", "client_secret"), spec.auth.client_secret),
        refresh_token=spec.auth.refresh_token and transform(("auth", "refresh_token"), spec.auth.refresh_token),
    )
    return replace(
        _map_program_fields(spec, transform),
        headers={name: transform(("headers", name), value) for name, value in spec.headers.items()},
        query={name: transform(("query", name), value) for name, value in spec.query.items()},
        auth=auth,
        **{spec.address_field: transform((spec.address_field,), spec.address)},
    )


def _map_program_fields(spec: SourceSpec, transform: Callable[[Path, str], str]) -> SourceSpec:
    """Apply `transform` to `command` and `env`.

    An argument's path ends in its option name, so that the value of `--token` is recognized as a secret.
    """
    command = []
    for index, argument in enumerate(spec.command):
        option, equals, value = argument.partition("=") if argument.startswith("-") else ("", "", argument)
        previous = spec.command[index - 1] if index else ""
        name = option or (previous if previous.startswith("-") and "=" not in previous else "argument")
        command.append(option + equals + transform(("command", index, name.lstrip("-")), value))
    return replace(
        spec, command=command, env={name: transform(("env", name), value) for name, value in spec.env.items()}
    )
