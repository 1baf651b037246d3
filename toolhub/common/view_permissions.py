"""Every page and API route declares the permission that it requires. Each permission is a property of the user."""

from typing import Any, Literal

from toolhub.common.actors import Actor, Via

PermissionName = Literal["is_active", "may_view", "may_edit", "may_configure", "may_audit", "may_settle", "may_reveal"]


def has_permission(user: Any, permission: PermissionName) -> bool:
    return bool(getattr(user, permission, False))


def can_access_view(user: Any, view: object, method: str | None) -> bool:
    """Deny access to a view without `required_permission`. Unsafe methods also need its `write_permission`, if set."""
    permission = getattr(view, "required_permission", None)
    write_permission = None if method in ("GET", "HEAD", "OPTIONS") else getattr(view, "write_permission", None)
    return (
        permission is not None
        and has_permission(user, permission)
        and (write_permission is None or has_permission(user, write_permission))
    )


def build_actor(user: Any, via: Via) -> Actor:
    return Actor(user.get_username(), via, user.effective_permissions)
