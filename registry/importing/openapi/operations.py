"""Converts an OpenAPI operation into a flat parameter schema and the HTTP binding that locates each parameter."""

import re
from typing import Any, get_args

from django.utils.translation import gettext as _

from registry.importing.candidates import UnimportableError
from registry.importing.naming import sanitize_identifier
from registry.importing.openapi import media
from registry.importing.references import DocumentNode
from registry.importing.schemas import SchemaConverter
from toolhub.common.shapes import Schema
from toolhub.common.templating import is_context_name
from toolhub.upstreams.http.binding import FORM, JSON, MULTIPART, NO_BODY, HttpBinding, Style
from toolhub.upstreams.http.bodies import is_json
from toolhub.upstreams.http.requests import RESERVED_HEADERS

_VARIABLE = re.compile(r"\{([^{}]+)\}")
_COLON_VARIABLE = re.compile(r"(?<=/):(\w+)")
_QUERY_VARIABLE = re.compile(r"([^&=]+)=\{([^{}]+)\}")
_MULTI_SEGMENT_FLAGS = ("x-multi-segment", "x-ms-skip-url-encoding", "allowReserved")
_STYLES = {style.lower(): style for style in get_args(Style)}
# OpenAPI says that a parameter may not set the first three.
_IGNORED_HEADERS = frozenset({"accept", "content-type", "authorization", *RESERVED_HEADERS})
_FLAT_KEYWORDS = frozenset({"type", "properties", "required", "description", "default", "additionalProperties"})
_FILE_NOTE = "Give text as it is, or a binary file as a data URL: data:image/png;name=a.png;base64,…"


