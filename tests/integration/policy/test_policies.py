import threading

import pytest

from benchmarks.airline.replay import AGENT, POLICY_PATH, RecordedAirline, replay_conversations
from benchmarks.harness import wait_until
from tests.support.policies import ORDER_LOOKUP, make_policy
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool, run_concurrently
from tests.support.service import MockResponse
from toolhub.common.errors import ToolhubError
from toolhub.execution.models import CallEntry
from toolhub.simulation.replay import replay_calls

ORDER = {"order": ORDER_LOOKUP}
WITHIN_BALANCE = {"require": "args.amount <= lookups.order.balance", "message": "Only {lookups.order.balance} is left."}


def setup_policies(scenario, *policies, tools=(), **options):
    scenario.setup_agent(make_read_tool(cache_ttl_s=60), make_write_tool(), *tools, **options)
    scenario.apply_config(policies=list(policies))
    return scenario.create_agent_client()


def request_refund(bot, amount, **options):
    return bot.call("refund", {"order_id": "A", "amount": amount}, **options)


def test_denial_lists_every_violation_and_shares_the_grants_lookup(scenario):
    scenario.service.set_responses("/orders", MockResponse({"balance": 10, "owner": "u1"}))
    grant = {"tools": ["refund"], "lookup": ORDER_LOOKUP, "require": "lookup.owner == subject.id"}
    other_policy = make_policy({"require": "args.amount < 15", "message": "Too much."}, name="size")
    bot = setup_policies(scenario, make_policy(WITHIN_BALANCE, lookups=ORDER), other_policy, grants=[grant])

    assert get_outcome(request_refund(bot, 5)) == "success"
    assert [request.path for request in scenario.service.requests] == ["/orders", "/refunds"]
    denied = request_refund(bot, 20)
    assert (get_outcome(denied), denied["error"]["retryable"]) == ("forbidden", False)
    assert denied["error"]["violations"] == [
        {"policy": "refunds", "rule": "r0", "message": "Only 10 is left."},
        {"policy": "size", "rule": "r0", "message": "Too much."},
    ]
    assert denied["content"].startswith("Only 10 is left.\nToo much.\nNothing ran.")
    foreign = request_refund(bot, 20, subject="u2")
    assert ("violations" in foreign["error"], "10" in foreign["content"]) == (False, False)


def test_policy_message_does_not_describe_a_record_that_require_result_withholds(scenario):
    scenario.service.set_responses("/orders", MockResponse({"balance": 10, "owner": "u1"}))
    policy = make_policy({"require": "false", "message": "{lookups.order.balance}"}, tools=["get_order"], lookups=ORDER)
    bot = setup_policies(
        scenario, policy, grants=[{"tools": ["get_order"], "require_result": "result.owner == subject.id"}]
    )
    own, foreign = (bot.call("get_order", {"order_id": "A"}, subject=subject) for subject in ("u1", "u2"))
    assert (own["error"]["violations"][0]["message"], "withheld" in foreign["content"]) == ("10", True)


def test_roles_and_agents_narrow_a_policy(scenario):
    scenario.setup_agent(make_write_tool())
    agents = [{"name": "other", "roles": ["support"]}]
    scenario.apply_config(agents=agents, policies=[make_policy("false", agents=["other"])])
    outcomes = [get_outcome(request_refund(scenario.create_agent_client(name), 1)) for name in ("bot", "other")]
    assert outcomes == ["success", "forbidden"]


@pytest.mark.parametrize(("status", "is_retryable"), [(404, False), (503, True)])
def test_failed_lookup_refuses_unless_the_policy_is_monitored(scenario, status, is_retryable):
    scenario.service.set_responses("/stock", MockResponse(status=status))
    policy = make_policy("lookups.stock.ok", lookups={"stock": {"tool": "get_stock"}})
    bot = setup_policies(scenario, policy, tools=[make_read_tool("get_stock", "/stock", retries=0)])
    error = request_refund(bot, 1)["error"]
    assert (error["code"], error["retryable"], "get_stock" in error["message"]) == ("forbidden", is_retryable, True)
    scenario.apply_config(policies=[policy | {"mode": "monitor"}])
    reply = request_refund(scenario.create_agent_client(), 1)
    decision = scenario.get_call_record(reply)["decisions"][-1]
    assert (get_outcome(reply), decision["outcome"], decision["enforced"]) == ("success", "refused", False)


def test_independent_lookups_run_concurrently(scenario):
    release = threading.Event()

    def respond_when_all_have_arrived(request):
        if len(scenario.service.requests) == 10:
            release.set()
        return MockResponse({"ok": True}, until=release)

    scenario.service.set_responses("/orders", respond_when_all_have_arrived)
    lookups = {f"l{n}": {"tool": "get_order", "arguments": {"order_id": f"'{n}'"}} for n in range(10)}
    bot = setup_policies(scenario, make_policy(*(f"lookups.{name}.ok" for name in lookups), lookups=lookups))
    assert (get_outcome(request_refund(bot, 1)), len(scenario.service.requests)) == ("success", 11)


