from benchmarks.harness import wait_until
from registry.specs import ToolSpec
from registry.tools import save_draft
from tests.support.entry_points import send_rpc
from tests.support.history import make_unique_name
from tests.support.quality import configure_mock_model
from tests.support.scenario import FILE_ACTOR, get_outcome, make_read_tool, make_write_tool, run_concurrently
from tests.support.service import MockResponse


def start_rollout(scenario, draft, **request):
    save_draft(actor=FILE_ACTOR, spec=ToolSpec.parse(draft), revision=None)
    started = (
        scenario.get_user_client("ada")
        .post("/rollouts", json={"tool": draft["name"], **request})
        .raise_for_status()
        .json()
    )
    scenario.wait_for_reload()
    return f"/rollouts/{started['id']}"


def test_conversation_keeps_listed_version_when_percent_increases(scenario):
    bot, ada = scenario.setup_agent(make_write_tool(idempotent=True)), scenario.get_user_client("ada")
    bot.call("refund", subject=None, conversation="begun")
    path = start_rollout(scenario, make_write_tool(path="/new", description="New.", idempotent=True), percent=50)
    listed_versions = {
        f"c{n}": bot.get_tools(**{"Toolhub-Conversation": f"c{n}"})["refund"]["version"] for n in range(24)
    }
    assert set(listed_versions.values()) == {1, 2}
    ada.patch(path, json={"percent": 100}).raise_for_status()
    scenario.wait_for_reload()
    assert bot.call("refund", subject=None, conversation="begun")["version"] == 1
    replies = {name: bot.call("refund", subject=None, conversation=name) for name in listed_versions}
    assert {name: (reply["version"], get_outcome(reply)) for name, reply in replies.items()} == {
        name: (version, "success") for name, version in listed_versions.items()
    }
    assert len(scenario.service.get_requests("/new")) == list(listed_versions.values()).count(2)
    assert send_rpc(bot, "tools/list")["result"]["tools"][0]["description"] == "New."
    assert ada.post(f"{path}/release").json()["state"] == "released"
    assert ada.get("/tools/refund").json()["live_version"] == 2


def test_failing_canary_rolls_back_automatically(scenario):
    tool = make_unique_name("tool")
    scenario.service.set_responses("/new", MockResponse(status=500))
    bot = scenario.setup_agent(make_read_tool(tool))
    path = start_rollout(scenario, make_read_tool(tool, "/new", retries=0, breaker={"failures": 1000}), percent=50)
    run_concurrently(lambda number: bot.call(tool, conversation=f"c{number}"), 40)
    ended = wait_until(
        lambda: (
            (rollout_state := scenario.get_user_client("ada").get(path).json())["state"] != "running" and rollout_state
        )
    )
    assert (ended["state"], "failures" in ended["reason"]) == ("rolled_back", True)
    scenario.wait_for_reload()
    assert {bot.call(tool, conversation=f"c{number}")["version"] for number in range(10)} == {1}


def test_shadow_reports_differences_without_duplicate_writes(scenario):
    bot = scenario.setup_agent(make_write_tool())
    configure_mock_model(scenario, lambda body, turn: "No." if "Never" in str(body["tools"]) else [("refund", {})])
    path = start_rollout(
        scenario, make_write_tool(description="Never use.", checks=[{"require": "args.amount < 10"}]), model="small"
    )
    for amount in (5, 50):
        assert bot.call("refund", {"amount": amount}, request="Refund me")["version"] == 1

    def get_shadow_report():
        rollout_state = scenario.get_user_client("anna").get(path).json()
        return (
            rollout_state["differences"].get("judged") == 2 and rollout_state["choices"].get("judged") and rollout_state
        )

    rollout_state = wait_until(get_shadow_report, 40)
    assert [(change["before"], change["after"]) for change in rollout_state["differences"]["shifts"]] == [
        ("allowed", "invalid")
    ]
    assert [(change["before"], change["after"]) for change in rollout_state["choices"]["shifts"]] == [
        ("refund", "no tool")
    ]
    assert len(scenario.service.get_requests("/refunds")) == 2


def test_ranking_supports_shadow_and_canary(scenario):
    bot, ada = scenario.setup_agent(make_read_tool(), make_write_tool()), scenario.get_user_client("ada")
    scenario.apply_config(rankings=[{"name": "default", "model": {"name": "none"}}])
    ada.patch("/rankings/default", json={"pinned": ["get_order"]}).raise_for_status()
    path = f"/rollouts/{ada.post('/rollouts', json={}).raise_for_status().json()['id']}"

    def search_tool_names():
        reply = bot.post("/api/v1/tools/search", json={"query": "refund", "category": "none"}).json()
        return [tool["name"] for tool in reply["tools"]]

    assert search_tool_names() == []
    wait_until(lambda: ada.get(path).json()["differences"].get("judged") == 1)
    ada.patch(path, json={"percent": 100}).raise_for_status()
    assert search_tool_names() == ["get_order"]
    assert (ada.post(f"{path}/rollback").json()["state"], search_tool_names()) == ("rolled_back", [])
