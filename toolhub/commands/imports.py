"""`toolhub import`, `toolhub sync` and `toolhub publish`."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Sized

from approvals.publishing import find_unguarded_writes, publish_drafts
from registry.importing.imports import Importer
from registry.importing.inputs import FileInput, ImportInput, UploadInput, UrlInput
from registry.importing.saving import ImportReport
from registry.models import Source, Tool
from toolhub.commands.actor import get_shell_actor
from toolhub.common.characters import replace_control_characters
from toolhub.common.diffs import diff_lines
from toolhub.common.documents import MAX_DOCUMENT_BYTES
from toolhub.common.errors import ToolhubError
from toolhub.common.permissions import ALL_PERMISSIONS


def import_tools(arguments: Namespace) -> None:
    importer = Importer(
        get_shell_actor(),
        arguments.source,
        base_url=arguments.base_url,
        allow_private=arguments.allow_private_network,
        publish=arguments.publish,
        environment=os.environ,
        progress=_show_progress,
    )
    _print_report(importer.run_import(_build_input(arguments)), as_json=arguments.json)


def sync_source(arguments: Namespace) -> None:
    importer = Importer(get_shell_actor(), arguments.source, publish=arguments.publish, progress=_show_progress)
    _print_report(importer.run_import(None), as_json=arguments.json)


def publish_tools(arguments: Namespace) -> None:
    if not (arguments.tools or arguments.source):
        raise ToolhubError("Name the tools to publish, or their source with --source.")
    drafts = [tool for name in arguments.tools if (tool := Tool.get_by_name(name, ALL_PERMISSIONS)).has_draft]
    if arguments.source:
        drafts += Tool.objects.filter(
            source=Source.get_by_name(arguments.source, ALL_PERMISSIONS).name, has_draft=True
        ).select_related("live")
    for tool in drafts:
        lines = diff_lines(tool.live.definition, tool.definition, context=1) if tool.live else []
        print("\n    ".join([f"{'~' if tool.live else '+'} tool {tool.name}", *lines]))
    _warn_of_unguarded_writes([tool.name for tool in drafts])
    if arguments.dry_run:
        return
    failures = publish_drafts(actor=get_shell_actor(), revisions={tool.name: tool.revision for tool in drafts})
    _print_status(f"Published {len(drafts) - len(failures)}.")
    if failures:
        raise ToolhubError("\n".join(f"{name} was not published: {reason}" for name, reason in failures.items()))


def _build_input(arguments: Namespace) -> ImportInput:
    if arguments.document == "-":
        return UploadInput({"input": sys.stdin.buffer.read(MAX_DOCUMENT_BYTES + 1)})
    if arguments.document.lower().startswith(("http://", "https://")):
        return UrlInput(arguments.document, allow_private=arguments.allow_private_network)
    return FileInput(arguments.document)


def _print_report(report: ImportReport, *, as_json: bool) -> None:
    if as_json:
        skipped = [{"name": entry.name, "reason": entry.reason} for entry in report.skipped]
        print(json.dumps({"imported": report.imported, "skipped": skipped}))
    else:
        for sign, names in (("+", report.new), ("~", report.changed), ("?", report.missing)):
            sys.stdout.writelines(f"{sign} tool {name}\n" for name in names)
    for entry in report.skipped:
        _print_status(f"Skipped {entry.name}: {entry.reason}")
    for note in report.notes:
        _print_status(f"Warning: {note}")
    _warn_of_unguarded_writes(report.published)
    counts: dict[str, Sized] = {
        "new": report.new,
        "changed": report.changed,
        "gone": report.missing,
        "skipped": report.skipped,
    }
    summary = ", ".join(f"{len(items)} {label}" for label, items in counts.items())
    _print_status(f"Read {len(report.imported)} tools: {summary}. Published {len(report.published)}.")
    if sources := list(Tool.objects.filter(name__in=report.imported, has_draft=True).values_list("source", flat=True)):
        _print_status(
            f"Drafts to review: {len(sources)}. Use the console, or: toolhub publish --source {sources[0]} --dry-run"
        )
    if report.skipped and not report.imported:
        sys.exit(1)


def _warn_of_unguarded_writes(names: list[str]) -> None:
    if writes := find_unguarded_writes(tool.spec for tool in Tool.objects.filter(name__in=names)):
        _print_status("These writes need no approval, once a role grants them:")
        for name, policies in writes.items():
            _print_status(f"  {name}" + (f" (unless {' or '.join(policies)} holds the call)" if policies else ""))


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        print(f"\r{done} of {total}", end="\r\x1b[K" if done == total else "", file=sys.stderr)


def _print_status(message: str) -> None:
    print(replace_control_characters(message), file=sys.stderr)
