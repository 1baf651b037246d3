"""Measures the recall and latency of tool search through the HTTP API. See docs/benchmarks.md."""

import argparse
import json
import random
import re
import statistics
import tempfile
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any

import httpx

from benchmarks.harness import Toolhub, wait_until

SETS = ("toole", "toole_multi", "bfcl", "seal", "acebench_zh")
_TYPES = {
    "dict": "object",
    "float": "number",
    "str": "string",
    "int": "integer",
    "bool": "boolean",
    "list": "array",
    "tuple": "array",
}

Row = dict[str, Any]


def read_json_lines(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def sanitize_name(name: str) -> str:
    if not name.isascii():
        # No part of a non-ASCII name is valid, so the tool must be found by its description.
        return f"tool_{zlib.crc32(name.encode())}"
    return re.sub(r"[^A-Za-z0-9_-]", "_", re.sub(r"^(?=\d)", "_", name).replace(".", "-"))[:64]


def to_json_schema(definition: Row) -> Row:
    """Convert the data sets' nonstandard type names, and keep only the keywords that search reads."""
    schema = {
        key: definition[key]
        for key in ("description", "enum")
        if isinstance(definition.get(key), str if key == "description" else list)
    }
    kind = _TYPES.get(str(definition.get("type")), definition.get("type"))
    schema |= {"type": kind} if kind in ("string", "integer", *_TYPES.values()) else {}
    if isinstance(definition.get("properties"), dict):
        schema["properties"] = {
            name: to_json_schema(part) for name, part in definition["properties"].items() if isinstance(part, dict)
        }
    return schema | (
        {"items": to_json_schema(definition["items"])} if isinstance(definition.get("items"), dict) else {}
    )


def load_tools(directory: Path) -> list[Row]:
    return [
        {
            "name": sanitize_name(tool["name"]),
            "source": "none",
            "description": tool["description"] or tool["name"],
            "http": {"method": "POST", "path": "/"},
            "parameters": to_json_schema(
                {"type": "object", "properties": tool["parameters"].get("properties", tool["parameters"])}
            ),
        }
        for tool in read_json_lines(directory / "tools.jsonl")
    ]


class RetrievalBenchmark:
    def __init__(self, toolhub: Toolhub) -> None:
        self._toolhub, self._client = toolhub, httpx.Client(base_url=toolhub.url, trust_env=False, timeout=60)
        self.latencies_ms: list[float] = []

    def apply_tools(self, tools: list[Row]) -> None:
        roles, agents = [{"name": "all", "grants": [{"tools": ["*"]}]}], [{"name": "finder", "roles": ["all"]}]
        self._toolhub.apply_configuration(
            {
                "sources": [{"name": "none", "base_url": "http://127.0.0.1:9"}],
                "tools": tools,
                "roles": roles,
                "agents": agents,
            },
            "--prune",
        )
        self._client.headers["Authorization"] = f"Bearer {self._toolhub.create_key('finder')}"
        wait_until(
            lambda: not (reply := self._search_tools("ready").json())["pending_embeddings"] and not reply["words_only"],
            900,
            1,
        )

    def measure_recall(self, queries: list[Row]) -> float:
        recalls, self.latencies_ms = [], []
        for query in queries:
            response = self._search_tools(query["query"])
            self.latencies_ms.append(response.elapsed.total_seconds() * 1000)
            returned_names = {tool["name"] for tool in response.json()["tools"]}
            recalls.append(statistics.fmean(sanitize_name(name) in returned_names for name in query["tools"]))
        return 100 * statistics.fmean(recalls)

    def _search_tools(self, query: str) -> httpx.Response:
        return self._client.post("/api/v1/tools/search", json={"query": query, "limit": 10}).raise_for_status()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    queries = {name: read_json_lines(directory / name / "queries.jsonl") for name in SETS}
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        Toolhub(Path(temporary_directory) / "data").run_server() as toolhub,
    ):
        benchmark = RetrievalBenchmark(toolhub)
        _measure_example_effect(benchmark, directory / "toole", queries)
        for name in SETS:
            benchmark.apply_tools(load_tools(directory / name))
            print(f"{name}: {benchmark.measure_recall(queries[name]):.1f}", flush=True)
        combined_tools = {
            tool["name"]: tool for name in ("toole", "bfcl", "seal") for tool in load_tools(directory / name)
        }
        benchmark.apply_tools(list(combined_tools.values()))
        for name in ("toole", "bfcl", "seal"):
            benchmark.measure_recall(queries[name][:300])
            print(
                f"{len(combined_tools):,} tools, the requests of {name}: median "
                f"{statistics.median(benchmark.latencies_ms):.1f} ms"
            )
        print(
            "Memory of the web processes in MB:",
            [process.memory_info().rss >> 20 for process in toolhub.find_processes("web-process")],
        )


def _measure_example_effect(benchmark: RetrievalBenchmark, directory: Path, queries: dict[str, list[Row]]) -> None:
    tools, examples = load_tools(directory), defaultdict(list)
    for example in read_json_lines(directory / "examples.jsonl"):
        examples[sanitize_name(example["tools"][0])].append(example["query"])
    half = set(random.Random(1).sample(sorted(examples), len(examples) // 2))
    others = [query for query in queries["toole"] if sanitize_name(query["tools"][0]) not in half]
    for label, names_with_examples, test_queries in (
        ("no examples, one half", set(), others),
        ("examples on the other half", half, others),
        ("examples on all", set(examples), queries["toole"]),
    ):
        benchmark.apply_tools(
            [tool | {"examples": examples[tool["name"]] * (tool["name"] in names_with_examples)} for tool in tools]
        )
        print(f"toole, {label}: {benchmark.measure_recall(test_queries):.1f}", flush=True)
    print(f"toole_multi, examples on all: {benchmark.measure_recall(queries['toole_multi']):.1f}")


if __name__ == "__main__":
    main()
