"""Erases a subject from the keys that are fixed to it."""

from typing import Any

from django.db.models import Q

from audit.models import Change
from audit.redaction import ERASED_SUBJECT, redact_change_documents
from toolhub.access.keys import revoke_key
from toolhub.access.models import Key
from toolhub.common.actors import Actor
from toolhub.common.templating import as_text


def erase_subject_keys(*, actor: Actor, subject: str) -> int:
    """Revoke and redact the keys fixed to `subject`, and return their count.

    They are revoked because a key without a subject could act for any subject.
    """
    # The label of such a key usually names the person.
    replacements = {"subject": ERASED_SUBJECT, "label": ""}
    keys = list(Key.objects.filter(subject=subject))
    for key in keys:
        Key.objects.filter(pk=key.pk).update(**replacements)
        revoke_key(actor=actor, key=key)

    def redact_key(document: dict[str, Any]) -> dict[str, Any]:
        return document | replacements if document.get("subject") == subject else document

    member = as_text({"subject": subject})[1:-1]
    changes = Change.objects.filter(Q(before__contains=member) | Q(after__contains=member), action__startswith="key ")
    redact_change_documents(changes, redact_key)
    return len(keys)