class OperationBuilder:
    def __init__(self, converter: SchemaConverter, method: str, path: str) -> None:
        self._converter = converter
        self._http: dict[str, Any] = {"method": method, "path": path.partition("#")[0]}
        self._schema: Schema = {"type": "object", "properties": {}, "required": []}
        self._placements: dict[str, dict[str, Any]] = {}
        self._body_names: list[str] = []

    def build_definition(
        self, parameters: list[DocumentNode], body: DocumentNode | None, reserved: set[tuple[str, str]]
    ) -> dict[str, Any]:
        """The body is added first, so that on a name collision the other parameter gets the suffix."""
        default_type = HttpBinding.load(self._http).media_type
        media_type = self._add_body(body) if body and body.get("content").value else NO_BODY
        self._add_path(parameters)
        fixed = {("query", pair.partition("=")[0].lower()) for pair in self._http["path"].partition("?")[2].split("&")}
        for parameter in parameters:
            location, name = parameter.get_text("in").lower(), parameter.get_text("name")
            if location not in ("path", "query", "header", "cookie") or not name:
                raise UnimportableError(_("A parameter has no name, or no known location (“in”)."))
            is_reserved = (location, name.lower()) in reserved | fixed or (
                location == "header" and name.lower() in _IGNORED_HEADERS
            )
            if location != "path" and not is_reserved:
                self._add_parameter(
                    parameter, location, name, is_default_location=location == "query" and media_type == NO_BODY
                )

        properties = self._schema["properties"]
        self._schema["properties"] = dict(sorted(properties.items(), key=lambda item: item[0] in self._body_names))
        schema = {key: value for key, value in self._schema.items() if key != "required" or value}
        if media_type != default_type:
            self._http["body_type"] = media_type
        if self._placements:
            self._http["parameters"] = self._placements
        return {"http": self._http, "parameters": self._converter.build_standalone_schema(schema)}

    def _add_path(self, parameters: list[DocumentNode]) -> None:
        declared = {
            parameter.get_text("name"): parameter
            for parameter in parameters
            if parameter.get_text("in").lower() == "path"
        }
        path, _separator, query = self._http["path"].partition("?")
        path = _COLON_VARIABLE.sub(lambda match: f"{{{match[1]}}}" if match[1] in declared else match[0], path)
        arguments: dict[str, str] = {}
        for name in dict.fromkeys(_VARIABLE.findall(path)):
            parameter = declared.get(name.strip(" +")) or DocumentNode({"schema": {"type": "string"}}, "")
            arguments[name] = self._add_parameter(parameter, "path", name.strip(" +"), is_default_location=True)
            if name.startswith("+") or any(map(parameter.get_flag, _MULTI_SEGMENT_FLAGS)):
                self._placements.setdefault(arguments[name], {"in": "path"})["multi_segment"] = True
        for wire_name, name in _QUERY_VARIABLE.findall(query):
            if name in declared:
                self._add_parameter(declared[name], "query", wire_name, is_default_location=False)
        fixed = "&".join(pair for pair in query.split("&") if pair and "{" not in pair)
        path = _VARIABLE.sub(lambda match: f"{{{arguments[match[1]]}}}", path).replace("${", "%24{")
        self._http["path"] = "/" + path.strip().removeprefix("/") + (f"?{fixed}" if fixed else "")

    def _add_parameter(self, parameter: DocumentNode, location: str, name: str, *, is_default_location: bool) -> str:
        media_type, node = next(iter(parameter.get("content").get_children().items()), ("", parameter))
        schema = self._converter.convert_schema(node.get("schema", {"type": "string"}))
        if description := parameter.get_text("description"):
            schema = schema | {"description": description}
        fits_template = location != "path" or not (is_context_name(name) or re.search(r'[\s"]', name))
        argument = name if fits_template else sanitize_identifier(name)
        while argument in self._schema["properties"]:
            argument = f"{argument}_{location}"
        self._schema["properties"][argument] = schema
        if location == "path" or parameter.get_flag("required"):
            self._schema["required"].append(argument)

        placement = {"style": "json"} if is_json(media_type) else self._get_style(parameter, schema, location)
        if argument != name and (location != "path" or placement):
            placement = {"name": name, **placement}
        if placement or not is_default_location:
            self._placements[argument] = {"in": location, **placement}
        return argument

    def _get_style(self, node: DocumentNode, schema: Schema, location: str) -> dict[str, Any]:
        """Return `style` and `explode` only if they differ from Toolhub's default serialization."""
        declared_style = node.get_text("style")
        if declared_style and declared_style.lower() not in _STYLES:
            raise UnimportableError(_("“{style}” is not a style that OpenAPI knows.").format(style=declared_style))
        default_style = "simple" if location in ("path", "header") else "form"
        style = _STYLES.get(declared_style.lower(), default_style)
        explode = node.get_flag("explode") if node.get_text("explode") else style == "form"
        kind = self._converter.resolve_reference(schema).get("type")
        if kind in ("string", "integer", "number", "boolean") and style not in ("label", "matrix"):
            return {}
        if (style, explode) == (default_style, default_style == "form") and (
            kind == "array" or default_style == "simple"
        ):
            return {}
        return {"style": style, "explode": explode}

    def _add_body(self, body: DocumentNode) -> str:
        content = {name.strip().lower(): node for name, node in body.get("content").get_children().items()}
        selected_type = media.choose_request_type(content)
        converted = self._converter.convert_schema(content[selected_type].get("schema"))
        schema = self._converter.add_subtype_properties(
            content[selected_type].get("schema"), self._converter.resolve_reference(converted)
        )
        is_file = schema.get("format") == "binary"
        media_type = (
            JSON
            if "*" in selected_type and not is_file and (selected_type == "*/*" or is_json(selected_type))
            else selected_type
        )
        is_form = media_type.startswith((FORM, MULTIPART))
        if not (is_json(media_type) or is_form):
            note = _FILE_NOTE if is_file or not schema else f"The request's body, as {media_type}."
            self._add_body_parameter(body, {"type": "string", "description": note})
        elif _can_flatten_body(body, schema):
            self._add_flat_body(body, schema)
        else:
            self._add_body_parameter(body, converted)
        if is_form:
            self._add_encodings(content[selected_type].get("encoding"), schema)
        return media_type

    def _add_flat_body(self, body: DocumentNode, schema: Schema) -> None:
        required = schema.get("required", [])
        self._schema["properties"] |= schema["properties"] | {
            name: {} for name in required if name not in schema["properties"]
        }
        self._schema["required"] += required
        self._body_names = list(self._schema["properties"])
        if schema.get("additionalProperties", False) is not False:
            self._schema["additionalProperties"] = schema["additionalProperties"]

    def _add_body_parameter(self, body: DocumentNode, schema: Schema) -> None:
        description = body.get_text("description")
        self._schema["properties"]["body"] = {"description": description} | schema if description else schema
        self._schema["required"] += ["body"] * body.get_flag("required")
        self._http["body_parameter"], self._body_names = "body", ["body"]

    def _is_file(self, schema: Schema, depth: int = 0) -> bool:
        """Return whether `schema` is a file, a list of files or a nullable file."""
        resolved = self._converter.resolve_reference(schema)
        inner = [
            *resolved.get("anyOf", ()),
            *resolved.get("oneOf", ()),
            *([resolved["items"]] if "items" in resolved else []),
        ]
        return resolved.get("format") == "binary" or (
            depth < 2 and any(self._is_file(part, depth + 1) for part in inner)
        )

    def _add_encodings(self, encodings: DocumentNode, schema: Schema) -> None:
        for name, subschema in schema.get("properties", {}).items():
            encoding, resolved = encodings.get(name), self._converter.resolve_reference(subschema)
            content_type = encoding.get_text("contentType").partition(",")[0].strip()
            placement: dict[str, Any] = {}
            if self._is_file(resolved):
                placement["file"] = True
                if name in self._body_names:
                    description = f"{resolved.get('description', '')} {_FILE_NOTE}".strip()
                    self._schema["properties"][name] = subschema | {"description": description}
            elif is_json(content_type):
                placement["style"] = "json"
            elif encoding.get_text("style") or encoding.get_text("explode"):
                placement = self._get_style(encoding, subschema, "body")
            if content_type and "*" not in content_type:
                placement["content_type"] = content_type
            if placement:
                self._placements[name] = {"in": "body", **placement}


def _can_flatten_body(body: DocumentNode, schema: Schema) -> bool:
    """Many documents omit `required`, so `body` is treated as optional only if it has `required: false`."""
    is_all_or_nothing = body.get_text("required").lower() == "false" and "required" in schema
    is_plain_object = schema.keys() <= _FLAT_KEYWORDS and "object" in schema.get("type", "object")
    return bool(schema.get("properties")) and is_plain_object and not is_all_or_nothing
