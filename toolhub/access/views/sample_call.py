"""Builds the sample call on an agent's page. Users paste it unchanged, so it should succeed without side effects."""

import json
import re
import shlex
from collections.abc import Iterable
from typing import Any

from registry.specs import ToolSpec
from toolhub.access.grants import GrantSet
from toolhub.access.roles import describe_grant_mismatch
from toolhub.access.specs import Grant
from toolhub.common.shapes import Shape

SUBJECT = "user-1"


def build_sample_call(tools: Iterable[ToolSpec], grants: GrantSet) -> str:
    """Return a shell-quoted request body for the read-only tool with the fewest empty arguments."""
    bodies = [
        {"tool": tool.name, "arguments": _build_arguments(tool, entry.grant)}
        for tool in tools
        if not tool.writes
        for entry in grants.get_effective_grants(tool)[:1]
        if not describe_grant_mismatch(entry.grant, tool)
    ]
    body = min(bodies, key=_count_empty_arguments, default={"tool": "NAME", "arguments": {}})
    return shlex.quote(json.dumps(body, ensure_ascii=False))


def _build_arguments(tool: ToolSpec, grant: Grant) -> dict[str, Any]:
    subject_arguments = dict.fromkeys(re.findall(r"args\.(\w+) *== *subject\.id", grant.require or ""), SUBJECT)
    return {
        name: value for name, value in Shape(tool.parameters).example.items() if name not in grant.fixed
    } | subject_arguments


def _count_empty_arguments(body: dict[str, Any]) -> int:
    return sum(not value for value in body["arguments"].values())
