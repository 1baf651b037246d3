"""`toolhub baseline backtest`."""

import json
import sys
from argparse import Namespace
from pathlib import Path

import webencodings

from toolhub.common.errors import ToolhubError
from toolhub.insights.backtest import run_backtest
from toolhub.insights.series_files import MAX_BYTES, read_series


def print_backtest(arguments: Namespace) -> None:
    with sys.stdin.buffer if arguments.file == "-" else Path(arguments.file).open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ToolhubError(f"{arguments.file} is larger than {MAX_BYTES >> 20} MiB.")
    alerts = run_backtest(read_series(webencodings.decode(content, "utf-8")[0]))
    if arguments.json:
        print(json.dumps({"alerts": alerts}))
        return
    for alert in alerts:
        print("{at}  {kind}: {value:g}, where {expected:g} was expected".format(**alert))
    print(f"Alerts: {len(alerts)}.", file=sys.stderr)
