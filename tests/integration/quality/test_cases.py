import time

from benchmarks.harness import wait_until
from tests.support.history import build_call_record, make_unique_name, store_records
from tests.support.quality import list_cases
from tests.support.scenario import make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.quality.detection import detect_next_batch
from toolhub.quality.models import Occurrence


def wait_for_case(scenario, tool, origin):
    return wait_until(lambda: next((c for c in list_cases(scenario, origin=origin) if c["tool"] == tool), None))


def test_each_failure_type_creates_case_ranked_by_harm(scenario):
    status, state, pay, risky = (make_unique_name(name) for name in ("order_status", "order_state", "pay", "risky"))
    scenario.service.set_responses("/lost", MockResponse(status=500))
    similar_tools = [
        make_read_tool(name, description="Gives the status of a customer's order today.") for name in (status, state)
    ]
    bot = scenario.setup_agent(*similar_tools, make_write_tool(pay, "/lost"), make_write_tool(risky, risk="high"))
    for _attempt in range(6):
        bot.call(status, {"order_id": []})
    bot.call(status + "x")
    bot.call(pay)
    scenario.post_decision(bot.call(risky), "reject")
    first = bot.call(status, conversation="talk")
    time.sleep(0.1)
    bot.call(state, conversation="talk")
    bot.post("/api/v1/tools/search", json={"query": risky, "limit": 1}, headers={"Toolhub-Subject": "seeker"})
    bot.call(state, subject="seeker")
    for _attempt in range(2):
        assert bot.post(f"/api/v1/calls/{first['id']}/feedback", json={"comment": "Wrong."}).status_code == 201
    bot.post("/api/v1/conversations/silent/feedback", json={"comment": "It did nothing.", "request": "Help"})

    invalid = wait_for_case(scenario, status, "invalid_arguments")
    assert (invalid["detail"], wait_for_case(scenario, status, "switch")["detail"]) == ("order_id", state)
    others = [(status, "loop"), (status + "x", "unknown_tool"), (risky, "rejected"), (state, "search_miss")]
    assert all(wait_for_case(scenario, *other) for other in [*others, ("", "conversation")])
    assert (
        wait_for_case(scenario, status, "feedback")["count"],
        wait_for_case(scenario, status, "invalid_arguments")["count"],
    ) == (1, 6)
    assert (
        wait_for_case(scenario, pay, "outcome_unknown")["harm"]
        > wait_for_case(scenario, risky, "rejected")["harm"]
        > invalid["harm"]
    )


def test_identical_failures_are_grouped_into_one_case(scenario):
    tool = make_unique_name("tool")
    store_records(build_call_record(time.time() - 86_400, tool, "bot", "ungrounded") for _call in range(10_000))
    wait_until(lambda: detect_next_batch() or sum(case["count"] for case in list_cases(scenario, q=tool)) == 10_000, 40)
    wait_until(lambda: [case["count"] for case in list_cases(scenario, q=tool)] == [10_000])
    assert Occurrence.objects.filter(case__tool=tool).count() == 20


def test_fixed_case_records_version_reopens_and_is_erased(scenario):
    tool, subject, secret, anna = (
        make_unique_name("tool"),
        make_unique_name("subject"),
        make_unique_name("secret"),
        scenario.get_user_client("anna"),
    )
    properties = {"order_id": {"type": "string"}, "pin": {"type": "string"}}
    bot = scenario.setup_agent(make_read_tool(tool, properties=properties, secret_parameters=["pin"]))
    bot.call(tool, {"order_id": []}, subject=subject)
    bot.call(tool, {"pin": secret + "said"}, subject=subject)
    path = f"/bad-cases/{wait_for_case(scenario, tool, 'invalid_arguments')['id']}"
    answer = {
        "request": f"{subject} words, pin {secret}, or {secret}said",
        "tool": tool,
        "arguments": {"order_id": "1", "pin": secret},
    }
    anna.patch(path, json={"answer": answer | {"request": ""}}).raise_for_status()
    anna.post(f"{path}/add-to-set", json={"set": "guards"}).raise_for_status()
    assert anna.patch(path, json={"assignee": "anna", "cause": "schema", "answer": answer}).status_code == 200
    assert anna.post(f"{path}/add-to-set", json={"set": "guards"}).json()["added"] == 1
    assert secret not in scenario.dump_database()
    assert len(anna.get("/regression-sets/guards/export").text.splitlines()) == 1
    assert "said" not in anna.get("/regression-sets/guards/export").text

    scenario.apply_config(tools=[make_read_tool(tool, description="Better.")])
    assert anna.patch(path, json={"state": "fixed"}).json()["fixed_by"] == f"{tool} v2"
    bot.call(tool, {"order_id": {}}, subject=subject)
    wait_until(lambda: anna.get(path).json()["reopened"] == 1)
    scenario.get_user_client("ada").post("/trail/erase", json={"subject": subject}).raise_for_status()
    assert f"{subject} words" not in scenario.dump_database()
