"""Determines which subject attributes are credentials, from their names and from the templates that use them."""

import re
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec
from django.db import connection

_WORD_BOUNDARY = re.compile(r"[^A-Za-z]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# The patterns match a name in snake case.
_CREDENTIAL_WORD = re.compile(
    r"(?:token|secret|passw(?:or)?d|passphrase|credential|api_?key|jwt|bearer|authorization|cookie)s?(?:_|$)"
)
_METADATA_SUFFIX = re.compile(
    r"_(?:type|kind|name|count|budget|limit|level|scopes?|status|issuer|url|at|in|ttl|expiry|expires|used|consent)$"
)
_CREDENTIAL_SUFFIX = re.compile(
    r"^key$|(?:^|_)(?:auth|oauth|pwd|pat|otp|sig|signature|session(?:_?id)?"
    r"|(?:access|secret|private|session|auth|signing|license|subscription)_?key(?:_id)?)$"
)
_KEY_FIELD = re.compile(r"(?<!idempotency_)(?<!sort_)(?<!partition_)(?<!tenant_)(?<!project_)key$|(?:^|_)pass$")
# The first group is the name or scheme before the placeholder, as in `?api_key={subject.a}` and `Bearer {subject.a}`.
_ATTRIBUTE_PLACEHOLDER = re.compile(r"""(?:(?<![\w-])([\w-]+)["']?[=: ]["' ]*)?\{subject\.([^{}\s"]+)\}""")

_DEFINITIONS = """
    SELECT definition FROM registry_source WHERE strpos(definition, '{subject.') > 0
    UNION SELECT definition FROM registry_toolversion WHERE strpos(definition, '{subject.') > 0
"""
_GENERATION_TTL_S = 0.2


@lru_cache(maxsize=4096)
def is_credential_name(name: str) -> bool:
    snake_name = _to_snake_case(name)
    return bool(
        _CREDENTIAL_SUFFIX.search(snake_name)
        or (_CREDENTIAL_WORD.search(snake_name) and not _METADATA_SUFFIX.search(snake_name))
    )


def find_credential_attributes(definition: Mapping[str, Any]) -> frozenset[str]:
    """Returns the attributes that the `definition` of a source or a tool sends as credentials."""
    http = definition.get("http") or {}
    templates = [
        ("", http.get("path", "")),
        *http.get("headers", {}).items(),
        *(item for section in ("headers", "query", "env") for item in definition.get(section, {}).items()),
    ]
    return frozenset(
        attribute
        for field, template in templates
        for prefix, attribute in _ATTRIBUTE_PLACEHOLDER.findall(template)
        if attribute != "id"
        and (is_credential_name(attribute) or _is_credential_field(field) or _is_credential_field(prefix))
    )


def load_credential_attributes() -> frozenset[str]:
    """Covers every source and every stored tool version, because old records were made by old versions."""
    with connection.cursor() as cursor:
        cursor.execute(_DEFINITIONS)
        return frozenset(
            name for (text,) in cursor.fetchall() for name in find_credential_attributes(msgspec.json.decode(text))
        )


def get_credential_attributes() -> frozenset[str]:
    """Caches `load_credential_attributes`, for code that reads many records outside the call path."""
    return _load_for_generation(_fetch_generation(time.monotonic() // _GENERATION_TTL_S))


@lru_cache(maxsize=1)
def _fetch_generation(interval: float) -> int:
    with connection.cursor() as cursor:
        cursor.execute("SELECT generation FROM audit_instance")
        return int(cursor.fetchone()[0])


@lru_cache(maxsize=1)
def _load_for_generation(generation: int) -> frozenset[str]:
    return load_credential_attributes()


def _is_credential_field(name: str) -> bool:
    return is_credential_name(name) or bool(_KEY_FIELD.search(_to_snake_case(name)))


def _to_snake_case(name: str) -> str:
    return _WORD_BOUNDARY.sub("_", name).strip("_").lower()
