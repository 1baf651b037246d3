import json
import re
import uuid
from contextlib import closing
from datetime import timedelta

import pytest
from django.db import connection

from approvals.decisions import expire_overdue_requests
from benchmarks.harness import wait_until
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool, run_concurrently
from tests.support.service import MockResponse

PREVIEW_POLICY = {
    "name": "reach",
    "tools": ["*"],
    "side_effect": "write",
    "impact": {
        "preview": {"tool": "count", "arguments": {"order_id": "args.order_id"}},
        "value": "preview.n",
        "text": "Send a message to {impact} customers",
    },
    "when": "impact > 10",
    "stages": [{"by": "reviewers"}, {"by": "analysts", "when": "impact > 1000"}],
}


def setup_preview_policy(scenario, *responses):
    scenario.service.set_responses("/count", *responses)
    return scenario.setup_agent(
        make_write_tool(),
        make_read_tool("count", "/count", retries=0),
        grants=[{"tools": ["refund"]}],
        policies=[PREVIEW_POLICY],
    )


def get_approval_request(scenario, reply):
    return scenario.get_user_client("anna").get(f"/approvals/{reply['id']}").json()


@pytest.mark.parametrize(
    ("response", "groups", "text"),
    [
        (MockResponse({"n": 11}), 1, "11"),
        (MockResponse({"n": 1200}), 2, "1,200"),
        (MockResponse(status=500), 2, "?"),
        (MockResponse({}), 2, "?"),
    ],
)
def test_impact_selects_stages_and_unknown_requires_all(scenario, response, groups, text):
    request = get_approval_request(scenario, setup_preview_policy(scenario, response).call("refund", {"order_id": "A"}))
    assert (len(request["stages"]), request["impacts"][0]["text"]) == (groups, f"Send a message to {text} customers")


def test_small_impact_is_not_held(scenario):
    assert (
        get_outcome(setup_preview_policy(scenario, MockResponse({"n": 3})).call("refund", {"order_id": "A"}))
        == "success"
    )


def test_preview_is_hidden_from_agent(scenario):
    bot = setup_preview_policy(scenario, MockResponse({"n": 777, "who": "preview-words"}))
    held = bot.call("refund", {"order_id": "A"}, conversation="c")
    scenario.post_decision(held)
    preview = scenario.query_calls(door="preview").first()
    agent_replies = [
        held,
        bot.result(held),
        bot.get("/api/v1/conversations/c", headers={"Toolhub-Subject": "u1"}).json(),
    ]
    assert not re.search(r"\b777 |preview-words", json.dumps(agent_replies))
    assert (get_outcome(agent_replies[1]), bot.get(f"/api/v1/calls/{preview.pk}").status_code) == ("success", 404)


def test_increased_impact_rejects_approved_call(scenario):
    bot = setup_preview_policy(scenario, MockResponse({"n": 20}), MockResponse({"n": 5000}))
    held = bot.call("refund", {"order_id": "A"})
    scenario.post_decision(held)
    assert (get_outcome(bot.result(held)), scenario.service.get_requests("/refunds")) == ("forbidden", [])


def test_only_end_user_can_confirm_user_stage(scenario):
    scenario.apply_config(
        users=[
            {"name": "cleo", "subjects": ["c-7"]},
            {"name": "remy", "groups": ["reviewers"], "email": "Remy@example.com"},
        ]
    )
    bot = scenario.setup_agent(
        make_write_tool(), policies=[{"name": "p", "tools": ["*"], "stages": [{"by": "user"}, {"by": "reviewers"}]}]
    )
    held, other = bot.call("refund", subject="c-7"), bot.call("refund", subject="remy@example.com")
    assert [request["id"] for request in scenario.get_user_client("cleo").get("/approvals").json()["results"]] == [
        held["id"]
    ]
    assert [scenario.post_decision(held, by=name).status_code for name in ("rita", "cleo", "cleo", "rita")] == [
        403,
        200,
        403,
        200,
    ]
    scenario.create_agent_client(may_confirm=True).follow_up(other, "confirm")
    assert (get_outcome(bot.result(held)), scenario.post_decision(other, by="remy").status_code) == ("success", 403)


def test_new_agent_owner_cannot_approve(scenario):
    held = scenario.setup_agent(make_write_tool(risk="high")).call("refund")
    scenario.apply_config(agents=[{"name": "bot", "roles": ["support"], "owner": "rita"}])
    assert scenario.post_decision(held).status_code == 403


def test_escalation_requires_all_policies_to_allow_it(scenario):
    stage = {"by": "reviewers", "escalate_to": "analysts", "escalate_after_s": 1}
    policies = [
        {"name": "a", "tools": ["*"], "stages": [stage]},
        {"name": "b", "tools": ["*"], "when": "args.amount > 5"},
    ]
    bot = scenario.setup_agent(make_write_tool(), policies=policies)
    strict, lenient = bot.call("refund", {"amount": 9}), bot.call("refund", {"amount": 1})
    assert scenario.post_decision(lenient, by="anna").status_code == 403
    wait_until(lambda: get_approval_request(scenario, lenient)["escalated_to"])
    assert [scenario.post_decision(reply, by="anna").status_code for reply in (strict, lenient)] == [403, 200]
    assert get_outcome(bot.result(lenient)) == "success"


def test_bulk_decision_reports_each_row(scenario):
    bot = scenario.setup_agent(make_write_tool(risk="high"))
    ids = [bot.call("refund", subject=subject)["id"] for subject in ("u1", "u2", "rita")] + [str(uuid.uuid4())]
    scenario.post_decision({"id": ids[1]}, "reject", by="remy")
    rows = scenario.get_user_client("rita").post("/approvals/decide", json={"ids": ids, "decision": "approve"}).json()
    assert [(row["state"], bool(row["refusal"])) for row in rows] == [
        ("approved", False),
        ("rejected", True),
        ("pending", True),
        (None, True),
    ]


def test_concurrent_votes_meet_quorum_and_run_once(scenario):
    bot = scenario.setup_agent(
        make_write_tool(), policies=[{"name": "p", "tools": ["*"], "stages": [{"by": "reviewers", "quorum": 2}]}]
    )
    voters = [scenario.get_user_client(name) for name in ("rita", "remy", "rita", "remy")]
    for amount in range(6):
        held = bot.call("refund", {"amount": amount})
        statuses = run_concurrently(
            lambda index, held=held: voters[index].post(f"/approvals/{held['id']}/approve").status_code, 4
        )
        assert (statuses.count(200), get_outcome(bot.result(held)), len(scenario.service.requests)) == (
            2,
            "success",
            amount + 1,
        )


def test_approval_expiry_race_matches_execution(scenario):
    bot = scenario.setup_agent(make_write_tool(risk="high"))
    held = [bot.call("refund", {"amount": amount}) for amount in range(16)]
    scenario.post_decision(held[0])
    for number, reply in enumerate(held):
        scenario.execute_sql(
            "UPDATE approvals_approvalrequest SET expires_at = now() + %s WHERE id = %s",
            timedelta(milliseconds=number * 25),
            reply["id"],
        )

    def expire_and_approve(index):
        with closing(connection):
            expire_overdue_requests()
        return scenario.post_decision(held[index + 1]).status_code

    statuses = run_concurrently(expire_and_approve, 15)
    outcomes = [get_outcome(bot.result(reply)) for reply in held[1:]]
    assert outcomes == ["success" if status == 200 else "expired" for status in statuses]
    assert len(scenario.service.requests) == 1 + statuses.count(200)
