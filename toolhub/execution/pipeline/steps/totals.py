"""Computes which running totals a call contributes to, and its increment for each."""

import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from decimal import ROUND_UP, Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from toolhub.access.specs import Total
from toolhub.common.canonical_json import encode_canonical_json
from toolhub.common.encryption import compute_keyed_digest
from toolhub.common.errors import Unavailable
from toolhub.common.exact_json import EXACT_CONTEXT, to_decimal
from toolhub.common.rules.engine import RuleError, compile_rule
from toolhub.execution.domain.call import CallContext
from toolhub.execution.runtime.stores import Stores
from toolhub.execution.storage.totals import TotalShare

_MAX_AMOUNT = 1e30
# The scale of the amount columns.
_AMOUNT_QUANTUM = Decimal("1e-20")


class TotalIncrement(NamedTuple):
    owner: str
    name: str
    share: TotalShare


def compute_increments(call: CallContext) -> list[TotalIncrement]:
    """Omit a total whose expression raises RuleError, so that the rule that reads it fails."""
    declared = {} if call.is_rule_lookup else call.snapshot.get_totals(call.caller.agent, call.tool)
    increments = []
    for (owner, name), total in declared.items():
        with suppress(RuleError):
            per = compile_rule(total.per).evaluate_value(call.rule_variables)
            key = (_compute_cached_key if isinstance(per, str) and len(per) < 256 else _compute_key)(
                owner, name, total, per, call.metadata.subject_origin if "subject.id" in total.per else ""
            )
            increments.append(
                TotalIncrement(owner, name, TotalShare(key, _compute_amount(call, total), total.within_s))
            )
    return increments


def set_totals(call: CallContext, increments: list[TotalIncrement], values: Mapping[str, float | Decimal]) -> None:
    call.policy.totals = {}
    for owner, name, share in increments:
        call.policy.totals.setdefault(owner, {})[name] = values[share.key]


async def revert_totals(stores: Stores, call: CallContext) -> None:
    """Remove a call that had no effect from its totals. A lost revert only overcounts them."""
    if call.payload.totals:
        with suppress(Unavailable):
            await stores.totals.revert_totals(call.metadata.id)


def _compute_key(owner: str, name: str, total: Total, per: Any, origin: str) -> str:
    optional_values = [origin] if origin else []
    return compute_keyed_digest(
        "totals",
        encode_canonical_json([owner, name, total.sum, total.per, _normalize_group_key(per), *optional_values]),
    )


_compute_cached_key = lru_cache(maxsize=20_000)(_compute_key)


def _compute_amount(call: CallContext, total: Total) -> Decimal:
    value = compile_rule(total.sum).evaluate_value(call.rule_variables) if total.sum else 1
    if type(value) not in (int, float, Decimal) or not abs(value) < _MAX_AMOUNT:
        raise RuleError("It is not a number that can be added up.")
    # A negative amount must not decrease the total.
    return to_decimal(value).copy_abs().quantize(_AMOUNT_QUANTUM, ROUND_UP, EXACT_CONTEXT)


def _normalize_group_key(value: Any) -> Any:
    """An upstream may treat “a-1 ” and “A-1” as equal, so they share a total."""
    if isinstance(value, list):
        return [_normalize_group_key(item) for item in value]
    if isinstance(value, Decimal):
        # A service may also read two long literals as the same double.
        return float(value)
    if not isinstance(value, str):
        return value
    return "".join(c for c in unicodedata.normalize("NFKC", value) if c.isprintable()).strip().casefold()
