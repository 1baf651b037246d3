"""Subject erasure and retention for bad cases, regression sets and tool examples."""

from datetime import datetime
from typing import Any

import pgtrigger
from django.db import transaction
from django.db.models import Count, Q, QuerySet

from audit.changes import begin_configuration_change, record_change
from audit.consumers import acquire_transaction_lock
from audit.models import Change
from audit.redaction import redact_change_documents
from registry.models import Tool, ToolVersion
from toolhub.calls.erasure_scope import ErasureScope
from toolhub.common.actors import SYSTEM
from toolhub.common.templating import as_text
from toolhub.discovery.digests import hash_example
from toolhub.discovery.models import Embedding
from toolhub.quality.models import Case, ExampleOrigin, Item, Occurrence


def erase_subject(scope: ErasureScope) -> int:
    # Otherwise these consumers could commit a copy of a record that they read before the erasure.
    for consumer in ("misses", "bad cases"):
        acquire_transaction_lock(consumer, wait=True)
    origins = ExampleOrigin.objects.filter(scope.condition)
    for example in set(origins.values_list("text", flat=True)):
        _remove_example(example)
    deleted_count = origins.delete()[0] + Item.objects.filter(scope.condition).delete()[0]
    return deleted_count + _delete_occurrences(Occurrence.objects.filter(scope.condition))


@transaction.atomic
def delete_expired_records(before: datetime) -> None:
    """Delete occurrences and items recorded earlier than `before`.

    Imported items have no `recorded_at` and are kept.
    """
    _delete_occurrences(Occurrence.objects.filter(at__lt=before))
    expired = Item.objects.filter(recorded_at__lt=before)
    for name, count in expired.order_by().values_list("set__name").annotate(Count("id")):
        record_change(actor=SYSTEM, action="updated", kind="set", name=name, after={"cases_removed": count})
    expired.delete()


def _delete_occurrences(occurrences: QuerySet[Occurrence]) -> int:
    Case.objects.filter(answered__in=occurrences).update(answer=None)
    return occurrences.delete()[0]


def _remove_example(example: str) -> None:
    """Remove `example` from every tool version, because a rollback or a diff would otherwise expose it again."""

    def strip_example(definition: dict[str, Any]) -> dict[str, Any]:
        if example not in definition.get("examples", ()):
            return definition
        remaining = [text for text in definition["examples"] if text != example]
        # A stored definition omits defaults, and `apply` compares it as text.
        return {k: remaining if k == "examples" else v for k, v in definition.items() if remaining or k != "examples"}

    literal = as_text([example])[1:-1]
    with begin_configuration_change() as generation, pgtrigger.ignore("registry.ToolVersion:immutable"):
        tool_ids = set()
        for version in ToolVersion.objects.filter(definition__contains=literal):
            if (definition := strip_example(version.definition)) != version.definition:
                ToolVersion.objects.filter(pk=version.pk).update(definition=definition)
                tool_ids.add(version.tool_id)
        for tool in Tool.objects.filter(pk__in=tool_ids):
            Tool.objects.filter(pk=tool.pk).update(definition=strip_example(tool.definition), revision=generation)
    changes = Change.objects.filter(Q(before__contains=literal) | Q(after__contains=literal), kind="tool")
    redact_change_documents(changes, strip_example)
    # A trial of a tool's examples copies them to a set.
    Item.objects.filter(set__name__endswith="-examples", definition__contains=f'"request":{literal}').delete()
    Embedding.objects.filter(digest=hash_example(example)).delete()
