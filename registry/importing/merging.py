"""Merges upstream changes into a definition while preserving an admin's edits."""

from typing import Any

_ABSENT: Any = object()
# Lists that are merged as sets. `enum` is excluded: if an admin narrowed it, new values must not be added.
_SETS = ("required", "secret_parameters", "tags")


def merge_three_way(old: Any, current: Any, new: Any) -> Any:
    """Apply the upstream change from `old` to `new` to `current`. On a conflict, `current` takes precedence."""
    if current == old:
        return new
    if new == old or not all(isinstance(value, dict) for value in (old, current, new)):
        return current
    values = {
        key: (_merge_sets if key in _SETS else merge_three_way)(
            *(version.get(key, _ABSENT) for version in (old, current, new))
        )
        for key in new | current
    }
    return {key: value for key, value in values.items() if value is not _ABSENT}


def apply_overrides(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """A complete schema or binding in `overrides` replaces the one in `base`. A partial one is merged into it."""
    marker_keys = {"parameters": "type", "http": "method", "mcp": "name"}
    return base | {
        name: _merge_recursively(base.get(name), value)
        if isinstance(value, dict) and name in marker_keys and marker_keys[name] not in value
        else value
        for name, value in overrides.items()
    }


def _merge_sets(*versions: Any) -> Any:
    lists: list[Any] = [[] if version is _ABSENT else version for version in versions]
    old, current, new = lists
    if old in (current, new) or not all(isinstance(version, list) for version in lists):
        return merge_three_way(*versions)
    retained = [name for name in current if name in new or name not in old]
    return retained + [name for name in new if name not in old and name not in current]


def _merge_recursively(base: Any, value: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(value, dict)):
        return value
    return base | {key: _merge_recursively(base.get(key), item) for key, item in value.items()}
