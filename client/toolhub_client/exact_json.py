"""JSON that preserves the value of every number: a literal that a double does not round-trip is a Decimal."""

import json
import re
from decimal import Decimal
from typing import Any
from uuid import uuid4


def decode_json(content: bytes) -> Any:
    return json.loads(content, parse_float=_parse_number)


def encode_json(value: Any) -> str:
    # The standard encoder cannot write a raw literal, so a Decimal passes through it as a marked string.
    marker = uuid4().hex

    def encode_default(item: Any) -> Any:
        if isinstance(item, Decimal):
            return f"{marker}{item}"
        # Vendor SDKs return messages as pydantic models.
        if not hasattr(item, "model_dump"):
            raise TypeError(f"A {type(item).__name__} cannot be written as JSON.")
        return item.model_dump(mode="json", exclude_none=True)

    text = json.dumps(value, default=encode_default)
    return re.sub(f'"{marker}([^"]+)"', r"\1", text) if marker in text else text


def _parse_number(literal: str) -> float | Decimal:
    value = float(literal)
    return value if repr(value) == literal or Decimal(repr(value)) == Decimal(literal) else Decimal(literal)
