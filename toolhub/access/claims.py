"""Reads the claims of an identity provider's token."""

from typing import Any


def get_claim(claims: dict[str, Any], name: str) -> Any:
    """Return the claim `name`, or None. If no claim has that exact name, `name` is a path such as `realm.roles`."""
    value: Any = claims
    for segment in [name] if name in claims else name.split("."):
        value = value.get(segment) if isinstance(value, dict) else None
    return value
