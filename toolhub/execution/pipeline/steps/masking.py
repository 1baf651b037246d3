"""Masks secret arguments in a call's record, even if the model passes them under the wrong parameter."""

from collections.abc import Callable
from typing import Any

from toolhub.common.scrubbing import MASK, iter_leaf_strings, normalize_field_name
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.plan_tools import PLAN_TOOLS, find_secret_arguments


def mask_arguments(call: CallContext, arguments: dict[str, Any], *, is_invalid: bool = False) -> dict[str, Any]:
    """Return `arguments` with secrets masked, and add the masked values to `call.secrets`.

    If `is_invalid`, the call may have been intended for any tool, so the secret names of all tools apply. An unknown
    parameter name may be a misspelled secret parameter.
    """
    tool_secret_names = call.snapshot.get_secret_names(call.tool)
    if tool_secret_names and call.tool.name in PLAN_TOOLS:
        tool_secret_names |= find_secret_arguments(arguments, tool_secret_names)
    names = call.snapshot.secret_names | tool_secret_names if is_invalid else tool_secret_names
    masked_values: list[Any] = []
    if names:
        shape = call.tool.validator.shape
        unknown_names = {
            name
            for name in arguments
            if tool_secret_names and name not in shape.properties and not shape.is_extra_field_allowed(name)
        }
        arguments = mask_fields(
            arguments, lambda name: name in unknown_names or normalize_field_name(name) in names, masked_values
        )
    # The outer call's secrets may arrive here under other names.
    # A grant or a workflow may also copy a credential of the subject into an argument.
    masked_arguments: dict[str, Any] = (call.secrets if call.is_inner else call.credentials).scrub_value(arguments)
    if masked_values:
        call.secrets = call.secrets.copy_with_secrets(iter_leaf_strings(masked_values), names)
    return masked_arguments


def mask_fields(value: Any, is_secret: Callable[[str], bool], masked_values: list[Any]) -> Any:
    if isinstance(value, list):
        return [mask_fields(item, is_secret, masked_values) for item in value]
    if not isinstance(value, dict):
        return value
    masked_values += [item for name, item in value.items() if is_secret(name)]
    return {
        name: MASK if is_secret(name) else mask_fields(item, is_secret, masked_values) for name, item in value.items()
    }
