"""Validates and saves teams, which give a group permissions on sources and tools."""

from collections.abc import Collection, Iterator

from django.contrib.auth.models import Group
from django.utils.translation import gettext as _
from guardian.models import GroupObjectPermission
from guardian.shortcuts import assign_perm

from audit import changes
from registry.models import Source, Tool
from toolhub.access.models import ADMINS, ANALYSTS, BUILT_IN_GROUPS, Team, get_permission_name
from toolhub.access.specs import TeamGrant, TeamSpec
from toolhub.access.users import list_group_members
from toolhub.common.actors import Actor
from toolhub.common.errors import Forbidden, Problem, find_typos, raise_if_any
from toolhub.common.models import ConfigurationModel
from toolhub.common.permissions import Permissions, Verb


def save_team(*, actor: Actor, spec: TeamSpec, revision: int | None) -> bool:
    with changes.begin_configuration_change():
        team = changes.load_for_edit(Team, spec.name, revision)
        raise_if_any(_validate_team(spec, actor.permissions))
        if _is_member(actor, spec.name) and any(
            not _has_permissions(actor.permissions, grant) for grant in spec.grants
        ):
            raise Forbidden(_("This would widen your own permissions. Another admin must save it."))
        group = _reset_group(spec.name)
        for grant in spec.grants:
            for verb in _get_verbs(grant):
                if "*" in grant.sources:
                    assign_perm(get_permission_name(verb, Source), group)
                for model, names in ((Source, grant.sources), (Tool, grant.tools)):
                    for target in model.objects.filter(name__in=names):
                        assign_perm(get_permission_name(verb, model), group, target)
        return changes.save_spec(actor=actor, target=team, spec=spec)


def delete_team(*, actor: Actor, target: ConfigurationModel, along_with: Collection[ConfigurationModel] = ()) -> None:
    with changes.begin_configuration_change():
        restored_verbs = {ADMINS: {"see_payloads", "reveal"}, ANALYSTS: {"see_payloads"}}.get(target.name, set())
        if restored_verbs.difference(actor.permissions.global_verbs) and _is_member(actor, target.name):
            raise Forbidden(_("This would widen your own permissions. Another admin must save it."))
        _reset_group(target.name)
        changes.delete_object(actor=actor, target=target, along_with=along_with)


def list_team_warnings(spec: TeamSpec) -> list[str]:
    return [] if list_group_members(spec.name) else [_("Nobody is in the group “{name}” yet.").format(name=spec.name)]


def _get_verbs(grant: TeamGrant) -> set[Verb]:
    return {"view", *grant.rights}


def _is_member(actor: Actor, group: str) -> bool:
    return any(map(actor.is_user, list_group_members(group)))


def _has_permissions(permissions: Permissions, grant: TeamGrant) -> bool:
    tools = Tool.objects.filter(name__in=grant.tools)
    return all(
        all(permissions.has_permission(verb, source=name) for name in grant.sources)
        and all(tool.is_permitted(permissions, verb) for tool in tools)
        for verb in _get_verbs(grant)
    )


def _reset_group(name: str) -> Group:
    group = Group.objects.get_or_create(name=name)[0]
    group.permissions.clear()
    GroupObjectPermission.objects.filter(group=group).delete()
    return group


def _validate_team(spec: TeamSpec, permissions: Permissions) -> Iterator[Problem]:
    yield from find_typos(spec.name, BUILT_IN_GROUPS, ("name",))
    for index, grant in enumerate(spec.grants):
        if not (grant.sources or grant.tools):
            yield Problem(("grants", index, "sources"), _("must name a source or a tool. For all, write *."))
        for name in set(grant.sources) - {"*"}:
            yield from Source.validate_reference(name, ("grants", index, "sources"), permissions)
        for name in grant.tools:
            yield from Tool.validate_reference(name, ("grants", index, "tools"), permissions)
