"""Stores the token usage that a host reports with a turn, priced with the agent's `token_prices`."""

from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any

from toolhub.common.canonical_json import encode_canonical_json
from toolhub.common.encryption import compute_keyed_digest
from toolhub.common.ids import generate_id
from toolhub.execution.domain.requests import Caller
from toolhub.execution.storage.database import Database

_TOKEN_FIELDS = {
    "input": (
        "prompt_tokens",
        "input_tokens",
        "promptTokenCount",
        "prompt_token_count",
        "cache_creation_input_tokens",
        "cache_read_input_tokens",
    ),
    "output": (
        "completion_tokens",
        "output_tokens",
        "candidatesTokenCount",
        "candidates_token_count",
        "thoughtsTokenCount",
        "thoughts_token_count",
    ),
}
_MAX_AMOUNT = 10**9
_ADD = """
    INSERT INTO audit_usage (id, agent, subject, conversation, model, input_tokens, output_tokens, cost)
    VALUES (%s, %s, %s, %s, %s, %s, %s, %s) ON CONFLICT DO NOTHING
"""


async def record_usage(database: Database, caller: Caller, usage: Any, retry_key: str) -> None:
    """Store `usage`. A turn that is resent with the same `retry_key` is counted once."""
    if not isinstance(usage, dict):
        return
    tokens_in, tokens_out = (
        int(sum(_parse_amount(usage.get(name)) for name in names)) for names in _TOKEN_FIELDS.values()
    )
    prices = caller.agent.spec.token_prices
    price = next(
        (prices[name] for name in (caller.model, *prices) if name in prices and fnmatchcase(caller.model, name)), None
    )
    cost = (
        _parse_amount(usage.get("cost"))
        or (price and (tokens_in * _parse_amount(price.input) + tokens_out * _parse_amount(price.output)) / 10**6)
        or 0
    )
    if tokens_in or tokens_out or cost:
        pk = (
            compute_keyed_digest("usage", encode_canonical_json([caller.agent.id, retry_key]))[:32]
            if retry_key
            else generate_id()
        )
        dimensions = [caller.agent.spec.name, caller.subject, caller.conversation, caller.model]
        await database.fetch_rows(_ADD, [pk, *dimensions, tokens_in, tokens_out, cost])


def _parse_amount(value: Any) -> Decimal:
    return Decimal(repr(value)) if type(value) in (int, float) and 0 <= value <= _MAX_AMOUNT else Decimal(0)
