import json

import pytest

from tests.support.scenario import get_outcome, make_read_tool

PROPERTIES = {
    "count": {"type": "integer", "minimum": 1},
    "price": {"type": "number"},
    "note": {"type": "string"},
    "rush": {"type": "boolean"},
    "state": {"type": "string", "enum": ["paid", "shipped"], "default": "paid"},
    "address": {"type": "object", "properties": {"zip": {"type": "string"}, "floor": {"type": "integer"}}},
}


@pytest.fixture
def bot(scenario, execution_mode):
    checks = [{"require": "!has(args.price) || args.price > 0", "message": "price must be above zero"}]
    return scenario.setup_agent(
        make_read_tool("order", "/order", PROPERTIES, method="POST", checks=checks, **execution_mode)
    )


def test_repaired_arguments_are_sent_and_recorded(scenario, bot):
    cases = [
        ({"count": "5", "price": "1.50", "rush": "true"}, {"count": 5, "price": 1.5, "rush": True}),
        ({"count": 5.0}, {"count": 5}),
        ({"address": '{"zip": "007", "floor": "2"}'}, {"address": {"zip": "007", "floor": 2}}),
        ('{"note": "a,}"}', {"note": "a,}"}),
        (json.dumps('{"count": 1}'), {"count": 1}),
        ("```json\n{'note': 'it\\'s', count: 2,}\n```", {"note": "it's", "count": 2}),
        ({"count": "12345678901234567891"}, {"count": 12345678901234567891}),
    ]
    for sent, expected in cases:
        record = scenario.get_call_record(bot.call("order", sent))
        assert (
            scenario.service.requests[-1].body
            == json.dumps(expected | {"state": "paid"}, separators=(",", ":")).encode()
        )
        assert (record["arguments_sent"], record["arguments"]) == (sent, expected | {"state": "paid"})
        assert record["repairs"]


def test_invalid_arguments_are_rejected_explained_and_recorded(scenario, bot):
    cases = [
        ({"count": 0}, "count must be at least 1"),
        ({"count": "five"}, "count must be an integer"),
        ({"count": "1.5"}, "count must be an integer"),
        ({"count": "007"}, "count must be an integer"),
        ({"note": 5}, "note must be a string"),
        ({"state": "payed"}, "Did you mean “paid”?"),
        ({"cuont": 1}, "Did you mean “count”?"),
        ({"address": {"floor": []}}, "address.floor must be an integer"),
        ({"price": -1}, "price must be above zero"),
        ({"price": float("nan")}, "finite"),
        ('{"price": 1e999}', "finite"),
        ('{"price": 1e-1001}', "at most 1,000 digits"),
        ('{"count": 1, "count": 2}', "more than once"),
        ('{"note": "cut o', "cut off"),
        ({"address": '{"zip": "1'}, "not whole"),
        ({"note": "42\x0099"}, "NUL"),
        ({"note": "\ud800"}, "surrogate"),
        ({"address": json.loads('{"a":' * 40 + "1" + "}" * 40)}, "nested more than"),
        ([1], "one JSON object"),
    ]
    for sent, explanation in cases:
        reply = bot.call("order", sent)
        assert (get_outcome(reply), reply["error"]["retryable"]) == ("invalid_arguments", False), sent
        assert explanation in reply["content"]
        assert scenario.get_call_record(reply)["arguments_sent"]
    assert scenario.service.requests == []


def test_error_lists_each_invalid_field(bot):
    fields = bot.call("order", {"count": 0, "note": 1})["error"]["fields"]
    assert sorted(field["field"] for field in fields) == ["count", "note"]


def test_additional_properties_allows_extra_arguments(scenario):
    tool = make_read_tool("open", method="POST")
    tool["parameters"]["additionalProperties"] = True
    assert get_outcome(scenario.setup_agent(tool).call("open", {"anything": 1})) == "success"
