"""How a tool's arguments map to an HTTP request."""

from typing import Annotated, Literal

import msgspec

from toolhub.common.specs import Label, ShortText, SpecStruct
from toolhub.common.templating import find_placeholders

Style = Literal[
    "simple", "label", "matrix", "form", "spaceDelimited", "pipeDelimited", "tabDelimited", "deepObject", "json"
]

JSON, FORM, MULTIPART, NO_BODY = "application/json", "application/x-www-form-urlencoded", "multipart/form-data", "none"
_METHODS_WITHOUT_BODY = frozenset({"GET", "HEAD", "DELETE", "OPTIONS"})


class Placement(SpecStruct, kw_only=True, frozen=True):
    """Where one argument goes, and in which of OpenAPI's styles."""

    location: Literal["path", "query", "header", "cookie", "body"] = msgspec.field(name="in")
    name: Label | None = None
    style: Style | None = None
    explode: bool | None = None
    # For a path parameter whose slashes separate segments, such as a file path.
    multi_segment: bool = False
    # For a part of a multipart body.
    file: bool = False
    content_type: Label | None = None


class HttpBinding(SpecStruct, kw_only=True, frozen=True):
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"]
    path: Annotated[str, msgspec.Meta(min_length=1, max_length=2000)]
    parameters: dict[str, Placement] = {}
    headers: dict[str, ShortText] = {}
    body_type: Label | None = None
    # The name of the argument that is sent as the entire body.
    body_parameter: Label | None = None
    # Off by default, because many servers decode %2F before routing, which would let an argument reach another route.
    encoded_slashes: bool = False

    @property
    def media_type(self) -> str:
        return self.body_type or (NO_BODY if self.method in _METHODS_WITHOUT_BODY else JSON)

    def collect_placeholders(self) -> set[str]:
        return {name for template in (self.path, *self.headers.values()) for name in find_placeholders(template)}
