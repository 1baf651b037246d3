"""Blocks the publication of a tool version that has not passed its required regression set."""

from django.db import transaction
from django.db.models import F
from django.utils.translation import gettext as _

from audit.changes import record_change
from registry.models import Tool, ToolVersion
from registry.tools import get_version
from toolhub.common.actors import Actor
from toolhub.common.errors import Conflict, Invalid, Problem, format_suggestion
from toolhub.quality.models import Override, RegressionSet, Run
from toolhub.quality.sets import save_set
from toolhub.quality.specs import OverrideRequest, SetSettings


def get_blocking_set(tool: Tool, version: ToolVersion) -> str | None:
    """Return the name of the regression set that `version` must still pass, or None.

    The live version's `required_set` applies, so a draft cannot remove it. A rollback is never blocked.
    """
    required_set = (tool.live or version).spec.required_set
    if not required_set or version.first_published_at or Override.objects.filter(version=version).exists():
        return None
    runs = Run.objects.filter(set__name=required_set, passed__isnull=False, created_at__gte=F("set__changed_at"))
    version_runs = runs.filter(created_at__gte=version.created_at).values_list("drafts", "passed")
    has_passed = next((passed for drafts, passed in version_runs if drafts.get(tool.name) == version.number), False)
    return None if has_passed else required_set


def check_required_set(actor: Actor, tool: Tool, version: ToolVersion) -> None:
    name, set_names = version.spec.required_set, RegressionSet.objects.values_list("name", flat=True)
    if name and name not in set_names:
        if actor.via != "apply":
            message = _("There is no {kind} named “{name}”.").format(kind=_("regression set"), name=name)
            raise Invalid(Problem(("required_set",), message + format_suggestion(name, set_names)))
        save_set(actor=actor, settings=SetSettings(name=name))
    # When `apply` creates a tool on an empty instance, the set has no cases to pass yet.
    if (tool.live or actor.via != "apply") and (required_set := get_blocking_set(tool, version)):
        message = _(
            "This version of {tool} must first pass the regression set “{set}”. "
            "Save it as a draft and run the set on it, or have an admin override that on the tool's page."
        )
        raise Conflict(message.format(tool=tool.name, set=required_set))


@transaction.atomic
def override_required_set(*, actor: Actor, request: OverrideRequest) -> None:
    tool = Tool.get_by_name(request.tool, actor.permissions)
    Override.objects.get_or_create(version=get_version(tool, tool.latest_number))
    after = {"version": tool.latest_number, "reason": request.reason}
    record_change(actor=actor, action="overridden", kind="tool", name=tool.name, after=after)
