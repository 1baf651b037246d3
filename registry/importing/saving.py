"""Saves tool candidates as drafts. It never changes a live version."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from audit import changes
from audit.alerts import raise_alert
from audit.models import Alert
from registry import tools
from registry.importing import classification
from registry.importing.candidates import ParseResult, SkippedEntry, ToolCandidate
from registry.importing.matching import ToolMatcher
from registry.importing.merging import merge_three_way
from registry.importing.naming import build_tool_name
from registry.models import Tool
from registry.specs import ToolSpec
from toolhub.common.actors import Actor
from toolhub.common.errors import Invalid
from toolhub.common.kinds import NEW

# Each chunk is one transaction, so that a long import reports progress and does not block a revocation.
_CHUNK_SIZE = 100
_UPSTREAM_FIELDS = ("parameters", "http", "mcp")

ChangeType = Literal["new", "changed", "unchanged"]


class PlannedTool(NamedTuple):
    key: str
    spec: ToolSpec
    change_type: ChangeType


@dataclass
class ImportReport:
    imported: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    published: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    skipped: list[SkippedEntry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def plan_import(source: str, parse_result: ParseResult) -> tuple[list[PlannedTool], list[SkippedEntry]]:
    """Assign each candidate a tool name, and classify it as new, changed or unchanged."""
    matcher = ToolMatcher(source, parse_result)
    used_names = set(Tool.objects.values_list("name", flat=True))
    planned, skipped = [], list(parse_result.skipped)
    for candidate in parse_result.candidates:
        tool = matcher.claim_match(candidate)
        name = tool.name if tool else build_tool_name(source, candidate.original_name, candidate.key, used_names)
        used_names.add(name)
        try:
            spec = _build_spec(candidate, name, source)
        except Invalid as error:
            skipped.append(SkippedEntry(candidate.original_name, str(error), candidate.key))
            continue
        change_type: ChangeType = (
            "new" if tool is None else "unchanged" if _get_baseline(tool, spec) == spec.to_document() else "changed"
        )
        planned.append(PlannedTool(candidate.key, spec, change_type))
    return planned, skipped


def save_tools(
    *,
    actor: Actor,
    source: str,
    parse_result: ParseResult,
    excluded_keys: Collection[str] = (),
    publish: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> ImportReport:
    """`publish` applies only to tools that were never live. `excluded_keys` are the keys of new tools to skip."""
    actor = actor._replace(via="import")
    moved_tool_ids = [
        tool.pk
        for tool in ToolMatcher(source, parse_result).document_tools
        if tool.import_origin != parse_result.origin
    ]
    Tool.objects.filter(pk__in=moved_tool_ids).update(import_origin=parse_result.origin)
    planned, skipped = plan_import(source, parse_result)
    planned = [item for item in planned if item.change_type != "new" or item.key not in excluded_keys]
    report = ImportReport(skipped=skipped)
    existing_tools = Tool.objects.filter(source=source, missing_since=None, import_origin=parse_result.origin)
    up_to_date = set(
        (existing_tools.filter(live__isnull=False) if publish else existing_tools).values_list("name", "import_key")
    )
    for start in range(0, len(planned), _CHUNK_SIZE):
        chunk = planned[start : start + _CHUNK_SIZE]
        if pending_items := [
            item for item in chunk if item.change_type != "unchanged" or (item.spec.name, item.key) not in up_to_date
        ]:
            with changes.begin_configuration_change():
                for item in pending_items:
                    _save_tool(actor, item, parse_result.origin, publish, report)
        progress(start + len(chunk), len(planned))
    failed = {entry.key for entry in report.skipped}
    report.imported = [item.spec.name for item in planned if item.key not in failed or item.change_type == "unchanged"]
    report.missing = _mark_missing_tools(actor, source, parse_result, {item.key for item in planned})
    if Tool.objects.filter(name__in=report.changed + report.missing, live__isnull=False).exists():
        raise_alert(kind=Alert.Kind.DRIFT, target_kind="source", target=source)
    return report


def _build_spec(candidate: ToolCandidate, name: str, source: str) -> ToolSpec:
    secrets = classification.find_secret_parameters(candidate.definition["parameters"])
    # The upstream applies its own defaults. Sending them would make a PATCH overwrite unspecified fields.
    return ToolSpec.parse(
        {"name": name, "source": source, **candidate.definition, "fill_defaults": False, "secret_parameters": secrets}
    )


def _get_baseline(tool: Tool, upstream_spec: ToolSpec) -> dict[str, Any]:
    """Return the merge base. Without a previous import, differences outside `_UPSTREAM_FIELDS` are admin edits."""
    baseline: dict[str, Any] = tool.imported or upstream_spec.to_document() | {
        k: v for k, v in tool.definition.items() if k in _UPSTREAM_FIELDS
    }
    return baseline


def _save_tool(actor: Actor, item: PlannedTool, origin: str, publish: bool, report: ImportReport) -> None:
    name, upstream_definition = item.spec.name, item.spec.to_document()
    tool = None if item.change_type == "new" else Tool.objects.filter(name=name).first()
    try:
        if tool is None:
            (tools.save_and_publish if publish else tools.save_draft)(actor=actor, spec=item.spec, revision=NEW)
            report.new.append(name)
            report.published += [name] * publish
        elif (baseline := _get_baseline(tool, item.spec)) != upstream_definition:
            draft = ToolSpec.parse(merge_three_way(baseline, tool.definition, upstream_definition))
            if not tools.save_draft(actor=actor, spec=draft, revision=None):
                # An admin's edit overrides the upstream change. It is still recorded, and still raises the alert.
                changes.record_change(
                    actor=actor, action="drifted", kind="tool", name=name, before=baseline, after=upstream_definition
                )
            report.changed.append(name)
        if tool and publish and not tool.versions.filter(first_published_at__isnull=False).exists():
            tools.publish_version(actor=actor, name=name, number=None, revision=None)
            report.published.append(name)
    except Invalid as error:
        reason = (
            _("Its new definition does not fit the edits made here: {why}").format(why=error) if tool else str(error)
        )
        report.skipped.append(SkippedEntry(name, reason, item.key))
        report.changed += [name] * bool(tool)
        return
    Tool.objects.filter(name=name).update(
        imported=upstream_definition, import_key=item.key, import_origin=origin, missing_since=None
    )


def _mark_missing_tools(actor: Actor, source: str, parse_result: ParseResult, imported_keys: set[str]) -> list[str]:
    missing_tools = Tool.objects.filter(source=source, import_origin=parse_result.origin, missing_since=None).exclude(
        import_key__in=imported_keys
    )
    names = list(missing_tools.values_list("name", flat=True))
    with transaction.atomic():
        missing_tools.update(missing_since=timezone.now())
        for name in names:
            changes.record_change(actor=actor, action="went missing", kind="tool", name=name)
    return names
