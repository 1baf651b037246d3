"""Converts Swagger 2.0 constructs to their OpenAPI 3 equivalents."""

from typing import Any

from registry.importing.references import DocumentNode
from toolhub.upstreams.http.binding import FORM, JSON, MULTIPART

_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}


def get_server_urls(root: DocumentNode) -> list[str]:
    schemes = [str(scheme.value).lower() for scheme in root.get("schemes").get_elements()]
    host = root.get_text("host").rpartition("://")[2]
    path = "/" + root.get_text("basePath").lstrip("/")
    return [f"{'http' if schemes == ['http'] else 'https'}://{host}{path}" if host else path]


def upgrade_parameters(
    parameters: list[DocumentNode], consumes: list[str]
) -> tuple[list[DocumentNode], DocumentNode | None]:
    """Return the non-body parameters and the request body."""
    by_location: dict[str, list[DocumentNode]] = {}
    for parameter in parameters:
        by_location.setdefault(parameter.get_text("in").lower(), []).append(parameter)
    body_parameters, fields = by_location.pop("body", []), by_location.pop("formdata", [])
    others = [_upgrade_parameter(parameter) for group in by_location.values() for parameter in group]
    if body_parameters:
        content = {media_type: {"schema": body_parameters[0].get("schema").value} for media_type in consumes or [JSON]}
        body = {
            "required": body_parameters[0].get_text("required"),
            "description": body_parameters[0].get_text("description"),
            "content": content,
        }
        return others, DocumentNode(body, body_parameters[0].file)
    return others, _build_form_body(fields, consumes) if fields else None


def _build_form_body(fields: list[DocumentNode], consumes: list[str]) -> DocumentNode:
    has_file = any(field.get_text("type").lower() == "file" for field in fields)
    is_multipart = has_file or (MULTIPART in consumes and FORM not in consumes)
    required = [field.get_text("name") for field in fields if field.get_flag("required")]
    schema = {
        "type": "object",
        "properties": {field.get_text("name"): _get_schema(field) for field in fields},
        "required": required,
    }
    encoding = {field.get_text("name"): _get_style(field) for field in fields}
    content = {MULTIPART if is_multipart else FORM: {"schema": schema, "encoding": encoding}}
    return DocumentNode({"required": bool(required), "content": content}, fields[0].file)


def _upgrade_parameter(parameter: DocumentNode) -> DocumentNode:
    return DocumentNode(
        {**parameter.as_mapping(), "schema": _get_schema(parameter), **_get_style(parameter)}, parameter.file
    )


def _get_schema(parameter: DocumentNode) -> dict[str, Any]:
    inline_schema = {key: value for key, value in parameter.as_mapping().items() if key.lower() != "required"}
    return parameter.get("schema").as_mapping() or inline_schema


def _get_style(parameter: DocumentNode) -> dict[str, Any]:
    if parameter.get_text("type").lower() != "array":
        return {}
    collection = parameter.get_text("collectionFormat").lower()
    return {"explode": collection == "multi"} | ({"style": _STYLES[collection]} if collection in _STYLES else {})
