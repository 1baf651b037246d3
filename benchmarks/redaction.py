"""Measures the detectors' accuracy and speed, and compares them with Presidio. See docs/benchmarks.md.

Presidio runs this file in its own interpreter, so the module level imports only the standard library.
"""

import argparse
import gzip
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

PRESIDIO_RECOGNIZERS = ("Email", "Phone", "CreditCard", "Iban", "UsSsn", "Ip")
REPEATED_TEXTS = {
    "prose": "The parcel left the depot on time. ",
    "digits": "1234567890",
    "digit groups": "4012 3456 ",
    "e-mail addresses": "ada@example.com ",
    "phone numbers": "Tel: 030 1234567, ",
}

type Spans = list[tuple[int, int, str]]


def measure_seconds(function: Callable[[], object], total_seconds: float = 1.5) -> float:
    """Return the lowest CPU time of one call, repeating the call for at least `total_seconds`."""
    durations: list[float] = []
    while not durations or sum(durations) < total_seconds:
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return min(durations)


def run_detector(find_spans: Callable[[str], Any], texts: list[str]) -> tuple[list[Spans], float]:
    spans = [find_spans(text) for text in texts]
    return spans, measure_seconds(lambda: [find_spans(text) for text in texts])


def run_presidio() -> None:
    # The e-mail recognizer would download the public suffix list. This makes it use the bundled copy.
    tldextract: Any = import_module("tldextract")
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    predefined_recognizers = import_module("presidio_analyzer.predefined_recognizers")
    recognizers = [getattr(predefined_recognizers, f"{name}Recognizer")() for name in PRESIDIO_RECOGNIZERS]

    def find_spans(text: str) -> Spans:
        results = (result for item in recognizers for result in item.analyze(text, item.supported_entities, None))
        return [(result.start, result.end, result.entity_type) for result in results]

    json.dump(run_detector(find_spans, json.load(sys.stdin)), sys.stdout)


def score_spans(rows: list[dict[str, Any]], reported_spans: list[Spans]) -> str:
    found_count = changed_count = 0
    for row, spans in zip(rows, reported_spans, strict=True):
        covered = {index for start, end, _ in spans for index in range(start, end)}
        changed_count += bool(covered) and not row["spans"]
        for span in row["spans"]:
            indexes = range(span["start"], span["end"])
            found_count += all(index in covered for index in indexes if row["text"][index].isalnum())
    span_count = sum(len(row["spans"]) for row in rows)
    clean_count = sum(not row["spans"] for row in rows)
    return f"{found_count} of {span_count} spans found, {changed_count} of {clean_count} clean sentences changed"


def main() -> None:
    from toolhub.redaction.detection.redactor import DETECTORS, Redactor  # noqa: PLC0415

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="contains pii/ and conversations/")
    parser.add_argument("--presidio-python", metavar="PATH", help="an interpreter that has presidio-analyzer")
    arguments = parser.parse_args()
    rows = [json.loads(line) for line in (arguments.data_directory / "pii/sentences.jsonl").read_bytes().splitlines()]
    with gzip.open(arguments.data_directory / "conversations/airline.jsonl.gz") as file:
        results = [step["result"] for line in file for step in json.loads(line)["steps"] if "result" in step]

    redactor = Redactor(DETECTORS)
    for corpus, texts in (("sentences", [row["text"] for row in rows]), ("airline results", results)):
        runs = {"Toolhub": run_detector(redactor.find_spans, texts)}
        if arguments.presidio_python:
            command = [arguments.presidio_python, "-P", __file__, "presidio"]
            runs["Presidio"] = json.loads(subprocess.check_output(command, input=json.dumps(texts).encode()))
        megabytes = sum(len(text.encode()) for text in texts) / 1e6
        for name, (spans, seconds) in runs.items():
            type_counts = dict(Counter(span[2] for text_spans in spans for span in text_spans))
            accuracy = score_spans(rows, spans) if corpus == "sentences" else type_counts
            print(f"{corpus}, {name}: {accuracy}, {megabytes / seconds:.2f} MB/s")
        if "Presidio" in runs:
            print(f"{corpus}: {runs['Presidio'][1] / runs['Toolhub'][1]:.0f} times Presidio's speed")

    def format_mask(type_name: str, original: Any) -> str:
        return f"[{type_name.upper()}]"

    default_redactor = Redactor(["credential"])
    records = (json.loads(result) for result in results if result.startswith("{"))
    value: list[Any] = []
    while len(json.dumps(value)) < 8192:
        value.append(next(records))
    seconds = measure_seconds(lambda: [default_redactor.redact_value(value, format_mask) for _ in range(1000)], 0.5)
    print(f"default scan of an 8 KB result: {seconds * 1000:.0f} µs")

    for name, unit in REPEATED_TEXTS.items():
        for mebibytes in (1, 8):
            text = unit * ((mebibytes << 20) // len(unit))
            seconds = measure_seconds(partial(redactor.redact_value, text, format_mask), 0)
            print(f"{mebibytes} MiB of {name}: {seconds:.2f} s")


if __name__ == "__main__":
    run_presidio() if sys.argv[1:] == ["presidio"] else main()
