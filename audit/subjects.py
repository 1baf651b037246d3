"""The origin of a subject, which is part of its identity. A subject that the host stated has the origin ""."""

from django.utils.translation import gettext as _

# A signed-in Toolhub user, and the prefix of an identity provider's name.
USER_ORIGIN, PROVIDER_ORIGIN = "user", "provider:"


def build_subject_key(subject: str, origin: str) -> str:
    """Return the input of per-subject digests. A stated subject cannot contain NUL, so no two origins collide."""
    return f"{origin}\0{subject}" if origin else subject


def format_subject_alias(subject: str, origin: str) -> str:
    """Return the entry of `UserSpec.subjects` that links a user to this subject."""
    return f"{origin}:{subject}" if origin.startswith(PROVIDER_ORIGIN) else subject


def describe_origin(origin: str) -> str:
    if origin.startswith(PROVIDER_ORIGIN):
        return _("verified by {provider}").format(provider=origin.removeprefix(PROVIDER_ORIGIN))
    return _("signed in to Toolhub") if origin == USER_ORIGIN else _("stated by the host")
