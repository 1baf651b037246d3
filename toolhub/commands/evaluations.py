"""`toolhub eval`."""

import sys
import time
from argparse import Namespace
from pathlib import Path

from toolhub.commands.actor import get_shell_actor
from toolhub.common.characters import replace_control_characters
from toolhub.common.errors import ToolhubError
from toolhub.common.templating import as_text
from toolhub.quality import set_files, sets
from toolhub.quality.evaluation import runs
from toolhub.quality.evaluation.reports import METRIC_NAMES, build_report
from toolhub.quality.models import Run
from toolhub.quality.specs import RunRequest

_WAIT_FOR_WORKER_S = 2


def run_evaluation(arguments: Namespace) -> None:
    request = RunRequest.parse({"set": arguments.set, "draft": arguments.draft, "model": arguments.model or None})
    run, started_at = runs.start_run(actor=get_shell_actor(), request=request), time.monotonic()
    while (run := Run.objects.get(pk=run.pk)).is_running:
        if sys.stderr.isatty():
            print(f"{run.done:,} of {run.total:,}", end="\r", file=sys.stderr)
        if time.monotonic() - started_at > _WAIT_FOR_WORKER_S:
            # This is a no-op if a worker holds the run's lease.
            runs.execute_run(run.pk)
        time.sleep(0.2)
    report = build_report(run)
    if arguments.json:
        print(as_text(report))
    else:
        for name, rate in report.rates.items():
            interval = f"{rate.low:.0%} to {rate.high:.0%}"
            print(f"{METRIC_NAMES[name]}: {rate.share:.1%} ({rate.hits:,} of {rate.of:,}; {interval})")
        for result in run.results.filter(passed=False).select_related("item")[:20]:
            print(replace_control_characters(f"failed: {result.item.request[:80]} ({result.why})"))
    if not run.passed:
        raise ToolhubError(replace_control_characters(f"Run {run.pk} did not pass. {run.verdict}"))
    print(f"Run {run.pk} passed.", file=sys.stderr)


def import_file(arguments: Namespace) -> None:
    with sys.stdin.buffer if arguments.file == "-" else Path(arguments.file).open("rb") as file:
        items = set_files.read_items(file.read(set_files.MAX_BYTES + 1))
    print(sets.add_items(actor=get_shell_actor(), name=arguments.set, specs=items), file=sys.stderr)


def export_file(arguments: Namespace) -> None:
    sys.stdout.buffer.write(
        set_files.serialize_items(sets.export_set(get_shell_actor(), arguments.set), arguments.format)
    )
