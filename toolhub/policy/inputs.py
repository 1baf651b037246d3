"""How a rule obtains lookups and history. It raises InputsRequired, and is evaluated again once they are supplied."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

from toolhub.access.specs import Lookup
from toolhub.common.canonical_json import encode_canonical_json
from toolhub.common.exact_json import to_builtins
from toolhub.common.rules.engine import RuleError


class LookupRequest(NamedTuple):
    entry_point: str
    tool: str
    arguments: dict[str, Any]
    # Equal for identical requests.
    identity: bytes


class HistoryRequest(NamedTuple):
    # The only tools whose calls can affect the rules, or None for all tools.
    tools: frozenset[str] | None
    with_results: bool


class InputsRequired(Exception):
    def __init__(self, lookups: Iterable[LookupRequest] = (), histories: Iterable[HistoryRequest] = ()) -> None:
        self.lookups = list({request.identity: request for request in lookups}.values())
        self.histories = set(histories)

    @classmethod
    def merge_requests(cls, errors: list[InputsRequired]) -> InputsRequired:
        return cls(
            (request for error in errors for request in error.lookups),
            (request for error in errors for request in error.histories),
        )


class InputError(RuleError):
    """A lookup or the history is not available. Unlike other rule errors, its message may be shown to the model."""

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class RuleInputs(Protocol):
    """Each method raises InputsRequired if the input was not supplied yet, and RuleError if it cannot be."""

    def get_lookup_result(self, request: LookupRequest) -> Any: ...

    def get_history(self, request: HistoryRequest) -> list[dict[str, Any]]: ...


def build_lookup_request(entry_point: str, lookup: Lookup, evaluate: Callable[[str], Any]) -> LookupRequest:
    values = evaluate_all(evaluate, lookup.arguments.values())
    return build_request_from_arguments(
        entry_point, lookup.tool, to_builtins(dict(zip(lookup.arguments, values, strict=True)))
    )


def build_request_from_arguments(entry_point: str, tool: str, arguments: dict[str, Any]) -> LookupRequest:
    return LookupRequest(entry_point, tool, arguments, encode_canonical_json([entry_point, tool, arguments]))


def evaluate_all[Item, Result](evaluate: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Like `map`, but request the missing inputs of all items at once, so that they can be fetched concurrently."""
    results, missing_inputs = [], []
    for item in items:
        try:
            results.append(evaluate(item))
        except InputsRequired as error:
            missing_inputs.append(error)
    if missing_inputs:
        raise InputsRequired.merge_requests(missing_inputs)
    return results
