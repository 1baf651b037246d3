import gzip
import json
import re
from email import message_from_bytes
from urllib.parse import unquote

import pytest

from registry.importing.inputs import FileInput, UploadInput, UrlInput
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
from tests.support.service import MockResponse
from toolhub.common.documents import to_yaml
from toolhub.common.errors import ToolhubError
from toolhub.common.specs import NAME_PATTERN

LIST, OBJECT = {"type": "array", "items": STRING}, build_object_schema(G={"type": "integer"}, R={"type": "integer"})
COLOURS = {"array": ["blue", "black"], "object": {"G": 200, "R": 100}, "string": "blue"}
# The table of styles in the OpenAPI specification.
STYLES = [
    ("path", "simple", False, "array", "/blue,black"),
    ("path", "simple", False, "object", "/G,200,R,100"),
    ("path", "simple", True, "object", "/G=200,R=100"),
    ("path", "label", False, "string", "/.blue"),
    ("path", "label", True, "array", "/.blue.black"),
    ("path", "matrix", False, "string", "/;color=blue"),
    ("path", "matrix", False, "array", "/;color=blue,black"),
    ("path", "matrix", True, "array", "/;color=blue;color=black"),
    ("path", "matrix", True, "object", "/;G=200;R=100"),
    ("query", "form", False, "array", "?color=blue,black"),
    ("query", "form", True, "array", "?color=blue&color=black"),
    ("query", "form", False, "object", "?color=G,200,R,100"),
    ("query", "form", True, "object", "?G=200&R=100"),
    ("query", "spaceDelimited", False, "array", "?color=blue black"),
    ("query", "pipeDelimited", False, "array", "?color=blue|black"),
    ("query", "deepObject", True, "object", "?color[G]=200&color[R]=100"),
    ("header", "simple", False, "array", "blue,black"),
    ("header", "simple", True, "object", "G=200,R=100"),
    ("cookie", "form", False, "array", "color=blue,black"),
    ("cookie", "form", True, "string", "color=blue"),
]


def get_tool_schema(name):
    return Tool.objects.get(name=f"api__{name}").spec.parameters


def test_parameter_styles_serialize_per_specification(scenario):
    schemas = {"array": LIST, "object": OBJECT, "string": STRING}
    paths = {
        f"/s{number}" + "/{color}" * (location == "path"): {
            "get": build_operation(
                f"s{number}", build_parameter("color", location, schemas[kind], style=style, explode=explode)
            )
        }
        for number, (location, style, explode, kind, _expected) in enumerate(STYLES)
    }
    scenario.import_document(build_openapi(paths))
    bot = scenario.grant_tools()
    for number, (location, _style, _explode, kind, expected) in enumerate(STYLES):
        assert get_outcome(bot.call(f"api__s{number}", {"color": COLOURS[kind]})) == "success"
        request = scenario.service.requests[-1]
        header_values = {"header": request.headers.get("color"), "cookie": request.headers.get("cookie")}
        assert header_values.get(location, unquote(request.target).removeprefix(f"/s{number}")) == expected


def test_refs_all_of_read_only_and_nullable_are_flattened(scenario):
    schemas = {
        "Base": build_object_schema("id", "name", id={"type": "integer", "readOnly": True}, name=build_ref("Name")),
        "Name": {"type": "string", "nullable": True},
        "Order": {
            "allOf": [
                build_ref("Base"),
                build_object_schema(
                    "amount",
                    amount={"type": "number", "minimum": 0, "exclusiveMinimum": True},
                    paid={"type": "boolean", "default": False},
                ),
            ]
        },
    }
    shared = {"Id": build_parameter("id", "path", {"type": "integer"})}
    scenario.import_document(
        build_openapi(
            {
                "/o/{id}": {
                    "patch": build_operation("edit", {"$ref": "#/components/parameters/Id"}, body=build_ref("Order"))
                }
            },
            schemas=schemas,
            parameters=shared,
        )
    )
    assert get_tool_schema("edit") == build_object_schema(
        "name",
        "amount",
        "id",
        id={"type": "integer"},
        amount={"type": "number", "exclusiveMinimum": 0},
        paid={"type": "boolean", "default": False},
        name={"type": ["string", "null"]},
    ) | {"required": get_tool_schema("edit")["required"]}
    assert set(get_tool_schema("edit")["required"]) == {"id", "name", "amount"}
    scenario.grant_tools().call("api__edit", {"id": 7, "name": None, "amount": 1})
    # Defaults are not sent. Otherwise this PATCH would mark the order as unpaid.
    assert (scenario.service.requests[0].path, scenario.service.requests[0].json) == (
        "/o/7",
        {"name": None, "amount": 1},
    )


