"""Infers the schema of a tool's result from the audit log, because tools declare none."""

from decimal import Decimal
from typing import Any

from audit.models import Call, CallPayload
from toolhub.common.permissions import Permissions
from toolhub.common.shapes import Schema

_MAX_DEPTH = 6
_MAX_SAMPLED_ITEMS = 20
_SCALAR_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", Decimal: "number"}


def infer_result_schema(tool: str, permissions: Permissions) -> Schema:
    """Use the latest successful call of `tool` whose payload `permissions` may see."""
    calls = Call.objects.filter(permissions.build_filter("see_payloads"), tool=tool, status="success")
    call_id = calls.order_by("-id").values_list("id", flat=True).first()
    body = call_id and CallPayload.objects.filter(id=call_id).values_list("body", flat=True).first()
    return _infer_schema(body.get("data"), _MAX_DEPTH) if isinstance(body, dict) else {}


def _infer_schema(value: Any, depth: int) -> Schema:
    if depth and isinstance(value, dict):
        return {"type": "object", "properties": {key: _infer_schema(item, depth - 1) for key, item in value.items()}}
    if depth and isinstance(value, list):
        items = [_infer_schema(item, depth - 1) for item in value[:_MAX_SAMPLED_ITEMS]]
        return {"type": "array", "items": {"anyOf": items} if items else {}}
    return {"type": _SCALAR_TYPES[type(value)]} if type(value) in _SCALAR_TYPES else {}
