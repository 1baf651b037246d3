import json

import pytest

from registry.specs import ToolSpec
from registry.tools import save_draft
from tests.support.history import make_unique_name
from tests.support.quality import configure_mock_model, import_set_items, run_evaluation
from tests.support.scenario import FILE_ACTOR, make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.common.errors import ToolhubError
from toolhub.quality.set_files import read_items, serialize_items

LEXICAL_RANKINGS = [{"name": "default", "model": {"name": "none"}}]
ORDER_ARGUMENTS, REFUND_ARGUMENTS = {"order_id": "1"}, {"order_id": "1", "amount": 5}
# Maps each request to its expected result and the model's output for each turn.
SCRIPT = {
    "right": ({"tool": "get_order", "arguments": ORDER_ARGUMENTS}, [[("get_order", ORDER_ARGUMENTS)]]),
    "two steps": (
        {"steps": [{"tool": "get_order", "result": {"amount": 5}}, {"tool": "refund", "arguments": REFUND_ARGUMENTS}]},
        [[("get_order", ORDER_ARGUMENTS)], [("refund", {"amount": "many"})], [("refund", REFUND_ARGUMENTS)]],
    ),
    "wrong first": ({"tool": "get_order"}, [[("refund", REFUND_ARGUMENTS)], [("get_order", ORDER_ARGUMENTS)]]),
    "never ends": ({"tool": "refund", "arguments": REFUND_ARGUMENTS}, [[("refund", ORDER_ARGUMENTS)]] * 9),
    "small talk": ({"expect": "no_tool"}, ["Hello."]),
    "vague": ({"expect": "ask"}, ["Done."]),
}


def to_jsonl(*entries):
    return "\n".join(map(json.dumps, entries))


def get_rates(run):
    return {name: (metric["hits"], metric["of"]) for name, metric in run["rates"].items()}


def get_scripted_output(body, turn):
    return SCRIPT[next(message["content"] for message in body["messages"] if message["role"] == "user")][1][turn]


@pytest.mark.parametrize("format_name", ["openai", "anthropic"])
def test_metrics_match_script_and_no_tool_executes(scenario, format_name):
    scenario.setup_agent(make_read_tool(), make_write_tool())
    configure_mock_model(scenario, get_scripted_output, format_name)
    import_set_items(
        scenario, "s", to_jsonl(*({"request": request, **expected} for request, (expected, _turns) in SCRIPT.items()))
    )
    run = run_evaluation(scenario, set="s", model="small")
    # Calls: 1 + 3 + 2 + 3. Useful calls: 1 + 2 + 1. Turns: those nine, plus two text replies.
    assert get_rates(run) == {
        "passed": (3, 6),
        "choice": (5, 6),
        "valid_arguments": (8, 9),
        "completion": (4, 6),
        "wasted": (5, 9),
    }
    assert (run["input_tokens"], run["output_tokens"], run["cost"]) == (1100, 110, pytest.approx(0.0033))
    assert {"expected": "get_order", "chosen": "refund", "count": 1} in run["confusion"]
    assert len({http_request.path for http_request in scenario.service.requests}) == 1
    assert any('{\\"amount\\":5}' in http_request.body.decode() for http_request in scenario.service.requests)


def test_run_page_compares_runs_without_tool_calls(scenario, console):
    scenario.setup_agent(make_read_tool())
    configure_mock_model(scenario, lambda body, turn: "Hello.")
    import_set_items(scenario, "s", "request,tool,remarks\nfind it,get_order,x")
    page, runs = console("anna"), [run_evaluation(scenario, set="s", model="small") for _run in range(2)]
    page.goto(f"/sets/-/runs/{runs[1]['id']}/")
    assert all(text in page.content() for text in ("0 fixed, 0 broken", "it called nothing", "no tool"))