def test_recursive_schema_accepts_nested_values(scenario):
    word = {"type": "string", "enum": ["a"], "nullable": True}
    schemas = {
        "Filter": build_object_schema(
            word=word, any={"type": "array", "items": {"allOf": [build_ref("Filter")], "nullable": True}}
        )
    }
    scenario.import_document(
        build_openapi({"/find": {"post": build_operation("find", body=build_ref("Filter"))}}, schemas=schemas)
    )
    bot = scenario.grant_tools()
    assert get_outcome(bot.call("api__find", {"any": [None, {"any": [{"word": None}]}]})) == "success"
    assert "any[0].any[0].word" in bot.call("api__find", {"any": [{"any": [{"word": 5}]}]})["content"]


def test_name_collisions_and_non_object_bodies_are_mapped(scenario):
    choice = {"oneOf": [build_object_schema("a", a=STRING), build_object_schema("b", b=STRING)]}
    paths = {
        "/a/{id}": {
            "put": build_operation(
                "clash", build_parameter("id", "path"), build_parameter("id"), body=build_object_schema(id=STRING)
            )
        },
        "/b": {"post": build_operation("choice", body=choice), "delete": build_operation("many", body=LIST)},
        "/c": {"post": build_operation("bare", build_parameter("why"))},
    }
    scenario.import_document(build_openapi(paths))
    scenario.apply_config(tools=[{"name": "api__many", "risk": "low"}])
    bot = scenario.grant_tools()
    for name, arguments in {
        "clash": {"id": "1", "id_path": "2", "id_query": "3"},
        "choice": {"body": {"b": "x"}},
        "many": {"body": ["x"]},
        "bare": {"why": "x"},
    }.items():
        bot.call(f"api__{name}", arguments)
    assert [(request.target, request.body) for request in scenario.service.requests] == [
        ("/a/2?id=3", b'{"id":"1"}'),
        ("/b", b'{"b":"x"}'),
        ("/b", b'["x"]'),
        ("/c?why=x", b""),
    ]


def test_form_multipart_and_raw_bodies(scenario):
    form = {
        "schema": build_object_schema(tags=LIST, meta=OBJECT, ok={"type": "boolean"}),
        "encoding": {"meta": {"style": "deepObject", "explode": True}},
    }
    binary = {"type": "string", "format": "binary"}
    paths = {
        "/form": {"post": build_operation("form", body=form, media_type="application/x-www-form-urlencoded")},
        "/parts": {
            "post": build_operation(
                "parts",
                body=build_object_schema(file=binary, meta=OBJECT, note=STRING),
                media_type="multipart/form-data",
            )
        },
        "/raw": {"put": build_operation("raw", body=binary, media_type="application/octet-stream")},
    }
    scenario.import_document(build_openapi(paths))
    bot = scenario.grant_tools()
    bot.call("api__form", {"tags": ["a&b", "c"], "meta": {"R": 1}, "ok": True})
    bot.call("api__parts", {"file": "data:image/png;name=a.png;base64,iVBORw==", "meta": {"R": 1}, "note": "é"})
    bot.call("api__raw", {"body": "plain text"})
    form, parts, raw = scenario.service.requests
    assert form.body == b"tags=a%26b&tags=c&meta%5BR%5D=1&ok=true"
    message = message_from_bytes(f"Content-Type: {parts.headers['content-type']}\r\n\r\n".encode() + parts.body)
    assert [
        (part.get_filename(), part["content-type"], part.get_payload(decode=True)) for part in message.get_payload()
    ] == [
        ("a.png", "image/png", b"\x89PNG"),
        (None, "application/json", b'{"R":1}'),
        (None, None, "é".encode()),
    ]
    assert (raw.headers["content-type"], raw.body) == ("application/octet-stream", b"plain text")


