"""Evaluates a rule's loops in batches.

The CEL runtime aborts an evaluation after 10,000 loop iterations and has no option for that limit. Its `map` and
`filter` also copy their output in each iteration. This module splits the serialized `cel.expr.CheckedExpr` at its loops
and runs each loop over slices of its range, within an iteration budget that is linear in the size of the input.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import batched
from typing import Any

from cel_expr_python import cel
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from toolhub.common.rules.time_values import run_expression

# The runtime counts iterations but not their cost, which may be linear in the input. It also copies the output of
# `map` and `filter` in each iteration. Loops over larger inputs therefore run in batches, within a budget.
MAX_UNBATCHED_VALUES = 1000
RUNTIME_ITERATION_LIMIT = 10_000
ITERATIONS_PER_VALUE = 50
MAX_ITERATIONS = 4_000_000
_MIN_ITERATIONS = 10 * RUNTIME_ITERATION_LIMIT
# A comparison inside the `in` operator is about this many times cheaper than an iteration.
_COMPARISONS_PER_ITERATION = 50
# Searching this many characters costs about as much as one comparison.
_CHARACTERS_PER_VALUE = 32
# These functions spend about one iteration on each value of their operand.
_EXPENSIVE_FUNCTIONS = {b"sum", b"min", b"max", b"first", b"last", b"unique", b"sort", b"parse_json"}
_BATCH_SIZE, _LIST_BATCH_SIZE, _SPLIT_FACTOR = 2048, 256, 8

# Field numbers in CEL's syntax.proto.
_ID, _IDENTIFIER, _SELECT, _CALL, _LIST, _MAP, _LOOP = 2, 4, 5, 6, 7, 8, 9
_ITEM_NAME, _RANGE, _ACCUMULATOR_NAME, _INITIAL_VALUE, _CONDITION, _STEP, _RESULT = range(1, 8)
_CHILD_FIELDS = {_SELECT: (1,), _CALL: (1, 3), _LIST: (1,), _LOOP: (_RANGE, _INITIAL_VALUE, _CONDITION, _STEP, _RESULT)}
_BATCH_VARIABLE = "@batch"
# The item name of a comprehension that only binds its accumulator, as in the expansion of `sortBy`.
_UNUSED_ITEM = b"#unused"

Fields = dict[int, list[Any]]
Variables = dict[str, Any]


class EvaluationError(Exception):
    """A CEL error value, which `&&`, `||`, `all` and `exists` may absorb."""


class IterationLimitError(Exception):
    def __init__(self, limit: int) -> None:
        self.limit = limit


def is_runtime_limit(error: RuntimeError) -> bool:
    return "Iteration budget exceeded" in str(error)


def count_values(value: Any, limit: int = MAX_ITERATIONS) -> int:
    """Count containers and scalars, with a long string as several. Stop once the count exceeds `limit`."""
    count, containers = 1, [value]
    while containers and count <= limit:
        if isinstance(container := containers.pop(), dict | list):
            count += len(container)
            items = container.values() if isinstance(container, dict) else container
            containers += [item for item in items if isinstance(item, dict | list | str)]
        elif isinstance(container, str):
            count += len(container) // _CHARACTERS_PER_VALUE
    return count


def is_large(value: Any) -> bool:
    return count_values(value, MAX_UNBATCHED_VALUES) > MAX_UNBATCHED_VALUES


class BatchedEvaluator:
    """One evaluation of `expression`, which may raise EvaluationError, IterationLimitError or RuntimeError."""

    def __init__(self, environment: cel.Env, expression: cel.Expression, variables: Variables) -> None:
        self._environment = environment
        self._envelope = parse_fields(expression.serialize())
        self._checked_expression = parse_fields(self._envelope[2][0])
        self._root = self._checked_expression[4][0]
        self._variables = {name: variables[name] for name in _find_free_variables(self._root) & variables.keys()}
        self._limit = min(_MIN_ITERATIONS + ITERATIONS_PER_VALUE * count_values(self._variables), MAX_ITERATIONS)
        self._iterations = 0
        self._programs: dict[bytes, cel.Expression] = {}
        self._deferred_errors: dict[str, EvaluationError] = {}

    def evaluate_expression(self) -> Any:
        return self._evaluate_node(self._root, self._variables)

    def _evaluate_node(self, node: bytes, variables: Variables) -> Any:
        kind, body = _parse_node(node)
        if kind == _LOOP:
            return self._evaluate_loop(body, variables)
        if kind == _IDENTIFIER and (name := body[1][0].decode()) in variables:
            return variables[name]
        if kind == _SELECT and not any(body[3]):
            # Selecting in Python avoids converting the whole operand for the runtime.
            operand, field = self._evaluate_node(body[1][0], variables), body[2][0].decode()
            if isinstance(operand, dict) and field in operand:
                return operand[field]
        loop_values: Variables = {}

        def hoist_loops(child: bytes) -> bytes:
            is_loop = _parse_node(child)[0] == _LOOP
            return self._hoist_node(child, variables, loop_values) if is_loop else _map_children(child, hoist_loops)

        return self._run_node(_map_children(node, hoist_loops), variables | loop_values)

    def _evaluate_loop(self, loop: Fields, variables: Variables) -> Any:
        if loop[_ITEM_NAME][0] == _UNUSED_ITEM:
            value = self._evaluate_node(loop[_INITIAL_VALUE][0], variables)
            return self._evaluate_node(loop[_RESULT][0], variables | {loop[_ACCUMULATOR_NAME][0].decode(): value})
        items = self._evaluate_node(loop[_RANGE][0], variables)
        if not isinstance(items, list | dict):
            raise EvaluationError("The range of a loop must be a list or a map.")
        invariants: Variables = {}

        def hoist_invariants(node: bytes, bound_names: frozenset[str]) -> bytes:
            if (names := _find_free_variables(node)) & variables.keys() and not names & bound_names:
                return self._hoist_node(node, variables, invariants)
            kind, body = _parse_node(node)
            inner_names = bound_names | _get_bound_names(body) if kind == _LOOP else bound_names
            # A nested range is outside its own loop's scope, so a variable that the loop shadows stays in use there.
            invariants.update(
                {name: variables[name] for name in (names - bound_names) & inner_names & variables.keys()}
            )
            return _map_children(node, lambda child: hoist_invariants(child, inner_names))

        loop = loop | {_STEP: [hoist_invariants(loop[_STEP][0], _get_bound_names(loop))]}
        operands = [invariants[name] for name in _find_expensive_operands(loop[_STEP][0]) & invariants.keys()]
        item_cost = 1 + count_values(invariants) // _COMPARISONS_PER_ITERATION + sum(map(count_values, operands))
        self._charge_iterations(len(items) * item_cost)
        initial_value = self._run_node(loop[_INITIAL_VALUE][0], {})
        batch_size = _LIST_BATCH_SIZE if isinstance(initial_value, list) else _BATCH_SIZE
        partial_results = self._run_batches(loop, list(items), batch_size, invariants, initial_value)
        accumulator = _combine_results(initial_value, partial_results)
        if _parse_node(loop[_RESULT][0])[0] == _IDENTIFIER:
            return accumulator
        return self._run_node(loop[_RESULT][0], {loop[_ACCUMULATOR_NAME][0].decode(): accumulator})

    def _run_batches(
        self, loop: Fields, items: list[Any], batch_size: int, invariants: Variables, initial_value: Any
    ) -> Iterator[Any]:
        """Yields the accumulator of each batch, or its EvaluationError."""
        item_name, accumulator_name = loop[_ITEM_NAME][0].decode(), loop[_ACCUMULATOR_NAME][0].decode()
        batch_loop = loop | {
            _RANGE: [_build_identifier(_BATCH_VARIABLE)],
            _RESULT: [_build_identifier(accumulator_name)],
        }
        node, is_nested = _encode_fields({_LOOP: [_encode_fields(batch_loop)]}), _contains_loop(loop[_STEP][0])
        for batch in map(list, batched(items, batch_size, strict=False)):
            # The runtime does not report its iteration count, so a batch with nested loops is charged the maximum.
            self._charge_iterations(RUNTIME_ITERATION_LIMIT if is_nested else 0)
            try:
                try:
                    if not (is_nested and any(map(is_large, batch))):
                        yield self._run_node(node, invariants | {_BATCH_VARIABLE: batch})
                        continue
                except RuntimeError as error:
                    if not is_runtime_limit(error):
                        raise
                if len(batch) > 1:
                    smaller_size = max(1, len(batch) // _SPLIT_FACTOR)
                    yield from self._run_batches(loop, batch, smaller_size, invariants, initial_value)
                else:
                    step_variables = invariants | {item_name: batch[0], accumulator_name: initial_value}
                    yield self._evaluate_node(loop[_STEP][0], step_variables)
            except EvaluationError as error:
                yield error

    def _hoist_node(self, node: bytes, variables: Variables, hoisted: Variables) -> bytes:
        """Replaces `node` with a variable in `hoisted`. After an error it stays unbound, and fails only if read."""
        name = f"@{parse_fields(node)[_ID][0]}@"
        try:
            hoisted[name] = self._evaluate_node(node, variables)
        except EvaluationError as error:
            self._deferred_errors[name] = error
        return _build_identifier(name, node_id=parse_fields(node)[_ID][0])

    def _run_node(self, node: bytes, variables: Variables) -> Any:
        if node not in self._programs:
            # Field 2 maps node ids to the original names, and field 3 to their types.
            checked = _encode_fields(self._checked_expression | {2: [], 3: [], 4: [node]})
            self._programs[node] = self._environment.deserialize(_encode_fields(self._envelope | {2: [checked]}))
        result = run_expression(self._programs[node], variables)
        if result.type() == cel.Type.ERROR:
            message = result.value()
            raise next((e for name, e in self._deferred_errors.items() if name in message), EvaluationError(message))
        return result.plain_value()

    def _charge_iterations(self, count: int) -> None:
        self._iterations += count
        if self._iterations > self._limit:
            raise IterationLimitError(self._limit)


def _combine_results(initial_value: Any, partial_results: Iterator[Any]) -> Any:
    """`all` starts from true and `exists` from false. `exists_one`, `map` and `filter` add up counts or lists."""
    accumulator, error = [] if isinstance(initial_value, list) else initial_value, None
    for partial in partial_results:
        if isinstance(partial, EvaluationError):
            error = error or partial
        elif not isinstance(initial_value, bool):
            accumulator += partial
        elif partial is not initial_value:
            return partial
    if error:
        raise error
    return accumulator


def parse_fields(message: bytes) -> Fields:
    """Decodes a protobuf message without its schema, into the values of each field number."""
    fields = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(message)):  # type: ignore[attr-defined]
        fields[field.field_number].append(field.data)
    return fields


def _encode_fields(fields: Fields) -> bytes:
    return b"".join(
        _encode_varint(number << 3) + _encode_varint(value)
        if isinstance(value, int)
        else _encode_varint(number << 3 | 2) + _encode_varint(len(value)) + value
        for number, values in fields.items()
        for value in values
    )


def _encode_varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _encode_varint(number >> 7)


def _parse_node(node: bytes) -> tuple[int, Fields]:
    fields = parse_fields(node)
    return max(fields), parse_fields(fields[max(fields)][0])


def _build_identifier(name: str, node_id: int = 0) -> bytes:
    return _encode_fields({_ID: [node_id], _IDENTIFIER: [_encode_fields({1: [name.encode()]})]})


def _map_children(node: bytes, transform: Callable[[bytes], bytes]) -> bytes:
    def map_fields(fields: Fields, numbers: tuple[int, ...]) -> bytes:
        return _encode_fields(fields | {number: list(map(transform, fields[number])) for number in numbers})

    kind, body = _parse_node(node)
    if kind == _MAP:
        mapped = _encode_fields(body | {2: [map_fields(parse_fields(entry), (3, 4)) for entry in body[2]]})
    elif kind in _CHILD_FIELDS:
        mapped = map_fields(body, _CHILD_FIELDS[kind])
    else:
        return node
    return _encode_fields(parse_fields(node) | {kind: [mapped]})


def _list_children(node: bytes) -> list[bytes]:
    children: list[bytes] = []

    def collect_child(child: bytes) -> bytes:
        children.append(child)
        return child

    _map_children(node, collect_child)
    return children


def _get_bound_names(loop: Fields) -> frozenset[str]:
    return frozenset({loop[_ITEM_NAME][0].decode(), loop[_ACCUMULATOR_NAME][0].decode()})


@lru_cache(4096)
def _contains_loop(node: bytes) -> bool:
    return _parse_node(node)[0] == _LOOP or any(map(_contains_loop, _list_children(node)))


@lru_cache(4096)
def _find_free_variables(node: bytes) -> frozenset[str]:
    kind, body = _parse_node(node)
    if kind == _IDENTIFIER:
        return frozenset({body[1][0].decode()})
    names = frozenset[str]().union(*map(_find_free_variables, _list_children(node)))
    return names - _get_bound_names(body) | _find_free_variables(body[_RANGE][0]) if kind == _LOOP else names


@lru_cache(4096)
def _find_expensive_operands(node: bytes) -> frozenset[str]:
    """Return the variables that `node` passes to one of _EXPENSIVE_FUNCTIONS, alone or concatenated."""
    kind, body = _parse_node(node)
    if kind == _CALL and body[2][0] in _EXPENSIVE_FUNCTIONS:
        return frozenset[str]().union(*map(_find_concatenated_variables, _list_children(node)))
    return frozenset[str]().union(*map(_find_expensive_operands, _list_children(node)))


def _find_concatenated_variables(node: bytes) -> frozenset[str]:
    kind, body = _parse_node(node)
    if kind == _CALL and body[2][0] == b"_+_":
        return frozenset[str]().union(*map(_find_concatenated_variables, _list_children(node)))
    return _find_free_variables(node) if kind == _IDENTIFIER else _find_expensive_operands(node)
