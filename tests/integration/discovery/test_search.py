import json
import re
import threading
import uuid

import pytest

from benchmarks.harness import wait_until
from tests.support.entry_points import call_mcp_tool, send_rpc
from tests.support.history import make_unique_name
from tests.support.scenario import make_read_tool
from tests.support.service import MockResponse
from toolhub.discovery.embedding import get_serving_model
from toolhub.discovery.models import EmbeddingState
from toolhub_client import Toolhub

TOOLS = {
    "get_forecast": "Gives the weather forecast for a city.",
    "book_flight": "Reserves a seat on a plane.",
    "convert_currency": "Converts an amount of money between currencies.",
    "translate_text": "Translates text into another language.",
    "check_stock": "查询商品的库存数量。",
    "track_parcel": "查询快递的物流状态。",
    "wipe_db": "Wipes the whole database.",
}


def build_tools(**settings):
    return [make_read_tool(name, description=text, **settings.get(name, {})) for name, text in TOOLS.items()]


def search_tools(bot, query, headers=None, **body):
    return bot.post("/api/v1/tools/search", json={"query": query, **body}, headers=headers).raise_for_status().json()


def search_tool_names(bot, query, **body):
    return [tool["name"] for tool in search_tools(bot, query, **body)["tools"]]


def wait_for_embeddings(bot):
    wait_until(lambda: not (reply := search_tools(bot, "ready"))["pending_embeddings"] and not reply["words_only"], 120)
    return bot


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("Will it rain in Oslo tomorrow?", "get_forecast"),
        ("How many yen is 20 dollars?", "convert_currency"),
        ("我的快递到哪里了", "track_parcel"),
    ],
)
def test_search_matches_semantically_or_lexically(scenario, query, first):
    assert search_tool_names(wait_for_embeddings(scenario.setup_agent(*build_tools())), query)[0] == first


def test_search_excludes_forbidden_tools_from_results_and_counts(scenario):
    extra_tools = [
        make_read_tool(f"wipe_{number}", description=f"Wipes the database {make_unique_name('x')}.")
        for number in range(150)
    ]
    with scenario.suspend_processes("scheduler"):
        bot = scenario.setup_agent(
            *build_tools(get_forecast={"depends_on": [{"tool": "wipe_db"}]}),
            *extra_tools,
            grants=[{"tools": ["get_forecast", "book_flight"]}],
        )
        scenario.apply_config(rankings=[{"name": "default", "pinned": ["wipe_db"]}])
        reply = search_tools(bot, "wipe the database")
    assert (len(reply["tools"]), reply["pending_embeddings"] <= 2, "wipe" in json.dumps(reply)) == (2, True, False)
    assert search_tool_names(bot, "wipe", headers={"Toolhub-Roles": "other"}) == []


def test_new_tool_is_searchable_while_embedding_is_pending(scenario):
    bot, word = wait_for_embeddings(scenario.setup_agent(*build_tools())), uuid.uuid4().hex
    with scenario.suspend_processes("jobs-worker"):
        scenario.apply_config(tools=[make_read_tool("fresh", description=f"Polishes a {word}.")])
        reply = search_tools(bot, f"Please polish my {word}")
    assert (reply["tools"][0]["name"], reply["pending_embeddings"]) == ("fresh", 1)
    wait_for_embeddings(bot)


def test_search_applies_filters_dependencies_pins_and_formats(scenario):
    settings = {
        "book_flight": {"depends_on": [{"tool": "check_stock"}], "category": "travel"},
        "get_forecast": {"tags": ["sky"]},
    }
    bot = wait_for_embeddings(scenario.setup_agent(*build_tools(**settings)))
    assert (search_tool_names(bot, "money", category="travel"), search_tool_names(bot, "money", tags=["sky"])) == (
        ["book_flight", "check_stock"],
        ["get_forecast"],
    )
    scenario.apply_config(rankings=[{"name": "default", "pinned": ["translate_text"]}])
    assert search_tool_names(bot, "a plane ticket", limit=3) == ["book_flight", "check_stock", "translate_text"]
    assert search_tools(bot, "rain", format="openai", limit=1)["tools"][0]["function"]["name"] == "get_forecast"
    assert scenario.get_user_client("ada").post("/rankings/default/rollback").json()["live_version"] is None
    assert "translate_text" not in search_tool_names(bot, "a plane ticket", limit=2)
    invalid_bodies = [{"query": " "}, {"query": "a", "limit": 0}, {"query": "a", "format": "x"}, {}]
    assert [bot.post("/api/v1/tools/search", json=body).status_code for body in invalid_bodies] == [422] * 4


def test_single_example_ranks_tool_first(scenario):
    bot, query = (
        wait_for_embeddings(scenario.setup_agent(*build_tools())),
        "I have to be in Lisbon for the storm season",
    )
    last = search_tool_names(bot, query)[3]
    scenario.apply_config(tools=build_tools(**{last: {"examples": [query]}}))
    assert search_tool_names(wait_for_embeddings(bot), query)[0] == last