def test_endpoint_failure_is_not_scored_as_wrong(scenario):
    scenario.setup_agent(make_read_tool())
    configure_mock_model(
        scenario,
        lambda body, turn: MockResponse(status=400) if "down" in str(body["messages"]) else [("get_order", {})],
    )
    import_set_items(scenario, "s", "request,tool\nup,get_order\ndown,get_order")
    run = run_evaluation(scenario, set="s", model="small")
    assert (get_rates(run)["passed"], run["endpoint_failures"], run["passed"]) == ((1, 1), 1, False)
    assert "status 400" in run["verdict"]


@pytest.mark.parametrize(
    ("format_name", "reply"),
    [
        ("openai", {"choices": [{"message": {"role": "assistant", "content": "<tool"}, "finish_reason": "length"}]}),
        ("anthropic", {"content": [{"type": "text", "text": "<tool"}], "stop_reason": "max_tokens"}),
        ("anthropic", {"content": [], "stop_reason": "refusal"}),
    ],
)
def test_truncated_reply_does_not_pass_as_no_tool(scenario, format_name, reply):
    scenario.setup_agent(make_read_tool())
    configure_mock_model(scenario, lambda body, turn: MockResponse(reply), format_name)
    import_set_items(scenario, "s", "request,expect\nhello,no_tool")
    run = run_evaluation(scenario, set="s", model="small")
    assert (run["passed"], run["endpoint_failures"]) == (False, 1)
    assert "cut off" in run["verdict"]


def test_aborted_run_reports_reason_without_secret(scenario):
    scenario.setup_agent(make_read_tool())
    scenario.apply_config(sources=[scenario.build_source(headers={"Authorization": "Bearer sk-0123456789abcdef"})])
    configure_mock_model(
        scenario, lambda body, turn: MockResponse({"error": {"message": "Too long for sk-0123456789abcdef."}}, 400)
    )
    import_set_items(scenario, "s", to_jsonl(*({"request": str(number), "tool": "get_order"} for number in range(7))))
    summary = run_evaluation(scenario, set="s", model="small")["verdict"]
    assert ["2 cases untried" in summary, "Too long for" in summary, "sk-0" in summary] == [True, True, False]


def test_malformed_arguments_count_as_model_error(scenario):
    def respond_strictly(body, turn):
        if turn:
            return (
                MockResponse(status=500) if "order_" in str(body["messages"][2]) else [("get_order", ORDER_ARGUMENTS)]
            )
        call = {"id": "1", "function": {"name": "get_order", "arguments": '{"order_'}}
        return MockResponse({"choices": [{"message": {"role": "assistant", "tool_calls": [call]}}]})

    scenario.setup_agent(make_read_tool())
    configure_mock_model(scenario, respond_strictly)
    import_set_items(scenario, "s", "request,tool\nfind it,get_order")
    assert get_rates(run_evaluation(scenario, set="s", model="small"))["valid_arguments"] == (1, 2)


def test_regression_gate_blocks_failing_draft(scenario):
    tools = [make_read_tool(examples=["an example"], required_set="s"), make_write_tool(description="Pays money back.")]
    scenario.setup_agent(
        *tools, grants=[{"tools": ["get_order"]}, {"tools": ["refund"], "require": "args.amount < 10"}]
    )
    scenario.apply_config(rankings=LEXICAL_RANKINGS)
    over_limit_step = {"tool": "refund", "arguments": {"amount": 50}, "outcome": "refused"}
    import_set_items(
        scenario,
        "s",
        to_jsonl(
            {"request": "An example!", "tool": "get_order"},
            {"request": "order", "tool": "get_order", "arguments": ORDER_ARGUMENTS, "instead_of": "refund"},
            {"agent": "bot", "steps": [over_limit_step]},
        ),
    )
    live = run_evaluation(scenario, set="s")
    assert (get_rates(live), live["passed"]) == ({"passed": (2, 2), "recall": (1, 1), "replay": (2, 2)}, True)

    stricter = make_read_tool(
        required=["order_id", "why"], properties={"order_id": {}, "why": {}}, examples=["an example"]
    )
    save_draft(actor=FILE_ACTOR, spec=ToolSpec.parse(stricter), revision=None)
    draft, ada = run_evaluation(scenario, set="s", draft=True), scenario.get_user_client("ada")
    compared = ada.get(f"/evaluations/{draft['id']}/against/{live['id']}").json()
    assert (draft["passed"], len(compared["broken"]), compared["fixed"]) == (False, 1, [])
    assert "passed" in scenario.toolhub.run_command("eval", "run", "s").stderr
    with pytest.raises(RuntimeError, match="1 of 2 cases failed"):
        scenario.toolhub.run_command("eval", "run", "s", "--draft")
    with pytest.raises(ToolhubError, match="must first pass"):
        scenario.apply_config(tools=[stricter], force=True)
    assert ada.post("/rollouts", json={"tool": "get_order", "percent": 5}).status_code == 409
    assert (
        scenario.get_user_client("anna").post("/regression-sets", json={"name": "s", "pass_percent": 0}).status_code
        == 409
    )
    ada.post("/overrides", json={"tool": "get_order", "reason": "An incident."})
    assert ada.post("/tools/get_order/publish", json={}).status_code == 200
    changes = ada.get("/changes?kind=tool").json()["results"]
    assert next(change["name"] for change in changes if change["action"] == "overridden") == "get_order"


