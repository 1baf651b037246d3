import re
import unicodedata

# Characters that render as blank but are not in the control, format or separator categories.
_BLANK_CHARACTERS = frozenset("\u034f\u115f\u1160\u2800\u3164\uffa0")
_INVISIBLE_CATEGORIES = frozenset({"Cc", "Cf", "Co", "Zl", "Zp"})
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def is_invisible(character: str) -> bool:
    return (
        character in _BLANK_CHARACTERS
        or unicodedata.category(character) in _INVISIBLE_CATEGORIES
        or character >= "\U000e0100"
    )


def replace_control_characters(text: str) -> str:
    """Replace control characters in untrusted `text`, so that it cannot inject terminal escape sequences."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)


def split_camel_case(text: str) -> str:
    return _CAMEL_CASE_BOUNDARY.sub(" ", text)


def convert_identifier_to_words(name: str) -> str:
    return " ".join(re.split(r"[\W_]+", split_camel_case(name))).strip().lower()