def test_swagger_2_document_imports(scenario):
    def build_array_parameter(name, location, collection=None):
        return {"name": name, "in": location, **LIST, **({"collectionFormat": collection} if collection else {})}

    paths = {
        "/a": {
            "get": build_operation(
                "a",
                build_array_parameter("csv", "query"),
                build_array_parameter("multi", "query", "multi"),
                build_array_parameter("tsv", "query", "tsv"),
            )
        },
        "/b": {"post": build_operation("b", {"name": "x", "in": "body", "schema": {"$ref": "#/definitions/B"}})},
        "/c": {"post": build_operation("c", build_array_parameter("tags", "formData", "pipes"))},
    }
    document = {
        "swagger": "2.0",
        "host": scenario.service.url[7:],
        "basePath": "/v2",
        "schemes": ["http"],
        "paths": paths,
    }
    document["definitions"] = {"B": build_object_schema("n", n={"type": "integer", "x-nullable": True})}
    scenario.import_document(document, base_url="", allow_private=True)
    bot = scenario.grant_tools()
    (
        bot.call("api__a", {name: ["a", "b"] for name in ("csv", "multi", "tsv")}),
        bot.call("api__b", {"n": None}),
        bot.call("api__c", {"tags": ["a", "b"]}),
    )
    assert [(request.target, request.body) for request in scenario.service.requests] == [
        ("/v2/a?csv=a,b&multi=a&multi=b&tsv=a%09b", b""),
        ("/v2/b", b'{"n":null}'),
        ("/v2/c", b"tags=a%7Cb"),
    ]


@pytest.mark.parametrize(
    ("scheme", "fields"),
    [
        ({"type": "apiKey", "in": "header", "name": "X-Key"}, {"headers": {"X-Key": "${API_MAIN}"}}),
        ({"type": "apiKey", "in": "query", "name": "key"}, {"query": {"key": "${API_MAIN}"}}),
        ({"type": "apiKey", "in": "cookie", "name": "sid"}, {"headers": {"Cookie": "sid=${API_MAIN}"}}),
        ({"type": "http", "scheme": "Bearer"}, {"headers": {"Authorization": "Bearer ${API_MAIN}"}}),
        ({"type": "http", "scheme": "basic"}, {"auth": {"type": "basic", "password": "${API_MAIN}"}}),
        (
            {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "/token", "scopes": {}}}},
            {"auth": {"type": "oauth2", "token_url": "https://eu.shop.example/token", "client_secret": "${API_MAIN}"}},
        ),
    ],
)
def test_security_scheme_becomes_source_credential(scenario, scheme, fields):
    repeated = [build_parameter(scheme["name"], scheme["in"])] if "in" in scheme else []
    document = build_openapi(
        {"/a": {"get": build_operation("a", build_parameter("Authorization", "header"), *repeated)}},
        securitySchemes={"main": scheme},
    )
    document |= {
        "security": [{"main": []}],
        "servers": [{"url": "https://{region}.shop.example/v1", "variables": {"region": {"default": "eu"}}}],
    }
    report = scenario.import_document(document, base_url="", environment={"API_MAIN": "must-not-be-read"})
    assert Source.objects.get(name="api").definition == {
        "name": "api",
        "base_url": "https://eu.shop.example/v1",
        **fields,
    }
    assert (get_tool_schema("a")["properties"], "without credentials until" in report.notes[0]) == ({}, True)


