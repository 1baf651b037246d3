"""The tool lifecycle: each edit creates an immutable version, and at most one version is live."""

from collections.abc import Callable, Iterator

from django.utils import timezone
from django.utils.translation import gettext as _

from audit import changes
from registry.guards import check_publication, check_publish_permission, check_tool_edit
from registry.models import Source, Tool, ToolVersion
from registry.sources import save_source
from registry.specs import WORKFLOWS, SourceSpec, ToolSpec
from registry.tool_checks import NO_PENDING_TOOLS, PendingTools, validate_tool
from toolhub.common.actors import SYSTEM, Actor
from toolhub.common.errors import Conflict, NotFound, Problem, raise_if_any

# Called before a version is published. Each can raise to reject it.
publish_checks: list[Callable[[Actor, Tool, ToolVersion], None]] = []


def save_draft(
    *, actor: Actor, spec: ToolSpec, revision: int | None, pending_tools: PendingTools = NO_PENDING_TOOLS
) -> bool:
    with changes.begin_configuration_change():
        tool = changes.load_for_edit(Tool, spec.name, revision)
        check_tool_edit(actor, tool, spec)
        raise_if_any(_prepare_and_validate_tool(actor, spec, pending_tools))
        if not changes.is_modified(tool, spec):
            return False
        _add_version(actor, tool, spec)
        return True


def save_and_publish(
    *, actor: Actor, spec: ToolSpec, revision: int | None, pending_tools: PendingTools = NO_PENDING_TOOLS
) -> bool:
    with changes.begin_configuration_change():
        tool = changes.load_for_edit(Tool, spec.name, revision)
        check_tool_edit(actor, tool, spec)
        if tool.live and not changes.is_modified(tool.live, spec):
            return False
        raise_if_any(_prepare_and_validate_tool(actor, spec, pending_tools))
        if changes.is_modified(tool, spec):
            version = _add_version(actor, tool, spec)
        else:
            # `spec` equals the draft or a withdrawn version, so publish that version.
            version = next(version for version in tool.versions.all() if not changes.is_modified(version, spec))
        _activate_version(actor, tool, version)
        return True


def publish_version(*, actor: Actor, name: str, number: int | None, revision: int | None) -> bool:
    """Make version `number` live, by default the newest. Publishing an older version is a rollback."""
    with changes.begin_configuration_change():
        tool = _load_tool(actor, name, revision)
        check_publish_permission(actor, tool)
        version = get_version(tool, number or tool.latest_number)
        if version.pk == tool.live_id:
            return False
        raise_if_any(validate_tool(version.spec, actor.permissions))
        _activate_version(actor, tool, version)
        return True


def rollback_tool(*, actor: Actor, name: str, revision: int | None) -> None:
    with changes.begin_configuration_change():
        previous_version = find_rollback_version(_load_tool(actor, name, revision))
        if previous_version is None:
            raise Conflict(_("“{name}” has no earlier published version to go back to.").format(name=name))
        publish_version(actor=actor, name=name, number=previous_version.number, revision=revision)


def withdraw_tool(*, actor: Actor, name: str, revision: int | None) -> None:
    """Make the tool unavailable to all agents and to calls that are awaiting approval."""
    with changes.begin_configuration_change():
        tool = _load_tool(actor, name, revision)
        check_publish_permission(actor, tool)
        if tool.live:
            before, tool.live, tool.runnable_versions = _serialize_version(tool.live), None, []
            _set_list_columns(tool, tool.spec)
            changes.save_revision(actor=actor, target=tool, action="withdrawn", before=before, after=None)


def update_tags(*, actor: Actor, names: list[str], add: list[str], remove: list[str]) -> int:
    """Return the number of tools changed. The change is published only for live tools that have no draft."""
    changed_count = 0
    with changes.begin_configuration_change():
        for tool in Tool.objects.filter(name__in=names):
            tags = [tag for tag in dict.fromkeys([*tool.spec.tags, *add]) if tag not in remove]
            save = save_and_publish if tool.live_id and not tool.has_draft else save_draft
            changed_count += save(actor=actor, spec=ToolSpec.parse(tool.definition | {"tags": tags}), revision=None)
    return changed_count


def find_rollback_version(tool: Tool) -> ToolVersion | None:
    """Return the previously live version, skipping drafts and versions that were rolled back."""
    return tool.versions.filter(pk__in=tool.runnable_versions[:-1]).first()


def get_version(tool: Tool, number: int) -> ToolVersion:
    version = tool.versions.filter(number=number).first()
    if version is None:
        raise NotFound(_("“{name}” has no version {number}.").format(name=tool.name, number=number))
    return version


def _prepare_and_validate_tool(actor: Actor, spec: ToolSpec, pending_tools: PendingTools) -> Iterator[Problem]:
    if spec.source == WORKFLOWS and not Source.objects.filter(name=WORKFLOWS).exists():
        save_source(actor=SYSTEM, spec=SourceSpec(name=WORKFLOWS, kind="workflow"), revision=None)
    return validate_tool(spec, actor.permissions, pending_tools=pending_tools)


def _load_tool(actor: Actor, name: str, revision: int | None) -> Tool:
    tool = Tool.get_by_name(name, actor.permissions)
    return tool if revision is None else changes.load_for_edit(Tool, name, revision)


def _add_version(actor: Actor, tool: Tool, spec: ToolSpec) -> ToolVersion:
    before = tool.definition
    tool.latest_number += 1
    tool.has_draft = True
    _set_definition(tool, spec)
    changes.save_revision(actor=actor, target=tool, action="drafted", before=before, after=tool.definition)
    return ToolVersion.objects.create(
        tool=tool, number=tool.latest_number, definition=tool.definition, created_by=actor.name
    )


def run_publish_checks(actor: Actor, tool: Tool, version: ToolVersion) -> None:
    check_publication(actor, tool, version.spec)
    for check in publish_checks:
        check(actor, tool, version)


def _activate_version(actor: Actor, tool: Tool, version: ToolVersion) -> None:
    run_publish_checks(actor, tool, version)
    previous = tool.live
    tool.runnable_versions = [*(pk for pk in tool.runnable_versions if pk < version.pk), version.pk]
    tool.live = version
    tool.has_draft = tool.has_draft and version.number != tool.latest_number
    _set_definition(tool, tool.spec if tool.has_draft else version.spec)
    if version.first_published_at is None:
        version.first_published_at = timezone.now()
        version.save(update_fields=["first_published_at"])
    action = "rolled back" if previous and version.number < previous.number else "published"
    changes.save_revision(
        actor=actor, target=tool, action=action, before=_serialize_version(previous), after=_serialize_version(version)
    )


def _set_definition(tool: Tool, spec: ToolSpec) -> None:
    tool.definition = spec.to_document()
    tool.references = sorted({*spec.list_references(), *(tool.live.spec.list_references() if tool.live else ())})
    _set_list_columns(tool, tool.live.spec if tool.live else spec)


def _set_list_columns(tool: Tool, spec: ToolSpec) -> None:
    tool.source, tool.description, tool.category = spec.source, spec.description, spec.category or ""
    tool.side_effect, tool.risk = spec.side_effect, spec.risk


def _serialize_version(version: ToolVersion | None) -> dict[str, object] | None:
    return {"version": version.number, **version.definition} if version else None
