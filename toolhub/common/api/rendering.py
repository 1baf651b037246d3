from decimal import Decimal
from typing import Any

from rest_framework.renderers import JSONRenderer
from rest_framework.utils.encoders import JSONEncoder

from toolhub.common.exact_json import insert_placeholders, narrow_decimal, resolve_placeholders


class _PlaceholderEncoder(JSONEncoder):
    def default(self, obj: Any) -> Any:
        return insert_placeholders(narrow_decimal(obj)) if isinstance(obj, Decimal) else super().default(obj)


class ExactJSONRenderer(JSONRenderer):
    """DRF's own renderer rounds a Decimal to a double."""

    encoder_class = _PlaceholderEncoder

    def render(self, *arguments: Any, **options: Any) -> bytes:
        return resolve_placeholders(super().render(*arguments, **options))