def test_embedding_endpoint_activates_after_backfill_with_lexical_fallback(scenario, console):
    def handle_embeddings(request):
        vectors = [[1.0, 0.0] if re.search("Wipes|zebra", text) else [0.0, 1.0] for text in request.json["input"]]
        return MockResponse(
            {"data": [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]}, until=release
        )

    bot, release = wait_for_embeddings(scenario.setup_agent(*build_tools())), threading.Event()
    scenario.service.set_responses("/embeddings", handle_embeddings)
    scenario.apply_config(
        rankings=[{"name": "default", "model": {"source": "shop", "name": make_unique_name("model")}}]
    )
    wait_until(lambda: scenario.service.get_requests("/embeddings"))
    assert search_tool_names(bot, "Will it rain?")[0] == "get_forecast"
    release.set()
    wait_until(lambda: search_tool_names(bot, "zebra")[0] == "wipe_db" and get_serving_model().source)
    scenario.service.set_responses("/embeddings", MockResponse(status=500))
    reply = wait_until(lambda: (result := search_tools(bot, "weather forecast"))["words_only"] and result)
    page = console()
    page.goto("/search/")
    assert (reply["tools"][0]["name"], "words alone" in page.locator(".notice").inner_text()) == ("get_forecast", True)


def test_recall_report_lists_missed_tool_first(scenario):
    rare, frequent = make_unique_name("rare"), make_unique_name("busy")
    bot = wait_for_embeddings(
        scenario.setup_agent(
            make_read_tool(rare, description="Wipes a disk."),
            make_read_tool(frequent, description="Gives the weather."),
        )
    )
    for number, tool in enumerate([frequent] * 4 + [rare]):
        conversation = f"{rare}{number}"
        search_tools(
            bot, "the weather", headers={"Toolhub-Subject": "u1", "Toolhub-Conversation": conversation}, limit=1
        )
        for _call in range(2):
            bot.call(tool, conversation=conversation)

    def get_hit_rates():
        result = [
            row
            for row in scenario.get_user_client("anna").get("/search/recall").json()["tools"]
            if row["tool"] in (rare, frequent)
        ]
        return len(result) == 2 and [(row["tool"], row["picks"], row["at_5"]) for row in result]

    assert wait_until(get_hit_rates) == [(rare, 1, 0), (frequent, 4, 1)]


def test_search_mode_agent_searches_and_calls_over_mcp(scenario):
    grants = [{"tools": ["get_forecast", "book_flight"], "require": "args.order_id != 'no'"}]
    bot = wait_for_embeddings(
        scenario.setup_agent(
            *build_tools(book_flight={"category": "travel"}), grants=grants, agent={"tool_list": "search"}
        )
    )

    def call_builtin(tool, **arguments):
        return call_mcp_tool(bot, f"toolhub__{tool}", arguments)

    assert all(tool["name"].startswith("toolhub__") for tool in send_rpc(bot, "tools/list")["result"]["tools"])
    assert {"category": "travel", "tools": 1} in json.loads(call_builtin("list_categories")["content"][0]["text"])
    assert (
        json.loads(call_builtin("search_tools", query="weather in Oslo")["content"][0]["text"])[0]["name"]
        == "get_forecast"
    )
    calls = [{"name": "get_forecast", "arguments": {"order_id": order}} for order in ("yes", "no")] + [
        {"name": "wipe_db"},
        {"order_id": "x"},
    ]
    codes = [
        call_builtin("call_tool", **call_arguments)["_meta"]["toolhub/call"]["error_code"] for call_arguments in calls
    ]
    assert (codes, len(scenario.service.requests)) == ([None, "forbidden", "unknown_tool", "invalid_arguments"], 1)


def test_confusable_pair_requires_agent_with_both_tools(scenario):
    pair = [
        make_read_tool("order_status", description="Gives the status of an order."),
        make_read_tool("order_state", description="Tells how an order stands. For history, use order_status."),
    ]
    wait_for_embeddings(scenario.setup_agent(*pair, *build_tools()))
    [result] = scenario.get_user_client("anna").get("/search/confusable").json()
    assert (result["tools"], result["points_to_other"]) == (["order_state", "order_status"], [True, False])
    scenario.apply_config(roles=[{"name": "support", "grants": [{"tools": ["order_state"]}]}])
    assert scenario.get_user_client("anna").get("/search/confusable").json() == []


def test_client_search_returns_vendor_format(scenario):
    with Toolhub(scenario.url, scenario.setup_agent(*build_tools()).token) as hub:
        [result] = hub.search("translate this text", "openai", limit=1)
    assert result["function"]["name"] == "translate_text"


def test_embedding_dimension_change_is_reported_and_search_continues(scenario):
    def make_embedding_handler(size):
        return lambda request: MockResponse({"data": [{"embedding": [1.0] * size} for _text in request.json["input"]]})

    scenario.service.set_responses("/embeddings", make_embedding_handler(2))
    bot, model = scenario.setup_agent(*build_tools()), {"source": "shop", "name": make_unique_name("model")}
    scenario.apply_config(rankings=[{"name": "default", "model": model}])
    wait_until(lambda: (serving := get_serving_model()) and serving.name == model["name"], 60)
    scenario.service.set_responses("/embeddings", make_embedding_handler(3))
    scenario.apply_config(tools=[make_read_tool("new_tool")])
    wait_until(lambda: "vectors of 3 numbers" in EmbeddingState.objects.get().error)
    assert search_tool_names(bot, "new tool")[0] == "new_tool"
