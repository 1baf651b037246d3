"""Publishes drafts in bulk, and finds the write tools that can run without approval."""

from collections.abc import Iterable, Mapping

from approvals.models import Policy
from approvals.specs import PolicySpec
from audit import changes
from registry import tools
from registry.selectors import SelectorIndex
from registry.specs import ToolSpec
from toolhub.common.actors import Actor
from toolhub.common.errors import ToolhubError


def map_tools_to_policies(specs: Iterable[ToolSpec]) -> dict[str, list[PolicySpec]]:
    index = SelectorIndex((policy.spec.selector, policy.spec) for policy in Policy.objects.all())
    return {spec.name: index.find_matches(spec) for spec in specs}


def find_unguarded_writes(specs: Iterable[ToolSpec]) -> dict[str, list[str]]:
    """Return the write tools that can run without approval, each with the policies that hold only some of its calls."""
    policies_by_name = map_tools_to_policies(spec for spec in specs if spec.writes and spec.risk != "high")
    return {
        name: [policy.name for policy in policies]
        for name, policies in policies_by_name.items()
        if not any(policy.holds_every_call for policy in policies)
    }


def publish_drafts(*, actor: Actor, revisions: Mapping[str, int | None]) -> dict[str, str]:
    """Publish the tools in `revisions`.

    Return the error message for each that failed; the others are still published.
    """
    failures = {}
    with changes.begin_configuration_change():
        for name, revision in revisions.items():
            try:
                tools.publish_version(actor=actor, name=name, number=None, revision=revision)
            except ToolhubError as error:
                failures[name] = str(error)
    return failures
