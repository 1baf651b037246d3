"""The registry of source kinds."""

from typing import Any

from django.utils.module_loading import import_string

from toolhub.upstreams.base import SourceKind

type AnySourceKind = SourceKind[Any, Any, Any]

_KIND_CLASSES = (
    "toolhub.upstreams.http.kind.HttpKind",
    "toolhub.upstreams.mcp.kind.McpKind",
    "toolhub.upstreams.sandbox.kind.PythonKind",
    "toolhub.upstreams.workflow.WorkflowKind",
)

SOURCE_KINDS: dict[str, AnySourceKind] = {cls.name: cls() for cls in map(import_string, _KIND_CLASSES)}
