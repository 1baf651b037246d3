"""Detects a simulation whose rules would read a mask or a token in place of the real value."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from audit.records import Payload
from toolhub.common.scrubbing import iter_leaf_strings
from toolhub.execution.domain.call import CallContext

_MASK_OR_TOKEN = re.compile(r"\[[A-Z][A-Z0-9_]*(?:_[a-z0-9]+)?\]")


def lacks_arguments(call: CallContext, recorded: Payload) -> bool:
    if recorded.store_payloads == "none":
        return True
    is_masked = recorded.encrypted_tokens or {"arguments", "arguments_sent"} & {*recorded.reduced_fields}
    if is_masked and _reads_masked_field(call, recorded.arguments or recorded.arguments_sent):
        return True
    return "subject_attributes" in recorded.reduced_fields and _reads_masked_field(call, recorded.subject_attributes)


def lacks_result(call: CallContext, recorded: Payload) -> bool:
    return recorded.store_payloads != "all" or (
        is_result_masked(recorded) and _reads_masked_field(call, [recorded.data, recorded.withheld_data])
    )


def is_result_masked(recorded: Payload) -> bool:
    return bool(recorded.detections or {"data", "withheld_data"} & {*recorded.reduced_fields})


def _reads_masked_field(call: CallContext, value: Any) -> bool:
    """Match field names in the text of the rules. A false positive only makes the outcome `unknown`."""
    if not (names := set(_iter_masked_fields(value, ""))):
        return False
    snapshot, agent, tool = call.snapshot, call.caller.agent, call.tool
    specs = [
        [held.grant for held in call.grants],
        [held.denial for held in snapshot.get_denials(agent, tool)],
        list(snapshot.get_approval_policies(tool)),
        tool.spec.checks,
        [(p.spec.rules, p.spec.variables, p.spec.lookups) for p in snapshot.get_policies(agent, tool)],
    ]
    text = "\n".join(iter_leaf_strings(msgspec.json.decode(msgspec.json.encode(specs))))
    return any(re.search(rf"""[.'"]{re.escape(name)}\b""", text) if name else True for name in names)


def _iter_masked_fields(value: Any, name: str) -> Iterator[str]:
    """Yield the nearest key of each masked value, or "" for one that has no key."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_masked_fields(key, name)
            yield from _iter_masked_fields(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _iter_masked_fields(item, name)
    elif isinstance(value, str) and _MASK_OR_TOKEN.search(value):
        yield name
