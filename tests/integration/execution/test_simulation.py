import json
import random
import uuid

import pytest

from tests.support.scenario import get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.configuration.export import export_configuration
from toolhub.execution.models import CallEntry

LIMITED_ROLE = {"name": "support", "grants": [{"tools": ["*"], "require": "args.amount <= 100"}]}


@pytest.fixture
def bot(scenario):
    name = f"bot{uuid.uuid4().hex}"
    scenario.setup_agent(make_write_tool(), make_read_tool())
    scenario.apply_config(agents=[{"name": name, "roles": ["support"]}])
    bot = scenario.create_agent_client(name)
    bot.name, bot.replies = name, [bot.call("refund", {"order_id": "A", "amount": amount}) for amount in (50, 400, 401)]
    return bot


def replay_draft(scenario, bot, **draft):
    changes = scenario.get_user_client("ada").post("/replays", json=draft).raise_for_status().json()["shifts"]
    return [(change["count"], change["before"], change["after"]) for change in changes if change["agent"] == bot.name]


def test_replay_reports_changes_without_side_effects(scenario, bot):
    before = export_configuration(), CallEntry.objects.count(), len(scenario.service.requests)
    totals = {
        "name": "p",
        "tools": ["refund"],
        "totals": {"t": {"sum": "args.amount", "per": "agent.name", "within_s": 60}},
        "when": "totals.t > 500",
    }
    lookup = {"tools": ["refund"], "lookup": {"tool": "get_order"}, "require": "lookup.ok"}
    assert replay_draft(scenario, bot, role=LIMITED_ROLE) == [(2, "allowed", "refused")]
    assert replay_draft(scenario, bot, role={"name": "support"}) == [(3, "allowed", "hidden")]
    assert replay_draft(scenario, bot, role={"name": "support", "grants": [lookup]}) == [(3, "allowed", "unknown")]
    assert replay_draft(scenario, bot, approval_policy=totals) == [(1, "allowed", "held for 1 of reviewers")]
    assert (export_configuration(), CallEntry.objects.count(), len(scenario.service.requests)) == before


def test_replay_predicts_actual_outcomes(scenario, bot):
    rng = random.Random(6)
    scenario.service.set_responses("/orders", MockResponse({"left": 300}))
    grant = {"tools": ["refund"], "lookup": {"tool": "get_order"}, "require": "args.amount <= lookup.left"}
    loose = {"name": "support", "grants": [grant]}
    strict = {
        "name": "support",
        "grants": [grant | {"require": "args.amount * 2.0 <= lookup.left"}],
        "deny": [{"tools": ["*"], "when": "subject.id == 'u3'"}],
    }
    calls = [(rng.randrange(1, 400), f"u{rng.randrange(4)}") for _call in range(25)]

    def run_calls(role, order):
        scenario.apply_and_wait(roles=[role])
        return [
            get_outcome(bot.call("refund", {"order_id": order, "amount": amount + index / 100}, subject=subject))
            for index, (amount, subject) in enumerate(calls)
        ]

    old_outcomes = run_calls(loose, "B")
    predicted_count = sum(
        count
        for count, before, after in replay_draft(scenario, bot, role=strict)
        if (before, after) == ("allowed", "refused")
    )
    assert predicted_count == sum(a != b for a, b in zip(old_outcomes, run_calls(strict, "C"), strict=True)) > 0


def test_apply_dry_run_replays_calls(scenario, bot, tmp_path):
    (tmp_path / "hub.json").write_text(json.dumps({"roles": [LIMITED_ROLE]}))
    output = scenario.toolhub.run_command("apply", "--dry-run", str(tmp_path / "hub.json")).stderr
    assert f"2  {bot.name} → refund: allowed → refused (role support, grant 1)" in output


def test_explanation_uses_current_rules(scenario, bot):
    scenario.apply_config(
        roles=[
            {"name": "support", "grants": [{"tools": ["refund"], "require": "args.amount <= 100"}, {"tools": ["*"]}]}
        ]
    )
    ada = scenario.get_user_client("ada")
    recorded = ada.get(f"/explanations/{bot.replies[1]['id']}").json()
    assert (recorded["outcome"], recorded["decisions"][0]["rule"]) == ("refused", "args.amount <= 100")
    assert recorded["passed_over"] == [["role support, grant 2", "Another grant names the tool exactly."]]
    argument_sets = [{"amount": 5}, {"amount": "many"}]
    outcomes = [
        ada.post("/explanations", json={"agent": "bot", "tool": "refund", "arguments": arguments}).json()["outcome"]
        for arguments in argument_sets
    ]
    assert (outcomes, len(scenario.service.requests)) == (["allowed", "invalid"], 3)
