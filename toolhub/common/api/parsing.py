from collections.abc import Mapping
from typing import IO, Any

from django.conf import settings
from django.utils.translation import gettext as _
from rest_framework.exceptions import ParseError
from rest_framework.parsers import BaseParser

from toolhub.common import strict_json
from toolhub.common.errors import Invalid, TooLarge
from toolhub.common.specs import MAX_SPEC_DEPTH


class StrictJSONParser(BaseParser):
    media_type = "application/json"

    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        body = stream.read(limit + 1)
        if len(body) > limit:
            raise TooLarge(limit)
        try:
            if strict_json.estimate_container_count(text := body.decode("utf-8-sig")) > strict_json.MAX_CONTAINERS:
                raise ParseError(
                    _("The body has more than {limit:,} lists and objects.").format(limit=strict_json.MAX_CONTAINERS)
                )
            document = strict_json.loads(text)
        except ValueError as error:
            raise ParseError(_("The body is not valid JSON ({why}).").format(why=error)) from None
        if violation := strict_json.find_violation(document, max_depth=MAX_SPEC_DEPTH):
            raise Invalid(violation)
        if not isinstance(document, dict):
            raise ParseError(_("The body must be one JSON object."))
        return document
