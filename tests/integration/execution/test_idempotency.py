import threading
from unittest.mock import ANY

import httpx
import pytest

from tests.support.scenario import REFUND_PROPERTIES, get_outcome, make_read_tool, make_write_tool, run_concurrently
from tests.support.service import MockResponse

REFUND_ARGUMENTS = {"order_id": "A", "amount": 5}


def get_key_ttl_s(scenario, reply):
    [(seconds,)] = scenario.execute_sql(
        "SELECT extract(epoch FROM expires_at - now()) FROM execution_idempotencykey WHERE call_id = %s", reply["id"]
    )
    return seconds and round(seconds, -2)


def test_concurrent_identical_writes_execute_once(scenario):
    scenario.service.set_responses("/refunds", MockResponse({"refund": 1}, delay=0.3))
    bot = scenario.setup_agent(make_write_tool())
    replies = run_concurrently(lambda _: bot.call("refund", REFUND_ARGUMENTS, wait=30), 100)
    assert {(reply["id"], reply["status"]) for reply in replies} == {(replies[0]["id"], "success")}
    assert (
        len(scenario.service.requests),
        sum(reply["replayed"] for reply in replies),
        scenario.query_calls().count(),
    ) == (
        1,
        99,
        100,
    )


def test_retry_is_matched_by_canonical_arguments(scenario):
    bot = scenario.setup_agent(make_write_tool(), make_read_tool())
    first = bot.call("refund", REFUND_ARGUMENTS)
    bot.call("get_order")
    retry = bot.call("refund", '{"amount": 5.0, "order_id": "A"}')
    assert retry == first | {"replayed": True, "content": ANY}
    assert (len(scenario.service.get_requests("/refunds")), get_key_ttl_s(scenario, first)) == (1, 600)


def test_different_subject_or_arguments_are_not_deduplicated(scenario):
    bot = scenario.setup_agent(make_write_tool())
    replies = [
        bot.call("refund", REFUND_ARGUMENTS),
        bot.call("refund", REFUND_ARGUMENTS, subject="u2"),
        bot.call("refund", REFUND_ARGUMENTS | {"amount": 5.01}),
    ]
    assert [(get_outcome(reply), reply["replayed"]) for reply in replies] == [("success", False)] * 3


@pytest.mark.parametrize("between", ["refund", "idempotent"])
def test_interleaved_write_is_duplicate_and_can_be_repeated(scenario, between):
    bot = scenario.setup_agent(make_write_tool(), make_write_tool("idempotent", idempotent=True))
    bot.call("refund", REFUND_ARGUMENTS), bot.call(between, {"amount": 6})
    duplicate = bot.call("refund", REFUND_ARGUMENTS)
    assert get_outcome(duplicate) == "duplicate" and f"/calls/{duplicate['id']}/repeat" in duplicate["content"]
    repeated = bot.follow_up(duplicate, "repeat")
    assert (get_outcome(repeated), [request.json["amount"] for request in scenario.service.requests]) == (
        "success",
        [5, 6, 5],
    )
    # Neither a retry of the repeat nor a plain retry sends a fourth request.
    assert bot.follow_up(duplicate, "repeat")["id"] == bot.call("refund", REFUND_ARGUMENTS)["id"] == repeated["id"]
    assert len(scenario.service.requests) == 3


@pytest.mark.parametrize(
    ("first", "second"), [({"conversation": "a"}, {"conversation": "b"}), ({"subject": None}, {"subject": None})]
)
def test_ambiguous_repetition_is_duplicate(scenario, first, second):
    bot = scenario.setup_agent(make_write_tool())
    bot.call("refund", REFUND_ARGUMENTS, **first)
    assert (get_outcome(bot.call("refund", REFUND_ARGUMENTS, **second)), len(scenario.service.requests)) == (
        "duplicate",
        1,
    )


def test_implicit_conversation_ends_after_thirty_idle_minutes(scenario):
    bot = scenario.setup_agent(make_write_tool(risk="high"))
    held = bot.call("refund", REFUND_ARGUMENTS)
    scenario.execute_sql("UPDATE execution_opencall SET at = at - interval '31 minutes'")
    assert (get_outcome(bot.call("refund", REFUND_ARGUMENTS)), get_outcome(bot.result(held, 0))) == (
        "duplicate",
        "pending",
    )


