"""Calls tools through Toolhub."""

from toolhub_client.clients import AsyncToolhub, Toolhub
from toolhub_client.replies import Reply, ToolhubError, Turn

__all__ = ["AsyncToolhub", "Reply", "Toolhub", "ToolhubError", "Turn"]