def test_credential_is_sent_and_cannot_be_overridden(scenario):
    scheme = {"main": {"type": "apiKey", "in": "query", "name": "key"}}
    scenario.import_document(
        build_openapi(
            {"/a": {"get": build_operation("a", build_parameter("filter", schema={"type": "object"}))}},
            securitySchemes=scheme,
        )
    )
    bot = scenario.grant_tools()
    bot.call("api__a")
    scenario.get_user_client("ada").patch("/sources/api", json={"query": {"key": "entered-key-1"}}).raise_for_status()
    scenario.wait_for_reload()
    bot.call("api__a")
    assert get_outcome(bot.call("api__a", {"filter": {"key": "mine"}})) == "invalid_arguments"
    assert [request.target for request in scenario.service.requests] == ["/a", "/a?key=entered-key-1"]


def test_private_server_address_is_not_trusted(scenario):
    report = scenario.import_document(
        build_openapi({"/a": {"get": build_operation("a")}}) | {"servers": [{"url": scenario.service.url}]}, base_url=""
    )
    assert (
        get_outcome(scenario.grant_tools().call("api__a")),
        scenario.service.requests,
        "private address" in report.notes[0],
    ) == (
        "upstream_error",
        [],
        True,
    )


def test_names_are_valid_unique_and_stable(scenario):
    names = ["查询订单", "查询定单", "get order:v2", "x" * 100, "x" * 101, "same", "same", "", "🙂"]
    paths = {f"/p{number}/{{id}}": {"get": build_operation(name)} for number, name in enumerate(names)}
    first = scenario.import_document(build_openapi(paths)).imported
    assert len(set(first)) == len(names) and all(re.match(NAME_PATTERN, name) for name in first)
    assert {"api__ChaXunDingDan", "api__get_order_v2", "api__get_p7_id"} <= set(first)
    report = scenario.import_document(build_openapi(dict(reversed(paths.items()))))
    assert (report.imported, report.new, report.changed) == (first[::-1], [], [])


@pytest.mark.parametrize(
    ("method", "name", "proposal"),
    [
        ("get", "listRefunds", ("readonly", "low")),
        ("get", "deleteUser", ("write", "high")),
        ("post", "createNote", ("write", "medium")),
        ("post", "createRefund", ("write", "high")),
        ("post", "sendBulkEmail", ("write", "high")),
        ("post", "批量发送", ("write", "high")),
        ("delete", "forget", ("write", "high")),
    ],
)
def test_effect_and_risk_are_proposed(scenario, method, name, proposal):
    scenario.import_document(build_openapi({"/x": {method: build_operation(name)}}), publish=False)
    tool = Tool.objects.get()
    assert ((tool.side_effect, tool.risk), tool.live) == (proposal, None)


def test_invalid_operation_is_skipped_with_reason(scenario):
    paths = {
        "/good": {
            "get": build_operation(
                "good", build_parameter("q", schema={"type": "String", "pattern": "("}), summary="a > b"
            )
        },
        "/ref": {"post": build_operation("broken", body=build_ref("Missing"))},
        "/far": {"post": build_operation("far", body={"$ref": "https://example.com/x.json"})},
        "/nameless": {"get": build_operation("nameless", {"in": "query"})},
        "/text": {"get": "not an operation"},
        "/nul": {"get": build_operation("nul", summary="\0")},
        "/files": {"post": build_operation("files", servers=[{"url": "https://files.example"}])},
        "/loop": {"get": build_operation("loop", {"$ref": "#/components/parameters/Loop"})},
    }
    report = scenario.import_document(
        build_openapi(paths, parameters={"Loop": {"$ref": "#/components/parameters/Loop"}})
    )
    assert (report.imported, Tool.objects.get().description) == (["api__good"], "a > b")
    reasons = " ".join(entry.reason for entry in report.skipped)
    assert len(report.skipped) == 7
    assert all(
        phrase in reasons
        for phrase in ("cannot be resolved", "Upload that file", "no name", "NUL", "files.example", "cycle")
    )


