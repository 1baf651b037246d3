"""Import the OpenAPI dialects of specific generators and vendors."""

from registry.models import Source, Tool
from tests.support.documents import (
    STRING,
    build_object_schema,
    build_openapi,
    build_operation,
    build_parameter,
    build_ref,
)
from tests.support.scenario import get_outcome

NUMBER = {"type": "number"}


def capture_request(scenario, bot, name, arguments):
    reply = bot.call(f"api__{name}", arguments)
    assert get_outcome(reply) == "success", reply
    return scenario.service.requests[-1]


def test_paths_and_queries(scenario):
    page = build_object_schema(page={"type": "integer"}, sort={"type": "array", "items": STRING})
    paths = {
        "/contents/{path}": {
            "get": build_operation("file", build_parameter("path", "path", **{"x-multi-segment": True}))
        },
        "/find?q={text}": {"get": build_operation("find", build_parameter("text", "path"))},
        "/users/:id": {"get": build_operation("user", build_parameter("id", "path"))},
        "/pages": {"get": build_operation("pages", build_parameter("pageable", schema=page))},
    }
    azure = {"/blobs?comp=list": {"get": build_operation("blobs", build_parameter("comp", required=True))}}
    scenario.import_document(build_openapi(paths) | {"x-ms-paths": azure})
    bot = scenario.grant_tools()
    for name, arguments, target in [
        ("file", {"path": "a b/c?.md"}, "/contents/a%20b/c%3F.md"),
        ("find", {"q": "x"}, "/find?q=x"),
        ("user", {"id": "7"}, "/users/7"),
        ("pages", {"pageable": {"page": 1, "sort": ["a", "b"]}}, "/pages?page=1&sort=a&sort=b"),
        ("blobs", {}, "/blobs?comp=list"),
    ]:
        assert capture_request(scenario, bot, name, arguments).target == target
    assert get_outcome(bot.call("api__file", {"path": "a/../../admin"})) == "invalid_arguments"


def test_bodies_and_media_types(scenario):
    def build_content(*types):
        return {"content": {name: {"schema": build_object_schema(a=STRING)} for name in types}}

    patches = build_content(
        "application/json-patch+json", "application/merge-patch+json", "application/apply-patch+yaml"
    )
    upload = build_object_schema(
        file={"anyOf": [{"type": "string", "contentMediaType": "image/png"}, {"type": "null"}]}
    )
    optional = {"required": False, "content": {"application/json": {"schema": build_object_schema("a", a=STRING)}}}
    paths = {
        "/k": {"patch": build_operation("patch", requestBody=patches)},
        "/n": {
            "post": build_operation("net", requestBody=build_content("application/json-patch+json", "application/json"))
        },
        "/u": {"post": build_operation("upload", body=upload, media_type="multipart/form-data")},
        "/o": {"post": build_operation("optional", requestBody=optional)},
        "/v": {
            "get": build_operation("vendor", responses={"200": build_content("text/xml", "application/vnd.shop+json")})
        },
    }
    scenario.import_document(build_openapi(paths))
    bot = scenario.grant_tools()
    assert capture_request(scenario, bot, "patch", {"a": "b"}).headers["content-type"] == "application/merge-patch+json"
    assert capture_request(scenario, bot, "net", {"a": "b"}).headers["content-type"] == "application/json"
    assert (
        b'filename="file.png"' in capture_request(scenario, bot, "upload", {"file": "data:image/png;base64,AAAA"}).body
    )
    assert "content-type" not in capture_request(scenario, bot, "optional", {}).headers
    assert capture_request(scenario, bot, "vendor", {}).headers["accept"] == "application/vnd.shop+json"


def test_subtypes_and_loosely_typed_values(scenario):
    def build_discriminator(**mapping):
        return {"discriminator": {"propertyName": "kind", "mapping": mapping}}

    schemas = {
        "Pet": build_object_schema("kind", kind=STRING) | build_discriminator(lion="Lion"),
        "Lion": {"allOf": [build_ref("Pet"), build_object_schema(roar=NUMBER)]},
        "Form": build_object_schema(kind=STRING) | {"oneOf": [build_ref("Circle"), build_ref("Square")]},
        "Circle": {"allOf": [build_ref("Form"), build_object_schema("r", r=NUMBER)]},
        "Square": {"allOf": [build_ref("Form"), build_object_schema("side", side=NUMBER)]},
    }
    values = build_object_schema(
        port={"type": "string", "format": "int-or-string"}, n={"type": "integer", "enum": ["1", "2"]}
    )
    bodies = {"pet": build_ref("Pet"), "form": build_ref("Form"), "values": values}
    paths = {f"/{name}": {"post": build_operation(name, body=body)} for name, body in bodies.items()}
    scenario.import_document(build_openapi(paths, schemas=schemas))
    bot = scenario.grant_tools()
    assert capture_request(scenario, bot, "pet", {"kind": "lion", "roar": 3}).json == {"kind": "lion", "roar": 3}
    assert capture_request(scenario, bot, "form", {"body": {"r": 1}}).json == {"r": 1}
    assert capture_request(scenario, bot, "values", {"port": 80, "n": 2}).json == {"port": 80, "n": 2}
    assert get_outcome(bot.call("api__pet", {"kind": "lion", "roar": "loud"})) == "invalid_arguments"
    assert get_outcome(bot.call("api__form", {"body": {"r": "wide"}})) == "invalid_arguments"


def test_nested_password_is_secret(scenario):
    pin = {"anyOf": [{"type": "string", "format": "password"}, {"type": "null"}]}
    body = build_object_schema(user=build_object_schema(name=STRING, password=STRING, pin=pin))
    scenario.import_document(build_openapi({"/users": {"post": build_operation("create", body=body)}}))
    user = {"name": "ada-the-first", "password": "nested-secret-1", "pin": "nested-secret-2"}
    assert capture_request(scenario, scenario.grant_tools(), "create", {"user": user}).json == {"user": user}
    stored = scenario.dump_database()
    assert "nested-secret" not in stored
    assert "ada-the-first" in stored


def test_import_reports_missing_credentials_and_server_path(scenario):
    schemes = {name: {"type": "apiKey", "in": "header", "name": f"X-{name}"} for name in ("Key", "Admin")}
    paths = {f"/{n}": {"get": build_operation(f"read{n}")} for n in range(2)}
    paths["/admin"] = {"get": build_operation("admin", security=[{"Admin": []}])}
    document = build_openapi(paths, securitySchemes=schemes) | {"security": [{"Key": []}], "servers": ["/v2"]}
    notes = " ".join(scenario.import_document(document).notes)
    assert "does not send x-admin (header), which the document asks for in 1 of" in notes
    assert "gives the address /v2" in notes
    scenario.import_document(
        build_openapi({"/a": {"get": build_operation("a", build_parameter("Authorization", "header"))}}), "plain"
    )
    assert Source.objects.get(name="plain").spec.headers == {"Authorization": "${PLAIN_AUTHORIZATION}"}


def test_invalid_operation_does_not_abort_import(scenario):
    paths = {
        "/endless": {
            "get": build_operation("endless", build_parameter("q", schema={"type": "string", "maxLength": "inf"}))
        },
        "/address": {"get": build_operation("address", {"$ref": "http://[bad/x"})},
        "/servers": {"servers": [3], "get": build_operation("servers")},
        "/fine": {"get": build_operation("fine")},
    }
    report = scenario.import_document(build_openapi(paths))
    assert sorted(Tool.objects.values_list("name", flat=True)) == ["api__endless", "api__fine"]
    assert [entry.name for entry in report.skipped] == ["GET /address", "GET /servers"]
