"""Authorizes a team's changes to sources and tools, preventing privilege escalation and the bypass of admin rules."""

from django.utils.translation import gettext as _

from audit.models import Change
from registry.credentials import has_host_changed
from registry.models import Source, Tool, ToolVersion
from registry.routes import find_source_route_changes, find_tool_route_changes
from registry.specs import SourceSpec, ToolSpec
from toolhub.common.actors import Actor
from toolhub.common.errors import Forbidden
from toolhub.common.permissions import Permissions

_RISKS = ("low", "medium", "high")


def check_source_edit(actor: Actor, source: Source, spec: SourceSpec) -> None:
    permissions = actor.permissions
    if permissions.is_admin:
        return
    if source.pk is None or not permissions.has_permission("edit", source=source.name):
        raise Forbidden(_("Only an admin, or a team with permission to edit it, can save a source."))
    host_changed = has_host_changed(source.spec, spec)
    if spec.allow_private_network and (host_changed or not source.spec.allow_private_network):
        raise Forbidden(_("Only an admin can point a source at a private address."))
    # A source has no drafts, and the operator of its address can read its payloads.
    address_changed = host_changed or spec.address != source.spec.address
    if address_changed and not all(
        permissions.has_permission(verb, source=source.name) for verb in ("publish", "see_payloads")
    ):
        raise Forbidden(_("Changing a source's address requires the permissions to publish and to see payloads."))
    if rerouted := find_source_route_changes(source.spec, spec):
        message = _("Only an admin can make this change to {fields}, because it gives the source's tools other routes.")
        raise Forbidden(message.format(fields=", ".join(rerouted)))


def check_tool_edit(actor: Actor, tool: Tool, spec: ToolSpec) -> None:
    permissions = actor.permissions
    if permissions.is_admin:
        return
    if not (
        tool.is_permitted(permissions, "edit") if tool.pk else permissions.has_permission("edit", source=spec.source)
    ):
        raise Forbidden(_("Your team may not edit this tool, or add one to this source."))
    if tool.pk and spec.source != tool.source:
        raise Forbidden(_("Only an admin can move a tool to another source."))
    for reference in set(spec.list_references()) - set(tool.references):
        kind, _colon, name = reference.partition(":")
        if kind == "tool" and name != spec.name:
            _check_fallback_permissions(permissions, Tool.get_by_name(name, permissions), spec)


def check_publish_permission(actor: Actor, tool: Tool) -> None:
    if not tool.is_permitted(actor.permissions, "publish"):
        raise Forbidden(_("Your team may not publish this tool."))


def check_publication(actor: Actor, tool: Tool, spec: ToolSpec) -> None:
    check_publish_permission(actor, tool)
    if actor.permissions.is_admin:
        return
    previous_version = tool.live or _find_withdrawn_version(tool)
    if previous_version is None:
        # Toolhub cannot know what a route does, so the side effect and risk that a team declares are unverified.
        message = _("Only an admin can publish a tool for the first time, because grants and policies may cover it.")
        raise Forbidden(f"{message} {_('Save it as a draft, and ask an admin to publish it.')}")
    if relaxed_fields := _find_relaxed_fields(previous_version.spec, spec):
        message = _("Only an admin can publish this change to {fields}, because grants and policies depend on it.")
        raise Forbidden(message.format(fields=", ".join(relaxed_fields)))


def _find_withdrawn_version(tool: Tool) -> ToolVersion | None:
    """Return the version that was live last. A newer published version may have been rolled back by an admin."""
    withdrawal = Change.objects.filter(kind=tool.kind, name=tool.name, action="withdrawn").first()
    published = tool.versions.filter(first_published_at__isnull=False)
    return published.filter(number=withdrawal.before["version"]).first() if withdrawal else None


def _check_fallback_permissions(permissions: Permissions, other: Tool, spec: ToolSpec) -> None:
    """A fallback receives the tool's arguments and supplies its results, so payloads flow in both directions."""
    can_see_payloads = permissions.has_permission("see_payloads", source=spec.source, tool=spec.name)
    is_fallback = spec.fallback is not None and spec.fallback.tool == other.name
    if is_fallback and not (
        other.is_permitted(permissions, "edit") and can_see_payloads == other.is_permitted(permissions, "see_payloads")
    ):
        raise Forbidden(_("A fallback must be a tool on which your team has the same permissions."))


def _find_relaxed_fields(old: ToolSpec, new: ToolSpec) -> list[str]:
    changed = {name: getattr(old, name) != getattr(new, name) for name in ("source", "side_effect", "category")}
    changed["tags"] = set(old.tags) != set(new.tags)
    append_only_fields = ("labels", "secret_parameters", "grounded_parameters")
    changed |= {name: not set(getattr(old, name)) <= set(getattr(new, name)) for name in append_only_fields}
    # Otherwise the tool could be rerouted to an operation whose own tool requires approval.
    changed |= dict.fromkeys(find_tool_route_changes(old, new), True)
    changed["required_set"] = old.required_set not in (None, new.required_set)
    changed["risk"] = _RISKS.index(new.risk) < _RISKS.index(old.risk)
    return [name for name, is_changed in changed.items() if is_changed]
