"""The fields that the definitions of all sources share."""

from typing import Annotated, Literal

from msgspec import Meta

from toolhub.common.specs import Count, Label, ShortText, Spec
from toolhub.upstreams.endpoint import Auth
from toolhub.upstreams.sandbox.settings import Sandbox

TimeoutMs = Annotated[int, Meta(ge=1, le=600_000)]
Credential = Annotated[str, Meta(max_length=8000)]

CONNECTION_FIELDS = frozenset({"base_url", "url", "command", "env", "cwd", "headers", "query", "auth", "sandbox"})
CODE_FIELDS = frozenset({"code", "requirements", "scripts"})
SESSION_FIELDS = frozenset({"session", "session_idle_s", "max_processes"})


class BaseSourceSpec(Spec, kw_only=True, frozen=True):
    kind: str = "http"
    description: ShortText = ""
    base_url: ShortText = ""
    url: ShortText = ""
    command: list[Credential] = []
    env: dict[str, Credential] = {}
    cwd: ShortText | None = None
    code: Annotated[str, Meta(max_length=500_000)] = ""
    requirements: Annotated[list[Label], Meta(max_length=200)] = []
    # Adds a tool that runs a script supplied by the caller.
    scripts: bool = False
    sandbox: Sandbox | None = None
    allow_private_network: bool = False
    headers: dict[str, Credential] = {}
    query: dict[str, Credential] = {}
    auth: Auth | None = None
    # For MCP: one session for each conversation, or one for all callers.
    session: Literal["isolated", "shared"] = "isolated"
    session_idle_s: Annotated[int, Meta(ge=1, le=604_800)] = 1800
    # For an MCP command, on each worker.
    max_processes: Annotated[int, Meta(ge=1, le=2000)] = 16
    timeout_ms: TimeoutMs | None = None
    max_concurrency: Annotated[int, Meta(ge=1, le=2000)] = 256
    max_queued: Count = 10_000
    sync_every_s: Annotated[int, Meta(ge=0, le=1_000_000_000)] = 3600
