"""Tests that need TextKind in the registry. `test_custom_source_kind.py` runs them in a separate process."""

import pytest
from django.test import Client

from registry.models import Source
from registry.routes import find_source_route_changes, find_tool_route_changes
from registry.specs import SourceSpec, ToolSpec
from tests.support.scenario import get_outcome
from toolhub.access.models import User
from toolhub.common.errors import ToolhubError

SOURCE = {"name": "words", "kind": "text", "text": {"prefix": "Hello, "}}
TOOL = {
    "name": "shout",
    "source": "words",
    "description": "Greets a person in upper case.",
    "side_effect": "readonly",
    "text": {"parameter": "person"},
    "parameters": {"type": "object", "properties": {"person": {"type": "string"}}, "required": ["person"]},
}


@pytest.mark.parametrize("side_effect", ["readonly", "write"])
def test_call_is_validated_executed_and_recorded(scenario, side_effect):
    scenario.apply_config(sources=[SOURCE], tools=[TOOL | {"side_effect": side_effect}])
    bot = scenario.grant_tools()
    reply = bot.call("shout", {"person": "Ada"})
    assert (get_outcome(reply), reply["content"]) == ("success", "HELLO, ADA")
    assert scenario.get_call_record(reply)["source"] == "words"
    assert get_outcome(bot.call("shout", {})) == "invalid_arguments"


def test_approval_does_not_cover_changed_settings(scenario):
    scenario.apply_config(sources=[SOURCE], tools=[TOOL | {"side_effect": "write", "risk": "high"}])
    bot = scenario.grant_tools()
    held = bot.call("shout", {"person": "Ada"})
    scenario.apply_and_wait(sources=[SOURCE | {"text": {"prefix": "Goodbye, "}}])
    scenario.post_decision(held).raise_for_status()
    assert "destination of this call changed" in bot.result(held)["error"]["message"]


def test_settings_and_binding_are_part_of_the_route():
    source_change, tool_change = {"text": {"prefix": ""}}, {"text": {"parameter": "person", "case": "lower"}}
    assert find_source_route_changes(SourceSpec.parse(SOURCE), SourceSpec.parse(SOURCE | source_change)) == ["text"]
    assert find_tool_route_changes(ToolSpec.parse(TOOL), ToolSpec.parse(TOOL | tool_change)) == ["text"]


@pytest.mark.parametrize(
    ("source_change", "tool_change", "expected"),
    [
        ({"text": None}, {}, r"text\.prefix: is required"),
        ({"text": {"prefx": ""}}, {}, r"text\.prefx"),
        ({"base_url": "https://example.com"}, {}, "base_url: does not belong here"),
        ({"kind": "python"}, {}, "text: does not fit words, whose kind is python"),
        ({}, {"text": None}, "text: is required"),
        ({}, {"text": {"parameter": "person", "case": "title"}}, r"text\.case"),
        ({}, {"text": {"parameter": "persn"}}, "“persn” is not one of the tool's parameters"),
        ({}, {"mcp": {"name": "shout"}}, "mcp: does not fit words, whose kind is text"),
    ],
)
def test_apply_rejects_invalid_definition(scenario, source_change, tool_change, expected):
    with pytest.raises(ToolhubError, match=expected):
        scenario.apply_config(sources=[SOURCE | source_change], tools=[TOOL | tool_change])


def test_api_and_export_preserve_definitions(scenario, tmp_path):
    admin = scenario.get_user_client("ada")
    admin.post("/sources", json=SOURCE).raise_for_status()
    assert Source.objects.get(name="words").definition == SOURCE
    scenario.apply_config(tools=[TOOL])
    exported = scenario.toolhub.run_command("export").stdout
    assert "prefix: " in exported
    assert "parameter: person" in exported
    (path := tmp_path / "hub.yaml").write_text(exported)
    revision = Source.objects.get(name="words").revision
    scenario.toolhub.run_command("apply", str(path))
    assert Source.objects.get(name="words").revision == revision


def test_console_displays_settings_and_binding(scenario):
    scenario.apply_config(sources=[SOURCE], tools=[TOOL])
    client = Client(SERVER_NAME="127.0.0.1")
    client.force_login(User.objects.get(name="ada"))
    for path, expected in {
        "/sources/": "TEXT",
        "/sources/words/": "Hello, ",
        "/sources/words/edit/": "words",
        "/tools/shout/": "text {&quot;parameter&quot;:&quot;person&quot;}",
        "/tools/shout/edit/": "shout",
    }.items():
        response = client.get(path)
        assert response.status_code == 200, path
        assert expected in response.text, path
