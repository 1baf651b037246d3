"""Authorizes and resolves the `${file:…}` and `${vault:…}` references of a source."""

from collections.abc import Iterator, Mapping

from django.utils.translation import gettext as _
from msgspec.structs import replace

from registry.credentials import build_endpoint, iter_secret_fields
from registry.specs import SourceSpec
from toolhub.common.actors import Actor
from toolhub.common.errors import Problem
from toolhub.common.templating import EXTERNAL_REFERENCE
from toolhub.upstreams.endpoint import Endpoint
from toolhub.upstreams.http.requests import CONTROL_CHARACTER
from toolhub.upstreams.secrets.readers import SecretUnavailable
from toolhub.upstreams.secrets.references import validate_references


def validate_source_references(actor: Actor, before: SourceSpec | None, spec: SourceSpec) -> Iterator[Problem]:
    is_same_destination = before and _get_destination(before) == _get_destination(spec)
    previous_texts = dict(iter_secret_fields(before)) if before and is_same_destination else {}
    for path, text in iter_secret_fields(spec):
        yield from validate_references(actor, path, text, previous_text=previous_texts.get(path, ""))


def build_resolved_endpoint(spec: SourceSpec, unresolved: Endpoint, values: Mapping[str, str]) -> Endpoint:
    """Return `unresolved` with the `values` of its references. Raise SecretUnavailable if one cannot be sent."""
    for path, text in iter_secret_fields(spec):
        for reference in values.keys() & EXTERNAL_REFERENCE.findall(text):
            if "\0" in values[reference] or (path[0] != "env" and CONTROL_CHARACTER.search(values[reference])):
                raise SecretUnavailable(
                    _("Its value contains a line break or a control character."), reference=reference
                )
    endpoint = build_endpoint(spec, unresolved.secrets | dict(values))
    program = endpoint.program and endpoint.program._replace(unresolved=unresolved.program)
    return replace(endpoint, program=program, references=unresolved.references, unresolved=unresolved)


def _get_destination(spec: SourceSpec) -> tuple[object, ...]:
    """Return the settings that determine who receives a secret. Paths count, because a host can have many tenants."""
    auth = spec.auth.to_document() if spec.auth else {}
    urls = {name: value for name, value in auth.items() if name.endswith("_url")}
    return spec.address, spec.allow_private_network, auth.get("type"), urls
