"""`toolhub redact`."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import msgspec
import webencodings

from toolhub.common.errors import ToolhubError
from toolhub.redaction.detection.redactor import DETECTORS, Redactor, format_label

MAX_BYTES = 256 << 20


class _InputLine(msgspec.Struct):
    text: str


def redact_file(arguments: Namespace) -> None:
    names = DETECTORS if arguments.detectors is None else [name.strip() for name in arguments.detectors.split(",")]
    try:
        redactor = Redactor(names)
    except ValueError as error:
        raise ToolhubError(str(error)) from None
    text = _read_text(arguments.file)
    if arguments.json:
        # Every line is validated first, so an error leaves no partial output.
        sys.stdout.buffer.write(b"".join(_format_spans(redactor, line) for line in _parse_lines(text, arguments.file)))
        return
    try:
        masked_text = redactor.redact_value(text, lambda name, _original: f"[{format_label(name)}]")
    except RecursionError:
        raise ToolhubError(f"{arguments.file} contains JSON that is nested too deeply.") from None
    sys.stdout.buffer.write(masked_text.encode(errors="backslashreplace"))


def _read_text(path: str) -> str:
    with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ToolhubError(f"{path} is larger than {MAX_BYTES >> 20} MiB.")
    try:
        text = webencodings.decode(content, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise ToolhubError(f"{path}, line {line_number}: invalid {error.encoding}. Save the file as UTF-8.") from None
    if "\0" in text:
        raise ToolhubError(f"{path} contains a NUL character, so it is binary or UTF-16. Save the file as UTF-8.")
    return text


def _parse_lines(text: str, path: str) -> Iterator[str]:
    decoder = msgspec.json.Decoder(_InputLine)
    # `str.splitlines` would also split at U+2028, which a JSON string may contain.
    for line_number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                yield decoder.decode(line).text
        except (msgspec.DecodeError, RecursionError) as error:
            raise ToolhubError(f'{path}, line {line_number}: expected {{"text": "..."}}. {error}') from None


def _format_spans(redactor: Redactor, text: str) -> bytes:
    return msgspec.json.encode({"spans": [span._asdict() for span in redactor.find_spans(text)]}) + b"\n"
