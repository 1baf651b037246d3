import pytest

from registry.models import Tool
from tests.support.scenario import get_outcome

SCHEMA = {"type": "object", "properties": {"city": {"type": ["string", "null"]}}, "required": ["city"]}
GEMINI = {"type": "OBJECT", "properties": {"city": {"type": "STRING", "nullable": True}}, "required": ["city"]}
COMMON_FIELDS = {"name": "weather.now", "description": "Gives the weather."}


@pytest.mark.parametrize(
    "document",
    [
        [{"type": "function", "function": {**COMMON_FIELDS, "parameters": SCHEMA}}],
        {"tools": [{"type": "function", **COMMON_FIELDS, "parameters": SCHEMA, "strict": True}]},
        [{**COMMON_FIELDS, "input_schema": SCHEMA}],
        {"tools": [{"functionDeclarations": [{**COMMON_FIELDS, "parameters": GEMINI}]}]},
        {"function_declarations": [{**COMMON_FIELDS, "parametersJsonSchema": SCHEMA}]},
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": [{**COMMON_FIELDS, "inputSchema": SCHEMA}]}},
    ],
    ids=["OpenAI Chat", "OpenAI Responses", "Anthropic", "Gemini", "Gemini JSON Schema", "MCP"],
)
def test_every_vendor_format_imports_same_tool(scenario, document):
    scenario.import_document(document)
    spec = Tool.objects.get(name="api__weather_now").spec
    assert (spec.description, spec.parameters, spec.side_effect) == ("Gives the weather.", SCHEMA, "write")
    assert get_outcome(scenario.grant_tools().call(spec.name, {"city": None})) == "success"
    assert [(request.method, request.path, request.json) for request in scenario.service.requests] == [
        ("POST", "/weather.now", {"city": None})
    ]


def test_annotations_are_hints_and_invalid_entries_are_skipped(scenario):
    entries = [
        {"name": "list_notes", "annotations": {"readOnlyHint": True}},
        {"name": "delete_all", "annotations": {"readOnlyHint": True}},
        {"name": "overwrite", "annotations": {"destructiveHint": True, "idempotentHint": True}},
        {"name": "login", "inputSchema": {"properties": {"password": {"type": "string"}}, "required": ["user"]}},
        {"type": "web_search"},
        {"name": "list_notes", "description": "Another."},
        {"name": "scalar", "inputSchema": {"type": "string"}},
        "text",
    ]
    assert len(scenario.import_document({"tools": entries}).skipped) == 4
    assert {
        tool.name[5:]: (tool.side_effect, tool.risk, tool.spec.idempotent, tool.spec.secret_parameters)
        for tool in Tool.objects.all()
    } == {
        "list_notes": ("readonly", "low", False, []),
        "delete_all": ("write", "high", False, []),
        "overwrite": ("write", "high", False, []),
        "login": ("write", "medium", False, ["password"]),
    }
