"""Infers a tool's side effect, risk and secret parameters. The heuristics are conservative; an admin decides."""

import re
from typing import Any

from registry.importing.naming import split_words
from toolhub.common.shapes import Shape, iter_nested_fields


def _build_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_DESTRUCTIVE_WORDS = _build_word_set(
    "delete del destroy remove rm purge wipe drop erase truncate terminate prune uninstall"
)
_PAYMENT_WORDS = _build_word_set(
    "refund pay payment payout charge transfer withdraw withdrawal purchase checkout topup transaction"
)
_BULK_WORDS = _build_word_set("bulk batch broadcast mass")
_AUDIENCE_WORDS = _build_word_set("all campaign newsletter")
_SEND_WORDS = _build_word_set("send message notify email publish")
_WRITE_WORDS = _DESTRUCTIVE_WORDS | _build_word_set(
    "create add update set edit send reset revoke cancel enable disable logout"
    " insert write move execute upload activate open push publish share invite join start stop restart"
)
_UNAMBIGUOUS_READ_WORDS = _build_word_set("get retrieve fetch read find show describe")
_READ_WORDS = _UNAMBIGUOUS_READ_WORDS | _build_word_set("list search query view count check download export preview")
_HIGH_RISK_IN_CHINESE = re.compile("删除|清空|销毁|退款|支付|付款|转账|提现|批量|群发")
_SECRET_NAME = re.compile(r"(^|_)(password|passwd|secret|(api|private)_key|(access|refresh|auth)_token)$|^token$")


def classify_operation(method: str, name: str, path: str, summary: str) -> dict[str, str]:
    literal_segments = [segment for segment in path.split("/") if segment and "{" not in segment]
    last_segment_words = split_words("".join(literal_segments[-1:]))
    name_words = split_words(name)
    is_write = _has_write_verb(name_words) or (
        _has_write_verb(last_segment_words) and _READ_WORDS.isdisjoint(name_words)
    )
    if method in ("GET", "HEAD", "OPTIONS") and not is_write:
        return {"side_effect": "readonly", "risk": "low"}
    return _classify_write([*name_words, *last_segment_words], f"{name} {summary}", destructive=method == "DELETE")


def classify_function(name: str, annotations: Any) -> dict[str, str]:
    """`annotations` are untrusted hints. They can raise the risk, but cannot make `delete_all` read-only."""
    hints = annotations if isinstance(annotations, dict) else {}
    name_words = split_words(name)
    if (
        hints.get("readOnlyHint") is True
        and hints.get("destructiveHint") is not True
        and not _has_write_verb(name_words)
    ):
        return {"side_effect": "readonly", "risk": "low"}
    return _classify_write(name_words, name, destructive=hints.get("destructiveHint") is True)


def find_secret_parameters(schema: dict[str, Any]) -> list[str]:
    def is_secret(name: str, subschema: Any) -> bool:
        shape = Shape(subschema, schema)
        is_marked = any(part.get("format") == "password" for part in shape.parts)
        return "string" in shape.types and bool(is_marked or _SECRET_NAME.search("_".join(split_words(name))))

    return list(dict.fromkeys(name for name, subschema in iter_nested_fields(schema) if is_secret(name, subschema)))


def _has_write_verb(words: list[str]) -> bool:
    """The verb is the first or last of `words`. `view` and `list` are also nouns, so a destructive word wins."""
    if not words or words[0] in _UNAMBIGUOUS_READ_WORDS:
        return False
    ends = {words[0], words[-1]}
    if ends & _DESTRUCTIVE_WORDS:
        return True
    return (words[0] in _WRITE_WORDS and words[-1] not in _UNAMBIGUOUS_READ_WORDS | {"list"}) or (
        words[-1] in _WRITE_WORDS and words[0] not in _READ_WORDS
    )


def _classify_write(words: list[str], text: str, *, destructive: bool) -> dict[str, str]:
    stems = {word.removesuffix("s") for word in words} | set(words)
    is_bulk = stems & _BULK_WORDS or (stems & _AUDIENCE_WORDS and stems & _SEND_WORDS)
    is_read_only = bool(words) and words[0] in _READ_WORDS and stems.isdisjoint({"and", *_DESTRUCTIVE_WORDS})
    is_risky = not is_read_only and (
        stems & (_DESTRUCTIVE_WORDS | _PAYMENT_WORDS) or is_bulk or _HIGH_RISK_IN_CHINESE.search(text)
    )
    return {"side_effect": "write", "risk": "high" if destructive or is_risky else "medium"}
