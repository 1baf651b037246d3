"""`toolhub audit`."""

import sys
import time
from argparse import Namespace
from pathlib import Path

from django.http import QueryDict

from approvals.proof import find_tampered_requests
from audit import verification
from audit.checkpoints import build_latest_checkpoint, load_saved_checkpoint, read_checkpoint
from audit.consumers import drain_backlog
from audit.sealing import seal_next_batch
from toolhub.calls.erasure import Erasure, erase_subject
from toolhub.calls.export import export_calls
from toolhub.commands.actor import get_shell_actor
from toolhub.common.errors import ToolhubError
from toolhub.common.templating import as_text


def export_audit_log(arguments: Namespace) -> None:
    filters = QueryDict(mutable=True)
    for name, _separator, value in (condition.partition("=") for condition in arguments.where):
        if not value.strip():
            raise ToolhubError("--where takes FILTER=VALUE, such as tool=get_order.")
        filters.appendlist(name, value)
    sys.stdout.buffer.writelines(export_calls(actor=get_shell_actor(), export_format=arguments.format, filters=filters))


def verify_audit_log(arguments: Namespace) -> None:
    checkpoints = [read_checkpoint(Path(name).read_bytes(), name) for name in arguments.checkpoint]
    checkpoints += filter(None, [load_saved_checkpoint()])
    started_at = time.monotonic()
    result = verification.verify_audit_log(checkpoints)
    result.findings += find_tampered_requests()
    for finding in dict.fromkeys(result.findings):
        print(finding)
    if result.findings:
        raise ToolhubError(
            "The audit log was altered."
            + (f" {result.unnamed:,} more records are not named." if result.unnamed else "")
        )
    print(
        f"The audit log is intact: {result.records:,} records in {time.monotonic() - started_at:.2f} s, "
        f"{result.unsealed:,} of them not sealed yet. Seals: {result.seals:,}. Checkpoints: {len(checkpoints)}.",
        file=sys.stderr,
    )


def print_checkpoint(arguments: Namespace) -> None:
    drain_backlog(seal_next_batch)
    if (newest := build_latest_checkpoint()) is None:
        raise ToolhubError("Nothing has been sealed yet.")
    print(as_text(newest))


def erase_subject_data(arguments: Namespace) -> None:
    report = erase_subject(actor=get_shell_actor(), subject=Erasure.parse({"subject": arguments.subject}).subject)
    print(report, file=sys.stderr)
