"""Run the official MCP conformance suite through Toolhub against a real MCP server.

Toolhub serves only tools and returns one complete response per call, so these scenarios are excluded: prompts,
resources, completion, logging, progress, sampling, elicitation, input-required results and `x-mcp-header`.
"""

import json
import subprocess
from contextlib import closing
from http.client import HTTPConnection

from tests.support.service import MockResponse

TEXT = {"type": "text", "text": "Some text."}
IMAGE = {"type": "image", "data": "iVBORw==", "mimeType": "image/png"}
RESOURCE = {"type": "resource", "resource": {"uri": "test://one", "mimeType": "text/plain", "text": "A resource."}}
RESULTS = {
    "test_simple_text": {"content": [TEXT]},
    "test_image_content": {"content": [IMAGE]},
    "test_audio_content": {"content": [{"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}]},
    "test_embedded_resource": {"content": [RESOURCE]},
    "test_multiple_content_types": {"content": [TEXT, IMAGE, RESOURCE]},
    "test_error_handling": {"content": [TEXT], "isError": True},
    "test_streaming_elicitation": {"content": [TEXT]},
    "test_logging_tool": {"content": [TEXT]},
}
RICH_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {"address": {"$ref": "#/$defs/address"}, "phone": {"type": "string"}, "email": {"type": "string"}},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"required": ["address"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
COMMON_SCENARIOS = ["tools-list", "json-schema-2020-12", "dns-rebinding-protection"]
COMMON_SCENARIOS += [
    f"tools-call-{kind}" for kind in ("simple-text", "image", "audio", "embedded-resource", "mixed-content", "error")
]
SCENARIOS = [(name, "2026-07-28") for name in (*COMMON_SCENARIOS, "server-stateless", "http-header-validation")]
SCENARIOS += [(name, "2025-11-25") for name in (*COMMON_SCENARIOS, "server-initialize", "ping")]
# These two need a tool that asks the client for sampling.
EXPECTED_FAILURES = {
    "server-stateless": ["sep-2575-server-rejects-undeclared-capability", "sep-2575-missing-capability-http-400"]
}


def test_tool_header_and_stateless_scenarios_pass(scenario, notes, node_modules, tmp_path):
    for name, result in RESULTS.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(result))
    tools = [
        {"name": name, "source": "notes", "description": name, "mcp": {"name": name}, "side_effect": "readonly"}
        for name in RESULTS
    ]
    tools.append(tools[0] | {"name": "json_schema_2020_12_tool", "parameters": RICH_SCHEMA})
    scenario.apply_config(sources=[notes.build_source()], tools=tools)
    bot = scenario.grant_tools()

    def forward_with_key(request):
        """Add the Authorization header, which the suite cannot send."""
        with closing(HTTPConnection(bot.base_url.host, bot.base_url.port)) as toolhub:
            toolhub.request(
                request.method, "/mcp", request.body, request.headers | {"authorization": f"Bearer {bot.token}"}
            )
            reply = toolhub.getresponse()
            headers = {name: reply.headers[name] for name in ("Content-Type", "Allow") if name in reply.headers}
            return MockResponse(reply.read(), reply.status, headers)

    scenario.service.set_responses("/mcp", forward_with_key)

    def run_scenario(index):
        name, version = SCENARIOS[index]
        baseline = tmp_path / f"baseline-{index}.yml"
        baseline.write_text(json.dumps({"server": [f"{name}:{check}" for check in EXPECTED_FAILURES.get(name, ())]}))
        command = ["node", node_modules / "@modelcontextprotocol/conformance/dist/index.js"]
        command += ["server", "--url", f"{scenario.service.url}/mcp", "--scenario", name, "--spec-version", version]
        completed = subprocess.run(
            [*command, "--expected-failures", baseline], capture_output=True, text=True, cwd=tmp_path
        )
        return f"{name} {version}\n{completed.stdout}{completed.stderr}" * bool(completed.returncode)

    # Run the scenarios sequentially: parallel processes would exceed the suite's own timeouts.
    failures = "".join(map(run_scenario, range(len(SCENARIOS))))
    assert not failures, failures
    assert set(notes.read_call_log()) >= set(list(RESULTS)[:6])
