"""Reads the untrusted JSON of a model's message."""

from typing import Any

from django.utils.translation import gettext as _

from toolhub.common.errors import Invalid, Problem
from toolhub.common.strict_json import escape_unstorable


def unwrap_message(value: Any, choices_key: str, message_key: str, *reason_keys: str) -> tuple[dict[str, Any], Any]:
    """Return the message and its stop reason, if present. `value` is a response, a choice or a bare message."""
    choice = as_object(value)
    if choices_key in choice:
        choice = next(iter(get_items(choice, choices_key)), {})
    stop_reason = next(filter(None, map(choice.get, reason_keys)), None)
    return as_object(choice.get(message_key)) or choice, stop_reason


def get_items(message: Any, key: str) -> list[dict[str, Any]]:
    """Return the objects under `key`.

    Raise Invalid for another vendor's format, which would appear to have no calls.
    """
    items = message.get(key) if isinstance(message, dict) else message
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        error_message = _("must be the model's message in this format, with a list of objects under “{key}”.")
        raise Invalid(Problem(("message",), error_message.format(key=key)))
    return items


def as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_text(value: Any) -> str:
    return escape_unstorable(value) if isinstance(value, str) else ""
