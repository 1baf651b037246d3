"""Derives the tokens that stand for values within one conversation."""

import base64
from typing import Any, NamedTuple

from audit.records import CallMetadata
from toolhub.common.canonical_json import encode_canonical_json
from toolhub.common.encryption import compute_keyed_digest

# 50 bits. Two of 100,000 values in one conversation collide with a probability of 4 in a million.
_SUFFIX_LENGTH = 10


class TokenValue(NamedTuple):
    policy: str
    value: Any


def compute_token_scope(metadata: CallMetadata, key_id: int | None) -> list[Any]:
    """Without a conversation id the scope is the subject, and without a subject it is the API key."""
    is_anonymous = not (metadata.conversation or metadata.subject)
    return [metadata.agent_id, metadata.subject_key, metadata.conversation, key_id if is_anonymous else None]


def derive_token(scope: list[Any], label: str, entry: TokenValue) -> str:
    digest = bytes.fromhex(compute_keyed_digest("token", encode_canonical_json([scope, label, *entry])))
    return f"[{label}_{base64.b32encode(digest).decode().lower()[:_SUFFIX_LENGTH]}]"


def compute_token_key(scope: list[Any], token: str) -> str:
    return compute_keyed_digest("token key", encode_canonical_json([scope, token]))
