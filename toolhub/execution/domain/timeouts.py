"""Timeouts and deadlines of a call, and the default time that its caller waits."""

from registry.compiled import CompiledSource, CompiledTool

READ_TIMEOUT_S = 10.0
WRITE_TIMEOUT_S = 60.0
# Below WAIT_S, so that a read's last attempt finishes within the caller's default wait.
DEADLINE_S = 25.0
WAIT_S = 30.0
WRITE_WAIT_S = 5.0
MAX_WAIT_S = 300.0


def get_attempt_timeout_s(tool: CompiledTool, source: CompiledSource) -> float:
    """Return the timeout of one attempt, from connecting to the last byte."""
    configured_ms = tool.spec.timeout_ms or source.spec.timeout_ms
    return configured_ms / 1000 if configured_ms else WRITE_TIMEOUT_S if tool.spec.writes else READ_TIMEOUT_S


def get_deadline_s(tool: CompiledTool, source: CompiledSource) -> float:
    """Return the time limit for all attempts together."""
    if tool.spec.deadline_ms:
        return tool.spec.deadline_ms / 1000
    attempt_timeout_s = get_attempt_timeout_s(tool, source)
    return max(attempt_timeout_s, min(DEADLINE_S, (1 + tool.spec.retries) * attempt_timeout_s + 3))


def get_default_wait_s(tool: CompiledTool, source: CompiledSource) -> float:
    """A write without a configured timeout returns `pending` early, while its worker still awaits the response."""
    return WRITE_WAIT_S if tool.spec.writes and not (tool.spec.timeout_ms or source.spec.timeout_ms) else WAIT_S
