from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tests.support.scenario import CONSOLE_ACTOR, get_outcome, make_read_tool, make_write_tool, run_concurrently
from tests.support.service import MockResponse
from toolhub.access.keys import revoke_key
from toolhub.access.models import Key
from toolhub.common.errors import ToolhubError

LARGE_REFUND_POLICY = {
    "name": "large",
    "tools": ["refund"],
    "when": "args.amount > 500",
    "summary": "Refund {amount} on order {order_id}",
}
LARGE_REFUND = {"order_id": "A", "amount": 900}


@pytest.fixture
def bot(scenario):
    return scenario.setup_agent(make_write_tool(), policies=[LARGE_REFUND_POLICY])


def test_held_call_runs_once_after_approval(scenario, bot):
    assert get_outcome(bot.call("refund", {"amount": 500})) == "success"
    held = bot.call("refund", {"order_id": "A", "amount": "900"})
    assert (get_outcome(held), held["approval"]["summary"], len(scenario.service.requests)) == (
        "pending",
        "Refund 900 on order A",
        1,
    )
    [request] = scenario.get_user_client("rita").get("/approvals?state=pending").json()["results"]
    with ThreadPoolExecutor() as pool:
        future = pool.submit(bot.result, held)
        assert scenario.post_decision(held, comment="Fine.").status_code == 200
        assert future.result()["data"] == {"ok": True}
    assert (
        request["arguments"]
        == scenario.service.requests[1].json
        == scenario.get_call_record(held)["arguments"]
        == LARGE_REFUND
    )
    assert [
        (event["kind"], event["actor"], event["comment"]) for event in scenario.get_call_record(held)["events"]
    ] == [("approved", "rita", "Fine.")]
    assert (scenario.post_decision(held, by="remy").status_code, len(scenario.service.requests)) == (409, 2)


def test_approval_covers_only_one_call(scenario, bot):
    approved = bot.call("refund", LARGE_REFUND)
    scenario.post_decision(approved)
    bot.result(approved)
    assert get_outcome(bot.call("refund", LARGE_REFUND | {"amount": 901})) == "pending"
    assert bot.post_call("refund", LARGE_REFUND | {"amount": 902}, approval=approved["id"]).status_code == 422
    assert len(scenario.service.requests) == 1


def test_rejection_is_returned_and_replayed_on_retry(scenario, bot):
    held = bot.call("refund", LARGE_REFUND)
    assert bot.call("refund", LARGE_REFUND)["id"] == held["id"]
    scenario.post_decision(held, "reject", comment="Offer a repair.")
    rejected = bot.result(held)
    assert (get_outcome(rejected), "Offer a repair." in rejected["content"]) == ("rejected", True)
    assert (bot.call("refund", LARGE_REFUND), scenario.service.requests) == (rejected | {"replayed": True}, [])


@pytest.mark.parametrize(
    "tool", [make_write_tool("t", risk="high"), make_read_tool("t", risk="high")], ids=["write", "read"]
)
def test_high_risk_defaults_to_one_reviewer_and_24_hours(scenario, tool):
    bot = scenario.setup_agent(tool)
    held = bot.call("t")
    hours = (datetime.fromisoformat(held["approval"]["expires_at"]) - datetime.now(UTC)).total_seconds() / 3600
    scenario.post_decision(held)
    assert (round(hours), get_outcome(bot.result(held))) == (24, "success")


def test_policy_evaluation_error_holds_call(bot):
    assert get_outcome(bot.call("refund", {"order_id": "A"})) == "pending"


def test_approval_request_expires(scenario):
    bot = scenario.setup_agent(make_write_tool(), policies=[LARGE_REFUND_POLICY | {"expires_in_s": 1}])
    held = bot.call("refund", LARGE_REFUND)
    assert (get_outcome(bot.result(held)), scenario.post_decision(held).status_code, scenario.service.requests) == (
        "expired",
        409,
        [],
    )


def test_agent_can_cancel_unsent_call(scenario, bot):
    held = bot.call("refund", LARGE_REFUND)
    assert (get_outcome(bot.follow_up(held, "cancel")), scenario.post_decision(held).status_code) == ("cancelled", 409)
    with scenario.suspend_processes("calls-worker"):
        queued = bot.call("refund", {"amount": 1}, wait=0)
        assert get_outcome(bot.follow_up(queued, "cancel")) == "cancelled"
    assert (
        get_outcome(bot.follow_up(bot.call("refund", {"amount": 2}), "cancel")),
        len(scenario.service.requests),
    ) == ("success", 1)


def test_concurrent_decisions_and_cancellations_match_execution(scenario, bot):
    for name in ("rita", "remy"):
        scenario.get_user_client(name)
    for amount in range(600, 612):
        held = bot.call("refund", {"amount": amount})
        competing_actions = [
            lambda held=held: scenario.post_decision(held).status_code,
            lambda held=held, verb=("approve", "reject")[amount % 2]: (
                scenario.post_decision(held, verb, by="remy").status_code
            ),
            lambda held=held, amount=amount: amount % 3 or bot.follow_up(held, "cancel"),
        ]
        assert (
            run_concurrently(lambda index, competing_actions=competing_actions: competing_actions[index](), 3)[
                :2
            ].count(200)
            <= 1
        )
        has_run = get_outcome(bot.result(held)) == "success"
        assert sum(request.json["amount"] == amount for request in scenario.service.requests) == has_run


