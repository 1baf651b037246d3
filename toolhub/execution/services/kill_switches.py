"""Activates and deactivates kill switches."""

from typing import Literal

from django.utils.translation import gettext as _

from audit import changes
from registry.models import Source, Tool
from toolhub.access.models import Agent
from toolhub.common.actors import Actor
from toolhub.common.errors import Invalid, Problem, raise_if_any
from toolhub.common.models import ConfigurationModel
from toolhub.common.specs import Name, ShortText, SpecStruct
from toolhub.execution.models import KillSwitch

TARGETS: dict[str, type[ConfigurationModel]] = {"source": Source, "tool": Tool, "agent": Agent}


class SwitchSpec(SpecStruct, kw_only=True, frozen=True):
    scope: Literal["writes", "source", "tool", "agent", "throttle"]
    name: Name | None = None
    reason: ShortText = ""


def activate_kill_switch(*, actor: Actor, spec: SwitchSpec) -> KillSwitch:
    if spec.scope != "writes":
        raise_if_any(TARGETS.get(spec.scope, Agent).validate_reference(spec.name or "", ("name",), actor.permissions))
    elif spec.name:
        raise Invalid(Problem(("name",), _("must be left out when all writes are switched off.")))
    with changes.begin_configuration_change():
        switch, created = KillSwitch.objects.get_or_create(
            scope=spec.scope, name=spec.name or "", defaults={"reason": spec.reason, "by": actor.name}
        )
        if created:
            after = {"reason": spec.reason}
            changes.record_change(actor=actor, action="switched off", kind=spec.scope, name=switch.name, after=after)
        return switch


def deactivate_kill_switch(*, actor: Actor, scope: str, name: str) -> bool:
    with changes.begin_configuration_change():
        deleted, _by_model = KillSwitch.objects.filter(scope=scope, name=name).delete()
        if deleted:
            changes.record_change(actor=actor, action="switched on", kind=scope, name=name)
        return bool(deleted)
