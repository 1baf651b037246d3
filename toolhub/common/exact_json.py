"""JSON that preserves the value of every number.

A number is an int or a float, except for the rare literal that a double does not round-trip, which is a Decimal. Use
`decode_json` and `encode_json` for arguments, results and definitions: msgspec's defaults round such a literal when
decoding, and quote a Decimal when encoding.
"""

import re
import secrets
from decimal import Context, Decimal, InvalidOperation
from typing import Any

import msgspec

Number = int | float | Decimal
# Bounds the digits and the exponent of a Decimal, so that converting it to an int or to fixed-point text is cheap.
MAX_DIGITS = 1000
# The default context rounds to 28 digits.
EXACT_CONTEXT = Context(prec=3 * MAX_DIGITS)
# A double round-trips every literal of up to 15 significant digits whose exponent has at most two digits.
_SAFE_LENGTH = 15
_CHARACTER_CLASSES = bytes.maketrans(b"123456789.E+", b"0000000000e-")
_PLACEHOLDER_PREFIX = f"number:{secrets.token_hex(16)}:"
_PLACEHOLDER = re.compile(rf'"{_PLACEHOLDER_PREFIX}([-+.\dE]+)"'.encode())

encode_json = msgspec.json.Encoder(decimal_format="number").encode
_encode_placeholders = msgspec.json.Encoder(decimal_format=lambda number: f"{_PLACEHOLDER_PREFIX}{number}").encode


def parse_number(literal: str) -> float | Decimal | str:
    """Returns `literal` itself if its digits or its exponent exceed MAX_DIGITS."""
    value = float(literal)
    if (len(literal) <= _SAFE_LENGTH and 1e-300 < abs(value) < 1e300) or encode_json(value) == literal.encode():
        return value
    try:
        exact = Decimal(literal)
    except InvalidOperation:
        return literal
    if exact == Decimal(repr(value)):
        return value
    return exact if len(literal) <= MAX_DIGITS and abs(exact.adjusted()) <= MAX_DIGITS else literal


def to_decimal(number: Number) -> Decimal:
    """Convert a float by its shortest literal: 0.1 becomes Decimal("0.1")."""
    return Decimal(str(number))


def narrow_decimal(number: Decimal) -> float | Decimal:
    """Returns a float if one has the same value."""
    value = float(number)
    return value if to_decimal(value) == number else number


def is_integral(number: float | Decimal) -> bool:
    return number.is_integer() if isinstance(number, float) else number == number.to_integral_value()


def has_inexact_number(content: bytes) -> bool:
    """Return whether decoding `content` to floats would change a value, without a Python call for each number."""
    classes = content.translate(_CHARACTER_CLASSES)
    if b"0" * (_SAFE_LENGTH + 1) not in classes and b"e-000" not in classes and b"0e000" not in classes:
        return False
    literals: list[str] = []
    try:
        msgspec.json.Decoder(float_hook=literals.append).decode(content)
        original = ",".join(literals)
        reencoded = encode_json(msgspec.json.decode(f"[{original}]"))[1:-1].decode()
    except msgspec.DecodeError:
        # A number overflows a double, or the JSON is invalid, which the caller's decoder reports.
        return True
    changed_literals = () if reencoded == original else set(literals).difference(reencoded.split(","))
    return any(type(parse_number(literal)) is not float for literal in changed_literals)


class ExactDecoder[T]:
    """Like msgspec's Decoder. Only the untyped parts of `target_type` can hold a Decimal in place of a float."""

    def __init__(self, target_type: type[T]) -> None:
        self._float_decoder = msgspec.json.Decoder(target_type)
        self._exact_decoder = msgspec.json.Decoder(target_type, float_hook=parse_number)

    def decode(self, text: str | bytes) -> T:
        content = text.encode() if isinstance(text, str) else text
        # A hook for each float is cheaper than a scan of the whole text where floats are sparse.
        needs_hook = content.count(b".") * 64 < len(content) or has_inexact_number(content)
        return (self._exact_decoder if needs_hook else self._float_decoder).decode(content)


_untyped_decoder: ExactDecoder[Any] = ExactDecoder(Any)
decode_json = _untyped_decoder.decode


def to_builtins(value: Any) -> Any:
    """Like `msgspec.to_builtins`, but preserve a Decimal instead of converting it to a string."""
    return msgspec.to_builtins(value, builtin_types=[Decimal])


def insert_placeholders(value: Any) -> Any:
    """For a serializer that cannot write a Decimal as a number. Pass its output to `resolve_placeholders`."""
    content = _encode_placeholders(value)
    return msgspec.json.decode(content) if _PLACEHOLDER_PREFIX.encode() in content else value


def resolve_placeholders(content: bytes) -> bytes:
    """Pads each number with spaces, so that a Content-Length computed earlier stays correct."""
    if _PLACEHOLDER_PREFIX.encode() not in content:
        return content
    return _PLACEHOLDER.sub(lambda match: match[1].ljust(len(match[0])), content)