def test_derived_key_expires_after_window(scenario):
    bot = scenario.setup_agent(make_write_tool())
    first = bot.call("refund", REFUND_ARGUMENTS)
    scenario.execute_sql("UPDATE execution_idempotencykey SET expires_at = now() WHERE call_id = %s", first["id"])
    assert (bot.call("refund", REFUND_ARGUMENTS)["replayed"], len(scenario.service.requests)) == (False, 2)


def test_write_without_effect_releases_key(scenario):
    scenario.service.set_responses(
        "/refunds", MockResponse({"error": "not paid"}, 409), MockResponse({}, 429), MockResponse({"ok": True})
    )
    bot = scenario.setup_agent(make_write_tool())
    assert [get_outcome(bot.call("refund", REFUND_ARGUMENTS)) for _ in range(3)] == [
        "upstream_error",
        "upstream_error",
        "success",
    ]


def test_idempotent_tool_reruns_but_shares_approval(scenario):
    bot = scenario.setup_agent(make_write_tool(idempotent=True), make_write_tool("risky", idempotent=True, risk="high"))
    bot.call("refund", REFUND_ARGUMENTS), bot.call("refund", REFUND_ARGUMENTS)
    assert len(scenario.service.requests) == 2
    assert bot.call("risky", REFUND_ARGUMENTS)["id"] == bot.call("risky", REFUND_ARGUMENTS, conversation="other")["id"]


def test_retry_replays_success_despite_failing_rule(scenario):
    scenario.service.set_responses("/orders", MockResponse({"left": 5}), MockResponse({"left": 0}))
    grant = {"tools": ["refund"], "lookup": {"tool": "get_order"}, "require": "args.amount <= lookup.left"}
    bot = scenario.setup_agent(make_write_tool(), make_read_tool(), grants=[grant])
    first = bot.call("refund", REFUND_ARGUMENTS)
    assert bot.call("refund", REFUND_ARGUMENTS) == first | {"replayed": True, "content": ANY}


def test_explicit_key_waits_and_rejects_different_request(scenario):
    release = threading.Event()
    scenario.service.set_responses("/refunds", MockResponse({"refund": 1}, until=release))
    bot = scenario.setup_agent(make_write_tool())
    first = bot.call("refund", REFUND_ARGUMENTS, key="k", wait=0)
    threading.Timer(0.3, release.set).start()
    retry = bot.call("refund", REFUND_ARGUMENTS, key='"k"', conversation="elsewhere")
    assert (retry["id"], retry["data"], retry["replayed"], get_key_ttl_s(scenario, first)) == (
        first["id"],
        {"refund": 1},
        True,
        86_400,
    )
    for response in (
        bot.post_call("refund", {"amount": 6}, key="k"),
        bot.post_call("refund", REFUND_ARGUMENTS, key="k", subject="u2"),
    ):
        assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json")
        assert scenario.get_call_record({"id": response.json()["call_id"]})["idempotency_key"] == "k"
    assert len(scenario.service.requests) == 1


def test_explicit_keys_are_per_agent_and_distinguish_writes(scenario):
    bot = scenario.setup_agent(make_write_tool(), make_read_tool())
    scenario.apply_config(agents=[{"name": "other", "roles": ["support"]}])
    replies = [
        bot.call("refund", REFUND_ARGUMENTS, key="k"),
        bot.call("refund", REFUND_ARGUMENTS, key="k2"),
        scenario.create_agent_client("other").call("refund", REFUND_ARGUMENTS, key="k"),
    ]
    assert (len({reply["id"] for reply in replies}), len(scenario.service.requests)) == (3, 3)
    assert bot.call("get_order", key="r")["id"] == bot.call("get_order", key="r")["id"]