def test_new_tool_is_evaluated_on_held_out_examples(scenario):
    scenario.setup_agent(*(make_read_tool(f"tool_{number}", description="Finds parcels.") for number in range(12)))
    scenario.apply_config(rankings=LEXICAL_RANKINGS)
    new = make_read_tool("weather", description="Gives forecasts.", examples=["the forecast", "parcels"])
    save_draft(actor=FILE_ACTOR, spec=ToolSpec.parse(new), revision=None)
    assert get_rates(run_evaluation(scenario, tool="weather"))["recall"] == (1, 2)


def test_traffic_is_sampled_as_complete_turns(scenario):
    bot, anna, agent = (
        scenario.setup_agent(make_read_tool(), make_write_tool()),
        scenario.get_user_client("anna"),
        make_unique_name("agent"),
    )
    scenario.apply_config(agents=[{"name": agent, "roles": ["support"]}])
    bot = scenario.create_agent_client(agent)
    for tool, arguments, user_request in [
        ("get_order", ORDER_ARGUMENTS, "a"),
        ("refund", REFUND_ARGUMENTS, "a"),
        ("refund", {"amount": []}, "b"),
    ]:
        bot.call(tool, arguments, conversation="c", request=user_request)
    anna.post("/regression-sets/s/sample", json={"agent": agent}).raise_for_status()
    [item] = read_items(anna.get("/regression-sets/s/export?format=csv").content)
    assert [(step.tool, step.arguments) for step in item.steps] == [
        ("get_order", ORDER_ARGUMENTS),
        ("refund", REFUND_ARGUMENTS),
    ]


def test_set_round_trips_through_csv_and_jsonl():
    entries = [{"query": '=1+1, "é"\n中', "tools": ["a"], "id": 1}, {"request": "-", "expect": "ask"}]
    items = read_items(to_jsonl(*entries, {"request": "x", "tool": "a", "arguments": {"n": 1}}).encode())
    assert [read_items(serialize_items(items, format_name)) for format_name in ("csv", "jsonl")] == [items, items]
    assert b"'=1+1" in serialize_items(items, "csv")
    assert read_items("Cases\r\n Request ;Tool;\r\nx;a;\r\n;;\r\n".encode("utf-16")) == read_items(b"request,tool\nx,a")
    [item] = read_items(b'request,tools,outcome,notes\nx,"a, b",refused,why')
    assert [(step.tool, step.outcome) for step in item.steps] == [("a", "refused"), ("b", "refused")]
    for invalid_content in (
        b"request,tool,args\nx,a,{}",
        b"request,tool\nx, y,a",
        b"request,tol\nx,a",
        b'{"request": "x"}',
        b'request,tool\n"x,a',
    ):
        with pytest.raises(ToolhubError, match="Line"):
            read_items(invalid_content)


def test_public_set_imports(public_data):
    assert len(read_items((public_data / "retrieval/bfcl/queries.jsonl").read_bytes())) == 613
