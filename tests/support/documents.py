"""Builders for small OpenAPI documents."""

STRING = {"type": "string"}


def build_openapi(paths, version="3.0.3", **components):
    return {"openapi": version, "info": {"title": "Shop", "version": "1"}, "paths": paths, "components": components}


def build_operation(name, *parameters, body=None, media_type="application/json", **fields):
    request = (
        {"requestBody": {"required": True, "content": {media_type: body if "schema" in body else {"schema": body}}}}
        if body
        else {}
    )
    return {
        "operationId": name,
        "parameters": list(parameters),
        "responses": {"200": {"description": "Fine."}},
        **request,
        **fields,
    }


def build_parameter(name, location="query", schema=STRING, **fields):
    return {"name": name, "in": location, "required": location == "path", "schema": schema, **fields}


def build_ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def build_object_schema(*required, **properties):
    return {"type": "object", "properties": properties, **({"required": list(required)} if required else {})}
