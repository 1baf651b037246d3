"""Creates, edits and exports regression sets."""

import hashlib
import random
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest

from django.db import transaction
from django.utils.translation import gettext as _

from audit.changes import record_change
from audit.records import INTERNAL_ENTRY_POINTS, CallMetadata
from registry.models import Tool
from toolhub.common.actors import Actor
from toolhub.common.console.pages import get_object_or_raise
from toolhub.common.errors import Conflict, Invalid, Problem
from toolhub.common.schemas import format_list
from toolhub.common.strict_json import escape_unstorable
from toolhub.common.templating import as_text
from toolhub.execution.domain.requests import AuditRecord
from toolhub.execution.models import CallEntry, Feedback
from toolhub.execution.storage.scans import iter_record_batches
from toolhub.quality.models import Case, Item, Occurrence, RegressionSet
from toolhub.quality.secret_filter import SecretFilter
from toolhub.quality.specs import ItemSpec, Sample, SetSettings, Step

MAX_ITEMS = 20_000
_SAMPLE_POPULATION_SIZE = 10_000


@dataclass
class Added:
    added: int
    already_there: int
    unknown_tools: list[str]

    def __str__(self) -> str:
        text = _("Cases added: {added:,}. Already there: {there:,}.").format(added=self.added, there=self.already_there)
        unknown = _("No tool has these names, so their cases will fail: {names}.")
        return f"{text} {unknown.format(names=format_list(self.unknown_tools))}" if self.unknown_tools else text


def get_set(name: str) -> RegressionSet:
    return get_object_or_raise(RegressionSet.objects.all(), name=escape_unstorable(name))


@transaction.atomic
def save_set(*, actor: Actor, settings: SetSettings) -> RegressionSet:
    if not actor.permissions.is_admin and RegressionSet.objects.filter(name=settings.name).exists():
        _reject_if_required(settings.name)
    regression_set, is_new = RegressionSet.objects.update_or_create(
        name=settings.name, defaults={"pass_percent": settings.pass_percent}
    )
    _record_set_change(
        actor, regression_set, "created" if is_new else "updated", {"pass_percent": settings.pass_percent}
    )
    return regression_set


@transaction.atomic
def delete_set(*, actor: Actor, regression_set: RegressionSet) -> None:
    _reject_if_required(regression_set.name)
    _record_set_change(actor, regression_set, "deleted", None)
    regression_set.delete()


@transaction.atomic
def add_items(
    *,
    actor: Actor,
    name: str,
    specs: Iterable[ItemSpec],
    case: Case | None = None,
    origins: Iterable[CallMetadata | Occurrence | None] = (),
) -> Added:
    """Add `specs` to the set `name`, creating it if necessary.

    `origins` has the record that each spec was copied from.
    """
    regression_set = (
        RegressionSet.objects.select_for_update().filter(name=SetSettings.parse({"name": name}).name).first()
    )
    regression_set = regression_set or save_set(actor=actor, settings=SetSettings(name=name))
    secret_filter, names, items, unknown_tools = SecretFilter(), _get_tool_name_map(), [], set()
    for spec, origin in zip_longest(specs, origins):
        document = secret_filter.mask_document(spec.to_document())
        for step in document.get("steps", ()):
            unknown_tools |= {step["tool"]} - names.keys()
            step["tool"] = names.get(step["tool"], step["tool"])
        digest = hashlib.sha256(as_text(document).encode()).hexdigest()
        item = Item(set=regression_set, digest=digest, definition=document, subject=spec.subject, case=case)
        if origin:
            item.agent, item.conversation, item.recorded_at = origin.agent, origin.conversation, origin.at
        items.append(item)
    if case:
        # A second review of the same request replaces the first.
        requests = {"", *(item.definition.get("request") for item in items)}
        for previous_item in regression_set.items.filter(case=case).exclude(digest__in=[item.digest for item in items]):
            if previous_item.definition.get("request", "") in requests:
                remove_item(actor=actor, item=previous_item)
    count_before = regression_set.items.count()
    Item.objects.bulk_create(items, batch_size=1000, ignore_conflicts=True)
    if (count_after := regression_set.items.count()) > MAX_ITEMS:
        raise build_item_limit_error()
    if count_after > count_before:
        regression_set.save()
        _record_set_change(actor, regression_set, "updated", {"cases_added": count_after - count_before})
    return Added(count_after - count_before, len(items) - count_after + count_before, sorted(unknown_tools))


