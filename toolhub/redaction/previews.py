"""Applies an unsaved policy to the stored payload of a recorded call."""

from collections import Counter
from typing import Any, NamedTuple
from uuid import UUID

from django.utils.translation import gettext as _

from audit.models import Call, Status
from audit.records import Payload
from registry.selectors import get_catalogue
from toolhub.common.errors import ToolhubError
from toolhub.common.permissions import Permissions
from toolhub.redaction.detection.redactor import format_label
from toolhub.redaction.responses import withhold_files
from toolhub.redaction.rules import build_rule, format_mask
from toolhub.redaction.specs import RedactionPolicySpec


class Preview(NamedTuple):
    call: Call
    is_selected: bool
    is_blocked: bool
    counts: dict[str, int]
    # Pairs of a label and a redacted value.
    blocks: list[tuple[str, Any]]


def find_preview_call(spec: RedactionPolicySpec, call_id: str, permissions: Permissions) -> Call:
    """If `call_id` is empty, return the latest successful call of a tool that `spec` selects."""
    calls = Call.objects.filter(permissions.build_filter("see_payloads"))
    if call_id:
        try:
            calls = calls.filter(id=UUID(call_id))
        except ValueError:
            raise ToolhubError(_("“{id}” is not a call's id.").format(id=call_id)) from None
    else:
        tools = [tool.name for tool in get_catalogue().select_tools(spec.selector)]
        calls = calls.filter(tool__in=tools, status=Status.SUCCESS)
    if (call := calls.order_by("-id").first()) is None:
        raise ToolhubError(_("There is no matching finished call whose payloads you may see."))
    return call


def build_preview(spec: RedactionPolicySpec, call: Call, payload: Payload) -> Preview:
    counts, redactor = Counter[str](), build_rule(spec).redactor

    def redact_value(value: Any, *, is_tokenized: bool = False) -> Any:
        def replace_value(type_name: str, _original: Any) -> str:
            counts[type_name] += 1
            return f"[{format_label(type_name)}_…]" if is_tokenized else format_mask(type_name)

        return redactor.redact_value(value, replace_value)

    targets, blocks, is_blocked = set(spec.applies_to), [], False
    if targets & {"arguments", "audit"} and payload.arguments is not None:
        label = _("Arguments as sent") if "arguments" in targets else _("Arguments as stored")
        blocks.append((label, redact_value(payload.arguments)))
        is_blocked = "arguments" in targets and bool(counts)
    argument_count = counts.total()
    if targets & {"results", "audit"} and payload.data is not None:
        label = _("Result for the model") if "results" in targets else _("Result as stored")
        data = withhold_files(payload.data, is_binary=payload.binary)
        blocks.append((label, redact_value(data, is_tokenized=spec.action == "tokenize")))
        is_blocked |= "results" in targets and counts.total() > argument_count
    tool = get_catalogue().tools.get(call.tool)
    is_selected = tool is not None and spec.selector.matches(tool)
    return Preview(call, is_selected, is_blocked and spec.action == "block", dict(counts), blocks)
