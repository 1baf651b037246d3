"""Extracts the text of an MCP result, for a model that cannot receive content blocks."""

from contextlib import suppress
from typing import Any

import msgspec
from django.utils.translation import gettext as _

from registry.specs import ResultContract
from toolhub.common.exact_json import decode_json
from toolhub.common.templating import as_text
from toolhub.execution.pipeline.steps.rendering import MAX_CONTENT_CHARACTERS, truncate_text
from toolhub.upstreams.http.decoding import is_too_deep

_RESULT_KEYS = frozenset({"content", "structuredContent", "isError"})
_MAX_TEXT_NOTICE_CHARACTERS = 1000


def extract_readable_content(result: Any, contract: ResultContract | None) -> Any:
    """Return the structured content if there is no text or `contract` applies, and otherwise the full content."""
    if not is_mcp_result(result):
        return result
    blocks = result.get("content") or []
    text = "\n".join(map(_describe_block, blocks))
    structured = result.get("structuredContent")
    if structured is not None and (contract or not text):
        return structured
    if contract and (documents := _parse_json_blocks(blocks)):
        return documents[0] if len(documents) == 1 else documents
    if structured is not None and not is_serialized_in_blocks(structured, blocks):
        combined = f"{text}\n{as_text(structured)}"
        is_short = len(combined) <= MAX_CONTENT_CHARACTERS
        return combined if is_short else {"text": parse_embedded_json(text), "structuredContent": structured}
    return parse_embedded_json(text) if contract or len(text) > MAX_CONTENT_CHARACTERS else text or None


def is_mcp_result(value: Any) -> bool:
    """False for a JSON-RPC error, and for the result of a fallback of another source kind."""
    return isinstance(value, dict) and value.keys() <= _RESULT_KEYS and isinstance(value.get("content") or [], list)


def is_serialized_in_blocks(structured: Any, blocks: list[Any]) -> bool:
    """Whether the text blocks are a serialization of `structured`, which the MCP specification recommends."""
    values = [parse_embedded_json(text) for text in _list_texts(blocks)]
    # SDKs wrap a return value that is not an object, as in {"result": value}, and give a list as a block per item.
    inner = next(iter(structured.values())) if isinstance(structured, dict) and len(structured) == 1 else structured
    items = inner if isinstance(inner, list) else [inner]
    return (
        structured in values
        or inner in values
        or items == values
        or [as_text(parse_embedded_json(item)) for item in items] == list(map(as_text, values))
    )


def describe_omitted_blocks(result: Any, contract: ResultContract | None, content: str) -> list[str]:
    """Return notices for the blocks that `content` lacks because of field selection or truncation."""
    if not is_mcp_result(result):
        return []
    blocks, structured = result.get("content") or [], result.get("structuredContent")
    descriptions = (_describe_attachment(block) for block in blocks)
    notices = [description for description in descriptions if description and description not in content]
    # JSON text would bypass the contract's field selection.
    prose = "\n".join(text for text in _list_texts(blocks) if parse_embedded_json(text) is text) if contract else ""
    if prose and structured is None and _parse_json_blocks(blocks):
        notices.append(prose)
    elif prose and structured is not None and not is_serialized_in_blocks(structured, blocks):
        notices.append(truncate_text(prose, _MAX_TEXT_NOTICE_CHARACTERS))
    return notices


def parse_embedded_json(value: Any) -> Any:
    """Return the JSON object or array that the string `value` encodes, or else `value` itself."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(msgspec.DecodeError, RecursionError):
            if not is_too_deep(inner := decode_json(value)):
                return inner
    return value


def _parse_json_blocks(blocks: list[Any]) -> list[Any]:
    """Return the JSON documents in the text blocks, or [] if all are empty and a contract has nothing to select."""
    documents = [document for text in _list_texts(blocks) if (document := parse_embedded_json(text)) is not text]
    return documents if any(documents) else []


def _describe_block(block: Any) -> str:
    return texts[0] if (texts := _list_texts([block])) else _describe_attachment(block) or as_text(block)


def _list_texts(blocks: list[Any]) -> list[str]:
    texts = []
    for block in blocks:
        match block:
            case {"type": "text", "text": str(text)} | {"type": "resource", "resource": {"text": str(text)}}:
                texts.append(text)
    return texts


def _describe_attachment(block: Any) -> str:
    match block:
        case ({"type": "resource_link", "uri": uri} as resource) | {
            "type": "resource",
            "resource": {"uri": uri} as resource,
        }:
            details = [as_text(resource[key]) for key in ("title", "description", "mimeType") if resource.get(key)]
            return _("[A resource: {uri}]").format(uri=", ".join([as_text(uri), *details]))
        case {"type": "image" | "audio", "mimeType": media_type}:
            return _("[A file of type {type}]").format(type=media_type)
    return ""
