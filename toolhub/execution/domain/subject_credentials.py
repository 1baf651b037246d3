"""Keeps the credentials among a subject's attributes out of call records, except in encrypted form."""

import re
from collections.abc import Callable, Collection
from typing import Any

from audit.records import Error, Payload
from registry.credential_attributes import get_credential_attributes, is_credential_name
from toolhub.common.encryption import decrypt_value, encrypt_value
from toolhub.common.scrubbing import DISTINCTIVE_LENGTH, MASK, Scrubber, iter_leaf_strings

_AUTH_SCHEME = re.compile(r"^(?:Bearer|Basic|Token|Bot|ApiKey) +", re.IGNORECASE)


def mask_attributes(attributes: dict[str, Any], credential_names: Collection[str]) -> tuple[dict[str, Any], list[str]]:
    """Returns `attributes` with each credential masked, and the values that were masked.

    An attribute is a credential if it is in `credential_names`, or if it or a nested field is named like one.
    """
    secrets: list[str] = []

    def mask_value(name: str, value: Any, *, is_sent_as_credential: bool = False) -> Any:
        # A flag or a counter, such as `has_token` or `max_tokens`, is not a credential.
        is_counter = not isinstance(value, str | dict | list) and len(str(value)) < DISTINCTIVE_LENGTH
        if value not in ("", MASK) and (is_sent_as_credential or (not is_counter and is_credential_name(name))):
            secrets.extend(_find_secrets(value))
            return MASK
        if isinstance(value, dict):
            return {key: mask_value(key, item) for key, item in value.items()}
        return [mask_value("", item) for item in value] if isinstance(value, list) else value

    masked = {
        name: mask_value(name, value, is_sent_as_credential=name in credential_names)
        for name, value in attributes.items()
    }
    if secrets:
        # Another attribute may repeat a credential.
        masked = Scrubber(secret for secret in secrets if len(secret) >= DISTINCTIVE_LENGTH).scrub_value(masked)
    return masked, secrets


def decrypt_attributes(payload: Payload) -> dict[str, Any]:
    return decrypt_value(payload.encrypted_attributes) if payload.encrypted_attributes else payload.subject_attributes


def scrub_error(error: Error, scrub_text: Callable[[str], str]) -> None:
    error.message = scrub_text(error.message)
    for field in error.fields:
        field.message = scrub_text(field.message)
    for violation in error.violations or ():
        violation.message = scrub_text(violation.message)


def mask_payload_credentials(payload: Payload, credential_names: Collection[str]) -> None:
    """Masks the credentials that `payload` holds in plaintext, in place. The `encrypted_` fields keep the values."""
    masked, secrets = mask_attributes(payload.subject_attributes, credential_names)
    if not secrets:
        return
    scrubber = Scrubber(secrets)
    payload.encrypted_attributes = payload.encrypted_attributes or encrypt_value(payload.subject_attributes)
    payload.subject_attributes = masked
    if (arguments := scrubber.scrub_value(payload.arguments)) != payload.arguments:
        payload.encrypted_arguments = payload.encrypted_arguments or encrypt_value(payload.arguments)
        payload.arguments = arguments
    for name in (
        "request",
        "arguments_sent",
        "repairs",
        "notices",
        "content",
        *(() if payload.binary else ("data", "withheld_data")),
    ):
        setattr(payload, name, scrubber.scrub_value(getattr(payload, name)))
    for decision in payload.decisions:
        decision.scrub_detail(scrubber.scrub_text)
    if payload.upstream:
        payload.upstream.headers = scrubber.scrub_value(payload.upstream.headers)
    if payload.approval:
        payload.approval.summary = scrubber.scrub_text(payload.approval.summary)
    if payload.error:
        scrub_error(payload.error, scrubber.scrub_text)
    payload.input_is_showable = False


def mask_stored_payload(payload: Payload) -> Payload:
    """A sealed record is immutable, so an attribute that it stored in plaintext is masked each time it is read."""
    if payload.subject_attributes:
        mask_payload_credentials(payload, get_credential_attributes())
    return payload


def _find_secrets(value: Any) -> list[str]:
    """An upstream may echo a credential without its scheme, or one cookie of several."""
    if isinstance(value, dict):
        return [
            secret for name, item in value.items() for secret in _find_secrets(item) if _is_secret_field(name, secret)
        ]
    return [
        secret
        for text in iter_leaf_strings(value)
        for secret in (text, _AUTH_SCHEME.sub("", text), *re.findall(r"=([^=;,&\s]{16,}=*)", text))
    ]


def _is_secret_field(name: str, value: str) -> bool:
    """A credential object also has fields such as `token_type: Bearer`, which must not be scrubbed from results."""
    return len(value) >= DISTINCTIVE_LENGTH or is_credential_name(name)
