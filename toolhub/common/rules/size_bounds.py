"""Computes an upper bound for the size of a rule's intermediate values, which the CEL runtime does not limit.

Each `replace`, `join` or `map` can multiply the size of a value, so a short chain of them could exhaust the memory.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from toolhub.common.rules.syntax import (
    CallExpression,
    ConstantExpression,
    FieldExpression,
    LoopExpression,
    Node,
    VariableExpression,
)

MAX_VALUE_BYTES = 128 * 1024 * 1024
_SCALAR_FUNCTIONS = frozenset(
    "_==_ _!=_ _<_ _<=_ _>_ _>=_ _&&_ _||_ !_ @in _-_ _*_ _/_ _%_ size contains startsWith endsWith matches".split()  # noqa: SIM905
)
_encode = msgspec.json.Encoder(enc_hook=str).encode


class SizeLimitError(Exception):
    pass


def measure_size(value: Any) -> int:
    try:
        return len(_encode(value))
    except TypeError:
        # A CEL map may have boolean keys, which JSON does not allow.
        return len(repr(value))


def compute_size_bound(node: Node, variables: Mapping[str, Any], bound_sizes: Mapping[str, int]) -> int:
    """Raise SizeLimitError if a bound exceeds MAX_VALUE_BYTES. `bound_sizes` has the variables of enclosing loops."""
    size = _compute_node_bound(node, variables, bound_sizes)
    if size > MAX_VALUE_BYTES:
        raise SizeLimitError
    return size


def _compute_node_bound(node: Node, variables: Mapping[str, Any], bound_sizes: Mapping[str, int]) -> int:
    def get_bound(child: Node, **inner_sizes: int) -> int:
        return compute_size_bound(child, variables, {**bound_sizes, **inner_sizes})

    match node:
        case ConstantExpression(text=text):
            return len(text or "") or 1
        case VariableExpression() | FieldExpression():
            root, fields = _split_path(node)
            if not isinstance(root, VariableExpression):
                return get_bound(root)
            if root.name in bound_sizes:
                return bound_sizes[root.name]
            value = variables.get(root.name)
            for field in fields:
                value = value.get(field) if isinstance(value, dict) else None
            return measure_size(value)
        case CallExpression(function, operands):
            sizes = list(map(get_bound, operands))
            if function in ("replace", "join") and len(sizes) > 1:
                return sizes[0] * (1 + sizes[2 if function == "replace" else 1])
            return 1 if function in _SCALAR_FUNCTIONS else max(sizes) if function == "_?_:_" else sum(sizes)
        case LoopExpression():
            # One iteration over an item as large as the whole range bounds the sum of all iterations.
            sizes_in_loop = {node.variable: get_bound(node.iterable), node.accumulator: get_bound(node.initial_value)}
            return get_bound(node.result, **{node.accumulator: get_bound(node.step, **sizes_in_loop)})


def _split_path(node: Node) -> tuple[Node, list[str]]:
    fields: list[str] = []
    while isinstance(node, FieldExpression):
        fields.insert(0, node.name)
        node = node.operand
    return node, fields