def test_concurrent_writes_cannot_pass_on_the_same_lookup(scenario):
    service = scenario.service
    service.set_responses(
        "/orders", lambda request: MockResponse({"balance": 35 - 10 * len(service.get_requests("/refunds"))})
    )
    service.set_responses("/refunds", MockResponse({}, delay=0.05))
    bot = setup_policies(scenario, make_policy(WITHIN_BALANCE, lookups=ORDER))
    outcomes = run_concurrently(lambda index: get_outcome(request_refund(bot, 10, key=f"k{index}", wait=30)), 8)
    assert (sorted(outcomes), len(service.get_requests("/refunds"))) == (["forbidden"] * 5 + ["success"] * 3, 3)


@pytest.mark.parametrize(
    ("order", "expected"),
    [({}, "success"), ({"balance": 0}, "forbidden"), ({"is_flagged": True}, "forbidden")],
    ids=["unchanged", "now denied", "now needs another approval"],
)
def test_held_call_repeats_its_lookups_without_the_cache(scenario, order, expected):
    initial_order = {"balance": 100, "is_flagged": False}
    scenario.service.set_responses("/orders", MockResponse(initial_order), MockResponse(initial_order | order))
    reviews = [
        {"require": rule, "on_violation": "require_approval"}
        for rule in ("args.amount < 5", "!lookups.order.is_flagged")
    ]
    bot = setup_policies(scenario, make_policy(WITHIN_BALANCE, *reviews, lookups=ORDER))
    held = request_refund(bot, 50)
    scenario.post_decision(held).raise_for_status()
    assert (get_outcome(held), get_outcome(bot.result(held))) == ("pending", expected)


def test_history_has_the_conversations_calls_in_order(scenario):
    scenario.service.set_responses("/orders", MockResponse({"n": 1}), MockResponse(status=404))
    message = "{history.map(c, c.tool + ' ' + c.status + ' ' + c.arguments.order_id)}; {history[0].result.n}"
    bot = setup_policies(scenario, make_policy({"require": "history.all(c, c.at > now)", "message": message}))
    for order_id, subject, conversation in (("A", "u1", "c"), ("B", "u1", "c"), ("C", "u2", "c"), ("D", "u1", "d")):
        bot.call("get_order", {"order_id": order_id}, subject=subject, conversation=conversation)
    denied = request_refund(bot, 1, conversation="c")
    assert denied["error"]["violations"][0]["message"] == "get_order success A, get_order error B; 1"
    assert "Toolhub-Conversation" in request_refund(bot, 1, subject=None)["content"]

    explanation = scenario.get_user_client("ada").get(f"/explanations/{denied['id']}").json()
    history, rule = explanation["policies"][0]["entries"]
    assert (explanation["outcome"], len(history["value"]), rule["outcome"]) == ("refused", 2, "violated")


def test_history_has_the_real_values_of_secret_arguments(scenario):
    tool = make_write_tool("redeem", "/codes", {"code": {"type": "string"}}, secret_parameters=["code"])
    rule = "!history.exists(c, c.tool == 'redeem' && c.status != 'error' && c.arguments.code == args.code)"
    bot = setup_policies(scenario, make_policy(rule, tools=["redeem"]), tools=[tool])
    first, second = (bot.call("redeem", {"code": "voucher-4711"}, conversation="c", key=key) for key in "ab")
    assert (first["error"], get_outcome(second)) == (None, "forbidden")
    assert "If an earlier step is missing" in second["content"]
    assert "voucher-4711" not in str([scenario.get_call_record(reply) for reply in (first, second)])
    assert "voucher-4711" not in scenario.get_user_client("ada").get(f"/explanations/{second['id']}").text


def test_dry_run_replays_recorded_lookups_and_failing_test_blocks_apply(scenario):
    scenario.service.set_responses("/orders", MockResponse({"balance": 10}))
    bot = setup_policies(scenario, make_policy(WITHIN_BALANCE, lookups=ORDER))
    replies = [request_refund(bot, amount) for amount in (2, 8)]
    wait_until(lambda: not scenario.query_calls(status="pending").exists())

    def replay_draft(*rules, lookups=ORDER, **fields):
        report = scenario.apply_config(policies=[make_policy(*rules, lookups=lookups, **fields)], dry_run=True)
        return replay_calls(*report.snapshots, CallEntry.objects.filter(id__gte=replies[0]["id"])).shifts

    [shift] = replay_draft("args.amount * 2.0 <= double(lookups.order.balance)")
    assert (shift.after, shift.why, shift.examples) == ("refused", "policy refunds, rule r0", [replies[1]["id"]])
    assert shift.policies[0].format_lines()[0] == 'lookup order = {"balance":10}'
    assert [shift.after for shift in replay_draft("args.amount < 5", mode="monitor")] == ["flagged"]
    assert [shift.after for shift in replay_draft("lookups.all.ok", lookups={"all": {"tool": "get_order"}})] == [
        "unknown"
    ]
    with pytest.raises(ToolhubError, match=r"tests\[0\]: The test “t” fails. The decision is deny"):
        replay_draft("false", tests=[{"name": "t", "tool": "refund", "expect": {"decision": "allow"}}])


def test_airline_policy_stops_every_violation_and_nothing_allowed(scenario, public_data):
    directory = public_data / "conversations"
    with RecordedAirline() as airline:
        scenario.apply_config(**airline.build_configuration(directory))
        assert scenario.apply_config(POLICY_PATH.read_bytes()).warnings == []
        counts = replay_conversations(scenario.create_agent_client(AGENT), airline, directory)
        airline.shutdown()
    assert [counts[label] for label in ("violation", "allowed", "read")] == [(17, 17), (0, 50), (0, 454)]