def test_retry_after_client_timeout_executes_once(scenario):
    scenario.service.set_responses("/refunds", MockResponse({"refund": 1}, delay=0.8))
    bot = scenario.setup_agent(make_write_tool())
    with pytest.raises(httpx.ReadTimeout):
        bot.post(
            "/api/v1/calls",
            json={"tool": "refund", "arguments": REFUND_ARGUMENTS},
            headers={"Toolhub-Subject": "u1"},
            timeout=0.3,
        )
    assert (bot.call("refund", REFUND_ARGUMENTS)["data"], len(scenario.service.requests)) == ({"refund": 1}, 1)


def test_repeat_reruns_checks_and_approval(scenario):
    bot = scenario.setup_agent(make_write_tool(risk="high"))
    first = bot.call("refund", REFUND_ARGUMENTS)
    assert get_outcome(bot.follow_up(first, "repeat")) == "duplicate"
    scenario.post_decision(first)
    assert (get_outcome(bot.result(first)), get_key_ttl_s(scenario, first)) == ("success", 86_400)
    second = bot.follow_up(first, "repeat")
    assert (get_outcome(second), len(scenario.service.requests), scenario.get_call_record(second)["parent_id"]) == (
        "pending",
        1,
        first["id"],
    )
    scenario.post_decision(second, "reject")
    bot.result(second)
    scenario.apply_and_wait(
        roles=[{"name": "support", "grants": [{"tools": ["refund"], "require": "args.amount < 1"}]}]
    )
    assert get_outcome(bot.follow_up(second, "repeat")) == "forbidden"


@pytest.mark.parametrize("key", [None, "k"])
def test_new_version_still_detects_earlier_write(scenario, key):
    bot = scenario.setup_agent(make_write_tool())
    first = bot.call("refund", REFUND_ARGUMENTS, key=key)
    scenario.apply_and_wait(
        tools=[make_write_tool(properties=REFUND_PROPERTIES | {"fee": {"type": "number", "default": 1}})]
    )
    assert (
        bot.call("refund", REFUND_ARGUMENTS, key=key)["id"]
        == bot.call("refund", REFUND_ARGUMENTS | {"fee": 1}, key=key)["id"]
        == first["id"]
    )
    scenario.apply_and_wait(
        tools=[make_write_tool(properties=REFUND_PROPERTIES | {"amount": {"type": "number", "maximum": 1}})]
    )
    rejected = bot.call("refund", REFUND_ARGUMENTS, key=key)
    scenario.get_user_client("ada").post("/tools/refund/withdraw")
    scenario.wait_for_reload()
    withdrawn = bot.call("refund", REFUND_ARGUMENTS, key=key)
    if key:
        assert rejected == withdrawn == first | {"replayed": True, "content": ANY}
    else:
        assert [get_outcome(rejected), get_outcome(withdrawn)] == ["invalid_arguments", "unknown_tool"]
        assert all(f"{first['id']}, which stands as success" in reply["content"] for reply in (rejected, withdrawn))
    assert len(scenario.service.requests) == 1


def test_interleaved_writes_do_not_share_approval(scenario):
    bot = scenario.setup_agent(make_write_tool(idempotent=True, risk="high"))
    assert [get_outcome(bot.call("refund", {"amount": amount})) for amount in (1, 0, 1)] == [
        "pending",
        "pending",
        "duplicate",
    ]


def test_failed_repeat_keeps_original_deduplicated(scenario):
    scenario.service.set_responses(
        "/refunds", MockResponse({"ok": True}), MockResponse(status=429), MockResponse({"ok": True})
    )
    bot = scenario.setup_agent(make_write_tool())
    assert get_outcome(bot.follow_up(bot.call("refund", REFUND_ARGUMENTS), "repeat")) == "upstream_error"
    assert (get_outcome(bot.call("refund", REFUND_ARGUMENTS)), len(scenario.service.requests)) == ("duplicate", 2)


def test_retryable_key_accepts_only_original_request(scenario):
    scenario.service.set_responses("/refunds", MockResponse(status=429), MockResponse({"ok": True}))
    bot = scenario.setup_agent(make_write_tool())
    assert bot.call("refund", REFUND_ARGUMENTS, key="k")["error"]["retryable"]
    assert bot.post_call("refund", {"amount": 6}, key="k").status_code == 422
    assert get_outcome(bot.call("refund", REFUND_ARGUMENTS, key="k")) == "success"
