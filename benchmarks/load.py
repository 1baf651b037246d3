"""Generates load with wrk, using different arguments in each call and validating every reply."""

import json
import secrets
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import msgspec


class LoadTarget(NamedTuple):
    url: str
    headers: dict[str, str]
    body: dict[str, Any]
    expected: tuple[str, ...]


class LoadResult(msgspec.Struct):
    good: int
    bad: int
    seconds: float
    median_ms: float
    p99_ms: float

    @property
    def rate(self) -> float:
        return self.good / self.seconds


def start_load(target: LoadTarget, connections: int, seconds: int) -> subprocess.Popen[bytes]:
    headers = {"Content-Type": "application/json", **target.headers}
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "60s"]
    command += ["-s", str(Path(__file__).with_suffix(".lua"))]
    command += [argument for name, value in headers.items() for argument in ("-H", f"{name}: {value}")]
    command += [target.url, "--", json.dumps(target.body), secrets.token_hex(4), *target.expected]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def finish_load(wrk: subprocess.Popen[bytes]) -> LoadResult:
    return msgspec.json.decode(wrk.communicate()[0].splitlines()[-1], type=LoadResult)


def run_load(target: LoadTarget, connections: int, seconds: int) -> LoadResult:
    return finish_load(start_load(target, connections, seconds))
