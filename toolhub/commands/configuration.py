"""`toolhub apply` and `toolhub export`."""

import os
import sys
from argparse import Namespace

from toolhub.access.kinds import USERS
from toolhub.commands.actor import get_shell_actor
from toolhub.common.characters import replace_control_characters
from toolhub.common.diffs import diff_lines
from toolhub.common.documents import to_yaml
from toolhub.configuration.apply import Difference, apply_document
from toolhub.configuration.export import export_configuration
from toolhub.configuration.files import read_document
from toolhub.execution.models import CallEntry
from toolhub.simulation.replay import Replay, replay_calls


def apply_configuration(arguments: Namespace) -> None:
    actor = get_shell_actor("apply")
    report = apply_document(
        actor=actor,
        document=read_document(arguments.file),
        environment=os.environ,
        dry_run=arguments.dry_run,
        prune=arguments.prune,
        force=arguments.force,
    )
    for difference in report.differences:
        print(_describe_difference(difference))
    if report.snapshots and report.differences and arguments.replay:
        print(
            _describe_replay(replay_calls(*report.snapshots, CallEntry.objects.all(), limit=arguments.replay)),
            file=sys.stderr,
        )
    for warning in report.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    change_count = len(report.differences)
    changes = "1 change" if change_count == 1 else f"{change_count} changes"
    if not change_count:
        print("No changes.", file=sys.stderr)
    elif arguments.dry_run:
        print(f"Dry run: {changes} would be made. Nothing was changed.", file=sys.stderr)
    else:
        print(f"Applied {changes}.", file=sys.stderr)
        # Print the command instead of the link, because the link is a credential and this output often goes to a CI
        # log.
        for name in (change.name for change in report.differences if change.kind is USERS and not change.before):
            print(f"To let {name} choose a password, run: toolhub sign-in-link {name}", file=sys.stderr)


def print_configuration(arguments: Namespace) -> None:
    sys.stdout.buffer.write(to_yaml(export_configuration()).encode())


def _describe_replay(result: Replay) -> str:
    lines = [f"Replayed {result.calls:,} recorded calls: {result.changed:,} would be decided differently."]
    for change in result.shifts:
        lines.append(
            f"  {change.count:>7,}  {change.agent} → {change.tool}: {change.before} → {change.after} ({change.why})"
        )
        lines.append(f"           such as {change.examples[0]}")
        for trace in change.policies:
            lines += [
                f"           policy {trace.policy}: {trace.decision}",
                *(f"             {line}" for line in trace.format_lines()),
            ]
    return "\n".join(map(replace_control_characters, lines))


def _describe_difference(difference: Difference) -> str:
    title = f"{difference.kind.model._meta.verbose_name} {difference.name}"
    if difference.after is None:
        return f"- {title}"
    if difference.before is None:
        return f"+ {title}"
    lines = diff_lines(difference.before, difference.after, context=1) or ["(a secret was replaced)"]
    return "\n    ".join([f"~ {title}", *lines])
