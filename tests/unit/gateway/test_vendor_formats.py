"""The contract of every entry in VENDOR_FORMATS."""

import copy
import json

import pytest

from tests.support.entry_points import build_vendor_message
from toolhub.common.errors import Invalid
from toolhub.gateway.bodies import TurnBody, parse_body
from toolhub.gateway.listing import FormatOptions, format_tools
from toolhub.gateway.vendors.base import ToolResult
from toolhub.gateway.vendors.registry import CHAT_FORMATS, VENDOR_FORMATS

PROPERTIES = {"amount": {"type": "integer"}, "filter[state]": {"type": "string", "minLength": 2}}
TOOL = {
    "name": "refund",
    "description": "Refunds an order.",
    "depends_on": [{"tool": "get_order", "required": True}],
    "parameters": {"type": "object", "properties": PROPERTIES, "required": ["amount"]},
}
CALLS = [("get_order", {"order_id": "a"}), ("refund", {"amount": 1})]


def find_schema(definition):
    if "properties" in definition:
        return definition
    return next(find_schema(value) for value in definition.values() if isinstance(value, dict))


@pytest.fixture(params=VENDOR_FORMATS)
def format_name(request):
    return request.param


@pytest.fixture
def vendor(format_name):
    return VENDOR_FORMATS[format_name]


def test_request_bodies_accept_only_registered_names(format_name):
    for body_type, fields in ((TurnBody, {"message": {}}), (FormatOptions, {})):
        assert parse_body(json.dumps(fields | {"format": format_name}).encode(), body_type).format == format_name
        with pytest.raises(Invalid, match=format_name):
            parse_body(json.dumps(fields | {"format": "unknown"}).encode(), body_type)


def test_definition_describes_tool_and_parameter_names_round_trip(vendor):
    tool = copy.deepcopy(TOOL)
    definition = vendor.build_tool_definition(tool)
    assert all(text in json.dumps(definition) for text in ("refund", "Refunds an order.", "Call get_order first."))
    arguments = dict.fromkeys(find_schema(definition)["properties"], 1)
    assert vendor.restore_argument_names(arguments, tool) == dict.fromkeys(PROPERTIES, 1)
    assert tool == TOOL


def test_strict_mode_drops_unsupported_keywords_and_reports_unsupported_tools(format_name, vendor):
    recursive_tool = TOOL | {"name": "tree", "parameters": {"type": "object", "properties": {"child": {"$ref": "#"}}}}
    tool = copy.deepcopy(TOOL)
    listing = format_tools([tool, recursive_tool], FormatOptions(format=format_name, strict=True))
    schema = find_schema(listing["tools"][0])
    assert "minLength" not in json.dumps(schema)
    assert (len(schema["required"]) == len(PROPERTIES)) == vendor.nulls_mean_absent
    assert listing["not_strict"] == [{"name": "tree", "reason": "It refers to a part of itself."}]
    assert tool == TOOL


def test_calls_are_parsed_and_answered_in_order(format_name, vendor):
    calls = vendor.parse_tool_calls(build_vendor_message(format_name, CALLS))
    assert [
        (call.name, json.loads(call.arguments) if isinstance(call.arguments, str) else call.arguments) for call in calls
    ] == CALLS
    assert not any(call.was_cut_off for call in calls)
    results = [ToolResult(calls[0], "first result", False), ToolResult(calls[1], "second result", True)]
    text = json.dumps(vendor.build_result_messages(results))
    assert text.index("first result") < text.index("second result")
    assert all(json.dumps(call.id or call.name) in text for call in calls)


@pytest.mark.parametrize("message", [None, 5, "text", [1], {}])
def test_malformed_message_is_rejected(vendor, message):
    with pytest.raises(Invalid):
        vendor.parse_tool_calls(message)


def test_only_abnormal_stop_reason_is_truncation(vendor):
    assert [vendor.is_truncated(reason) for reason in (None, "", "MAX_TOKENS")] == [False, False, True]


@pytest.mark.parametrize("vendor", CHAT_FORMATS.values(), ids=CHAT_FORMATS)
def test_chat_request_contains_prompt_messages_and_token_limit(vendor):
    message = {"role": "user", "content": "Hello"}
    body = vendor.build_chat_request("Be brief.", [message], 123).body
    assert "Be brief." in json.dumps(body)
    assert (body["messages"][-1], 123 in body.values()) == (message, True)