def test_voter_must_be_group_member_and_not_requester(scenario, bot):
    scenario.apply_and_wait(agents=[{"name": "bot", "roles": ["support"], "owner": "rita"}])
    held = bot.call("refund", LARGE_REFUND, subject="remy")
    assert [scenario.post_decision(held, by=name).status_code for name in ("ada", "anna", "rita", "remy")] == [403] * 4


def test_matching_policies_require_ordered_distinct_votes(scenario):
    scenario.apply_config(users=[{"name": "fin", "groups": ["finance"]}])
    stages = [{"by": "user"}, {"by": "reviewers", "quorum": 2}]
    others = [{"name": "m", "tools": ["*"], "stages": [{"by": "reviewers"}, {"by": "finance"}]}]
    bot = scenario.setup_agent(make_write_tool(), policies=[LARGE_REFUND_POLICY | {"stages": stages}, *others])
    held = bot.call("refund", LARGE_REFUND)
    assert (scenario.post_decision(held).status_code, bot.post(f"/api/v1/calls/{held['id']}/confirm").status_code) == (
        403,
        403,
    )
    assert get_outcome(scenario.create_agent_client(may_confirm=True).follow_up(held, "confirm")) == "pending"
    assert [scenario.post_decision(held, by=name).status_code for name in ("fin", "rita", "rita", "remy")] == [
        403,
        200,
        403,
        200,
    ]
    assert scenario.service.requests == []
    scenario.post_decision(held, by="fin")
    assert get_outcome(bot.result(held)) == "success"


@pytest.mark.parametrize(
    "change", ["grant removed", "rule tightened", "key revoked", "withdrawn", "rolled back", "second stage"]
)
def test_permissions_are_rechecked_before_execution(scenario, bot, change):
    scenario.apply_and_wait(tools=[make_write_tool(path="/v2")])
    held, admin = bot.call("refund", LARGE_REFUND), scenario.get_user_client("ada")
    {
        "grant removed": lambda: scenario.apply_config(roles=[{"name": "support"}]),
        "rule tightened": lambda: scenario.apply_config(
            roles=[{"name": "support", "grants": [{"tools": ["refund"], "require": "args.amount < 5"}]}]
        ),
        "key revoked": lambda: revoke_key(actor=CONSOLE_ACTOR, key=Key.objects.get(agent__name="bot")),
        "withdrawn": lambda: admin.post("/tools/refund/withdraw"),
        "rolled back": lambda: admin.post("/tools/refund/rollback"),
        "second stage": lambda: scenario.apply_config(
            approval_policies=[LARGE_REFUND_POLICY | {"stages": [{"by": "reviewers", "quorum": 2}]}]
        ),
    }[change]()
    scenario.post_decision(held)
    assert (get_outcome(scenario.create_agent_client().result(held)), scenario.service.requests) == ("forbidden", [])


def test_approved_version_runs_after_newer_publication(scenario, bot):
    held = bot.call("refund", LARGE_REFUND)
    scenario.apply_and_wait(tools=[make_write_tool(path="/v2")])
    scenario.post_decision(held)
    assert (bot.result(held)["version"], [request.path for request in scenario.service.requests]) == (1, ["/refunds"])


def test_lookup_is_repeated_after_approval(scenario):
    scenario.service.set_responses("/orders", MockResponse({"left": 900}), MockResponse({"left": 0}))
    grant = {"tools": ["refund"], "lookup": {"tool": "get_order"}, "require": "args.amount <= lookup.left"}
    bot = scenario.setup_agent(make_write_tool(), make_read_tool(), grants=[grant], policies=[LARGE_REFUND_POLICY])
    held = bot.call("refund", LARGE_REFUND)
    scenario.post_decision(held)
    assert (get_outcome(bot.result(held)), scenario.service.get_requests("/refunds")) == ("forbidden", [])


@pytest.mark.parametrize(
    ("invalid_fields", "message"),
    [
        ({"tools": ["refunds"]}, "Did you mean “refund”"),
        ({"when": "args.amont > 5"}, "Did you mean “amount”"),
        ({"summary": "Refund {amont}"}, "Did you mean “amount”"),
        ({"stages": [{"by": "reviewer"}]}, "Did you mean “reviewers”"),
        ({"stages": []}, "too few items"),
    ],
)
def test_save_policy_rejects_invalid_fields(scenario, invalid_fields, message):
    with pytest.raises(ToolhubError, match=message):
        scenario.setup_agent(make_write_tool(), policies=[LARGE_REFUND_POLICY | invalid_fields])


def test_console_warns_about_missing_approvers(scenario, console):
    scenario.setup_agent(
        make_write_tool(),
        policies=[
            LARGE_REFUND_POLICY | {"stages": [{"by": "finance"}]},
            {"name": "own", "tools": ["*"], "stages": [{"by": "admins"}]},
        ],
    )
    scenario.execute_sql(
        "DELETE FROM access_user_groups WHERE user_id IN (SELECT id FROM access_user WHERE name = 'admin')"
    )
    text = console(at="/").locator(".page").inner_text()
    assert "it takes 1 from the group “finance”, which has 0" in text
    assert "Nobody could approve calls by bot: ada owns it" in text


def test_summary_defaults_to_humanized_tool_name(scenario):
    held = scenario.setup_agent(make_write_tool("library__payFine", risk="high")).call("library__payFine")
    assert held["approval"]["summary"] == "Library: pay fine"