@pytest.mark.parametrize("input_type", ["folder", "address", "upload"])
def test_references_resolve_only_within_document_directory(scenario, tmp_path, input_type):
    (tmp_path / "private.json").write_text('{"description": "private"}')
    bodies = {
        "near": "parts/order.yaml#/Order",
        "outside": f"file://{tmp_path}/private.json",
        "above": "../private.json",
    }
    files = {
        "api.json": json.dumps(
            build_openapi(
                {f"/{name}": {"post": build_operation(name, body={"$ref": target})} for name, target in bodies.items()}
            )
        ),
        "parts/order.yaml": to_yaml({"Order": build_object_schema(total={"$ref": "money.json"})}),
        "parts/money.json": '{"type": "number"}',
    }
    (tmp_path / "docs/parts").mkdir(parents=True)
    scenario.service.set_responses("/private.json", MockResponse(status=404))
    for name, text in files.items():
        (tmp_path / "docs" / name).write_text(text)
        scenario.service.set_responses(f"/{name}", MockResponse(text.encode()))
    document_input = {
        "folder": FileInput(str(tmp_path / "docs/api.json")),
        "address": UrlInput(f"{scenario.service.url}/api.json", allow_private=False),
        "upload": UploadInput({name.removeprefix("parts/"): text.encode() for name, text in reversed(files.items())}),
    }[input_type]
    assert (scenario.import_document(document_input).imported, get_tool_schema("near")["properties"]) == (
        ["api__near"],
        {"total": {"type": "number"}},
    )


def test_case_and_encoding_variants_import_identically(scenario):
    clean = "openapi: 3.0.0\npaths:\n  /a:\n    get:\n      operationId: a\n"
    clean += "      parameters:\n      - {name: q, in: query, required: true, schema: {type: string}}\n"
    scenario.import_document(UploadInput({"a.yaml": clean.encode()}))
    miscased = (
        clean.replace("get:", "GET:")
        .replace("operationId", "operationID")
        .replace("query", "Query")
        .replace("true", "yes")
        .replace("string", "String")
    )
    for content in (
        miscased.encode(),
        clean.replace("\n", "\r\n").encode("utf-8-sig"),
        clean.replace("3.0.0", "3.0").encode("utf-16"),
        gzip.compress(clean.encode()),
    ):
        report = scenario.import_document(UploadInput({"a.yaml": content}))
        assert (report.imported, report.changed, report.skipped) == (["api__a"], [], [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html></html>", "not an OpenAPI document"),
        (b"openapi: 4.0.0", "not supported"),
        (b"openapi: 3.0.0\npaths: {}", "no operation"),
        (b"openapi: 3.0.0\npaths: {/a: {get: {}}}", "--base-url"),
        (gzip.compress(b" " * 100_000_000, 1), "larger than 32 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_document_is_rejected_atomically(scenario, content, message):
    with pytest.raises(ToolhubError, match=message):
        scenario.import_document(UploadInput({"a.yaml": content}), base_url="")
    assert not Source.objects.exists()


def test_exponential_references_produce_bounded_schema(scenario):
    schemas = {f"S{n}": build_object_schema(a=build_ref(f"S{n + 1}"), b=build_ref(f"S{n + 1}")) for n in range(60)} | {
        "S60": STRING
    }
    scenario.import_document(
        build_openapi({"/a": {"post": build_operation("a", body=build_ref("S0"))}}, schemas=schemas)
    )
    assert len(json.dumps(get_tool_schema("a"))) < 10_000
