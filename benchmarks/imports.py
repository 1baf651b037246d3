"""Times `toolhub import` on a directory of public documents. See docs/benchmarks.md."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import Toolhub


def list_documents(directory: Path) -> list[Path]:
    return [
        path
        for name in ("openapi", "mcp-tools")
        for path in sorted((directory / name).iterdir())
        if path.name != "index.json"
    ]


def derive_source_name(document: Path) -> str:
    return document.name.partition(".")[0].replace("-", "_")


def _measure_import(toolhub: Toolhub, document: Path, *options: str) -> tuple[dict[str, list[object]], float, int]:
    """Return the command's report, its duration in seconds and its peak memory in MB."""
    command = [
        sys.executable,
        "-m",
        "toolhub",
        "import",
        str(document),
        "--source",
        derive_source_name(document),
        "--json",
    ]
    started = time.monotonic()
    with subprocess.Popen(
        [*command, "--base-url", "https://api.example.com", *options],
        env=toolhub.environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        assert process.stdout is not None
        report = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    return report, time.monotonic() - started, usage.ru_maxrss >> 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds openapi/ and mcp-tools/")
    directory = parser.parse_args().directory
    print(
        "| Document | Imported | Skipped | Seconds | MB | Seconds again | Changes again |", "|---" * 7 + "|", sep="\n"
    )
    with tempfile.TemporaryDirectory() as data, Toolhub(Path(data) / "data").run_server() as toolhub:
        for document in list_documents(directory):
            report, seconds, megabytes = _measure_import(toolhub, document, "--publish")
            before = toolhub.count_rows("audit_change")
            reimport_s = _measure_import(toolhub, document, "--publish")[1]
            cells = [document.name, len(report["imported"]), len(report["skipped"]), round(seconds, 1), megabytes]
            print("", *cells, round(reimport_s, 1), toolhub.count_rows("audit_change") - before, "", sep=" | ")


if __name__ == "__main__":
    main()
