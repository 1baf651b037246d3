"""Runs in the sandbox, with only the standard library. Reads one job from stdin and writes one outcome to stdout."""

import io
import json
import os
import re
import sys
from decimal import Decimal
from types import ModuleType

_MAX_PRINTED_CHARACTERS = 4000

# The standard encoder cannot write a raw literal, so an ExactNumber passes through it as a marked string.
_MARKER = os.urandom(16).hex()


class ExactNumber(Decimal):
    """An argument that a double does not round-trip. If the code returns it, it is a JSON number again."""


def _parse_number(literal: str) -> float | Decimal:
    value = float(literal)
    return value if Decimal(repr(value)) == Decimal(literal) else ExactNumber(literal)


class _StdoutRecorder(io.TextIOWrapper):
    """Writes through to file descriptor 1, where the output limit applies, and keeps a copy."""

    def __init__(self) -> None:
        super().__init__(sys.stdout.detach(), encoding="utf-8", errors="replace")  # type: ignore[union-attr]
        self.chunks: list[str] = []

    def write(self, text: str) -> int:
        count = super().write(text)
        self.chunks.append(text)
        return count


def _get_printed_text(stream: object) -> str:
    """Return complete lines from the end of the output, so that truncation never splits a secret before it
    is scrubbed.
    """
    text = stream.getvalue() if isinstance(stream, io.StringIO) else "".join(getattr(stream, "chunks", ()))
    if len(text) <= _MAX_PRINTED_CHARACTERS:
        return text.rstrip()
    tail = text[-_MAX_PRINTED_CHARACTERS:].partition("\n")[2]
    return f"({len(text)} characters in all, last {len(tail)} shown)\n{tail.rstrip()}"


def _run_job(job: dict) -> object:  # type: ignore[type-arg]
    module = sys.modules["tool"] = ModuleType("tool")
    namespace, arguments = vars(module), job["arguments"]
    if not job["function"]:
        sys.stdout = printed = io.StringIO()
        namespace |= {"__name__": "__main__", "data": arguments.get("data")}
        try:
            exec(compile(arguments["script"], "script", "exec"), namespace)
        except SystemExit as system_exit:
            if system_exit.code:
                raise
        return {"printed": printed.getvalue(), "result": namespace.get("result")}
    exec(compile(job["code"], "code", "exec"), namespace)
    result = namespace[job["function"]](**arguments)
    return __import__("asyncio").run(result) if hasattr(result, "__await__") else result


def _to_json_value(value: object) -> object:
    if isinstance(value, ExactNumber):
        return f"{_MARKER}{value}"
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat") or type(value).__name__ in ("Decimal", "UUID"):
        return str(value)
    raise TypeError(f"the result holds a {type(value).__name__}, which JSON cannot")


def _describe_error(error: BaseException) -> str:
    location, traceback = "", error.__traceback__
    while traceback:
        is_tool_frame = traceback.tb_frame.f_code.co_filename in ("code", "script")
        location, traceback = f" (line {traceback.tb_lineno})" if is_tool_frame else location, traceback.tb_next
    return f"{type(error).__name__}: {error}"[:1000] + location


def main() -> None:
    job = json.loads(sys.stdin.buffer.read(), parse_float=_parse_number)
    output_file, pid = os.fdopen(os.dup(1), "w", errors="replace"), os.getpid()
    os.dup2(2, 1)
    os.environ.update(job["env"])
    sys.path += job["paths"]
    sys.stdout = recorder = _StdoutRecorder()
    try:
        result = {"result": _run_job(job), "printed": _get_printed_text(recorder)}
        outcome = json.dumps(result, default=_to_json_value, allow_nan=False, ensure_ascii=False)
        outcome = re.sub(f'"{_MARKER}([^"]+)"', r"\1", outcome)
    except BaseException as error:
        limits_by_errno = {11: "processes", 27: "disk", 28: "disk", 12: "memory"}
        limit = "memory" if isinstance(error, MemoryError) else limits_by_errno.get(getattr(error, "errno", 0))
        outcome = json.dumps(
            {"error": _describe_error(error), "limit": limit, "printed": _get_printed_text(sys.stdout)}
        )
    if os.getpid() == pid:
        output_file.write(outcome)
        output_file.flush()
    # Exit without waiting for threads or child processes, which terminate with the sandbox.
    os._exit(0)


if __name__ == "__main__":
    main()