@transaction.atomic
def remove_item(*, actor: Actor, item: Item) -> None:
    if not actor.permissions.is_admin:
        _reject_if_required(item.set.name)
    item.delete()
    item.set.save()
    _record_set_change(actor, item.set, "updated", {"cases_removed": 1})


def build_item_limit_error() -> Invalid:
    return Invalid(Problem((), _("A set holds at most {limit:,} cases.").format(limit=MAX_ITEMS)))


def sample_traffic(*, actor: Actor, name: str, options: Sample) -> Added:
    """Add a random sample of recent requests to the set `name`.

    The calls of one request form one case. A request is skipped if any of its calls failed or got negative feedback,
    or if the audit log lacks a part of a call in its conversation.
    """
    calls = CallEntry.objects.exclude(door__in=INTERNAL_ENTRY_POINTS).filter(replay_of=None)
    calls = calls.filter(agent=options.agent) if options.agent else calls
    recent_ids = (calls.filter(tool=options.tool) if options.tool else calls).values_list("id", flat=True)[
        :_SAMPLE_POPULATION_SIZE
    ]
    negative_feedback_ids = {str(pk) for pk in Feedback.objects.filter(is_good=False).values_list("call_id", flat=True)}
    turns: dict[tuple[str, ...], list[AuditRecord]] = defaultdict(list)
    incomplete_conversations = set()
    for batch in iter_record_batches(CallEntry.objects.filter(id__in=list(recent_ids))):
        for metadata, payload in batch:
            conversation = metadata.agent, metadata.subject_key, metadata.conversation or metadata.id
            if payload.store_payloads != "all" or "arguments" in payload.reduced_fields:
                incomplete_conversations.add(conversation)
            elif payload.request:
                turns[*conversation, payload.request].append(AuditRecord(metadata, payload))
    successful_turns = [
        turn
        for key, turn in turns.items()
        if len(turn) <= 20
        and key[:-1] not in incomplete_conversations
        and all(
            call_metadata.status in ("success", "empty") and call_metadata.id not in negative_feedback_ids
            for call_metadata, _payload in turn
        )
    ]
    if not successful_turns and incomplete_conversations:
        raise Conflict(_("No recent request can be sampled. The audit log masks or omits parts of their calls."))
    if not successful_turns:
        raise Conflict(_("No recent call succeeded with the user's request beside it. Hosts pass that as “request”."))
    sampled_turns = random.sample(successful_turns, min(options.size, len(successful_turns)))
    return add_items(
        actor=actor,
        name=name,
        specs=map(_build_item_spec, sampled_turns),
        origins=[turn[0].metadata for turn in sampled_turns],
    )


def export_set(actor: Actor, name: str) -> list[ItemSpec]:
    regression_set = get_set(name)
    _record_set_change(actor, regression_set, "exported", None)
    return [item.spec for item in regression_set.items.all()]


def _reject_if_required(name: str) -> None:
    definitions = Tool.objects.filter(live__isnull=False).values_list("live__definition", flat=True)
    if dependent_tools := [tool["name"] for tool in definitions if tool.get("required_set") == name]:
        message = _("These tools must pass this set, so it cannot be deleted, and only an admin can ease it: {names}.")
        raise Conflict(message.format(names=format_list(dependent_tools)))


def _build_item_spec(turn: list[AuditRecord]) -> ItemSpec:
    metadata, payload = turn[0]
    steps = [
        Step(
            tool=call_metadata.tool,
            arguments={name: (call_payload.arguments or {})[name] for name in call_payload.passed},
            result=call_payload.content,
        )
        for call_metadata, call_payload in turn
    ]
    return ItemSpec(
        request=payload.request,
        steps=steps,
        agent=metadata.agent,
        subject=metadata.subject,
        subject_origin=metadata.subject_origin,
        attributes=payload.subject_attributes,
    )


def _get_tool_name_map() -> dict[str, str]:
    """Map tool names, and upstream names that identify exactly one imported tool, to tool names."""
    key_name_pairs = list(Tool.objects.values_list("import_key", "name"))
    key_counts = Counter(key for key, _name in key_name_pairs)
    return {key: name for key, name in key_name_pairs if key_counts[key] == 1} | {
        name: name for _key, name in key_name_pairs
    }


def _record_set_change(actor: Actor, regression_set: RegressionSet, action: str, after: object) -> None:
    record_change(actor=actor, action=action, kind="set", name=regression_set.name, after=after)
