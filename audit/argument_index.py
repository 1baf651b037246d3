"""Indexes the argument values of finished calls in the background."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from audit.consumers import IN_SPAN, Span, acquire_transaction_lock, consume_batch, fetch_rows, get_position
from audit.models import Position
from toolhub.common.encryption import get_lookup_key
from toolhub.common.exact_json import EXACT_CONTEXT, ExactDecoder, is_integral, parse_number, to_decimal
from toolhub.common.scrubbing import MASK
from toolhub.common.templating import as_text

CONSUMER = "arguments"
# Earlier releases indexed only 50 values of a call, and no numeric string by its value.
_BACKFILL, _BACKFILL_END = "arguments backfill", "arguments backfill end"
_TERMS_PER_INSERT = 50_000
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_MAX_LENGTH = 200
_SELECT_BODIES = (
    f"SELECT id::text, (SELECT body FROM audit_callpayload WHERE id = c.id) FROM audit_call c WHERE {IN_SPAN}"
)
_INSERT_TERMS = """
    INSERT INTO audit_argumentvalue (value, call_id, name)
    SELECT (term->>0)::bigint, (term->>1)::uuid, (term->>2)::bigint FROM jsonb_array_elements(%s::jsonb) term
    ON CONFLICT DO NOTHING
"""


class PayloadArguments(msgspec.Struct):
    """The payload fields that the index reads."""

    arguments: dict[str, Any] | None = None
    arguments_sent: Any = None


_decode = ExactDecoder(PayloadArguments).decode


def index_next_batch() -> bool:
    return consume_batch(CONSUMER, ["audit_call"], _index_span)


def backfill_next_batch() -> bool:
    """Reindex one batch of the calls indexed before the backfill began. Return whether more remain."""
    end = Position.objects.get_or_create(follower=_BACKFILL_END, defaults={"txid": get_position(CONSUMER)})[0].txid

    def index_locked(span: Span) -> None:
        # Erasure takes the same lock, so that a subject's values are not inserted while it deletes them.
        acquire_transaction_lock(CONSUMER, wait=True)
        _index_span(span)

    return get_position(_BACKFILL) < end and consume_batch(_BACKFILL, ["audit_call"], index_locked)


def extract_terms(body: str | None) -> set[tuple[int, int]]:
    """Return a (value term, field name term) pair for each argument value in `body`."""
    payload = _decode(body or "{}")
    values = set(iter_named_values(payload.arguments or payload.arguments_sent))
    name_terms = {name: compute_term(name) for name in {name for name, _text in values}}
    return {
        (compute_term(variant), name_terms[name])
        for name, text in values
        for variant in {text, _normalize_number(text)}
    }


def build_search_terms(text: str) -> set[int]:
    """Return the terms under which a value equal to `text` may be indexed."""
    variants = {text, normalized := _normalize_number(text)}
    # Until the backfill reaches it, a large float is indexed only as it was serialized, such as 1e22.
    if _NUMBER.fullmatch(normalized) and isinstance(number := parse_number(normalized), float):
        variants.add(as_text(number).removesuffix(".0"))
    return set(map(compute_term, variants))


def _normalize_number(text: str) -> str:
    """Return the canonical form of a numeric literal, such as 100 for 1e2 and 100.0. Other text is unchanged."""
    literal = text.strip()
    if not _NUMBER.fullmatch(literal) or isinstance(number := parse_number(literal), str):
        return text
    if is_integral(number):
        integer = str(int(to_decimal(number)))
        return integer if len(integer) <= _MAX_LENGTH else str(to_decimal(number).normalize(EXACT_CONTEXT))
    return as_text(number.normalize(EXACT_CONTEXT) if isinstance(number, Decimal) else number)


def iter_named_values(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for field, item in value.items():
            yield from iter_named_values(item, field)
    elif isinstance(value, list):
        for item in value:
            yield from iter_named_values(item, name)
    elif name and value != MASK:
        yield name, value if isinstance(value, str) else as_text(value).removesuffix(".0")


def compute_term(text: str) -> int:
    folded = text.strip().casefold()[:_MAX_LENGTH].encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(folded, key=get_lookup_key("arguments"), digest_size=8).digest(), signed=True)


def _index_span(span: Span) -> None:
    terms = []
    for call_id, body in fetch_rows(_SELECT_BODIES, span):
        # A body that was tampered with must not stop the index.
        with suppress(msgspec.DecodeError):
            terms += [(value, call_id, name) for value, name in extract_terms(body)]
        if len(terms) >= _TERMS_PER_INSERT:
            fetch_rows(_INSERT_TERMS, [as_text(sorted(terms))])
            terms = []
    fetch_rows(_INSERT_TERMS, [as_text(sorted(terms))])
