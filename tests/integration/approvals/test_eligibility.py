"""The set of eligible voters is fixed when a call is held."""

import pytest

from approvals.decisions import select_queued_requests
from audit.changes import record_change
from benchmarks.harness import wait_until
from tests.support.scenario import CONSOLE_ACTOR, FILE_ACTOR, get_outcome, make_write_tool
from toolhub.access.models import User
from toolhub.access.sign_in.provisioning import provision_user
from toolhub.access.users import issue_sign_in_link

NOT_ELIGIBLE = "you were not among them"
ACCESS_RESET = "after it was held, someone else"


def hold_call(scenario, *stages, subject="u1"):
    bot = scenario.setup_agent(make_write_tool(), policies=[{"name": "all", "tools": ["*"], "stages": list(stages)}])
    return bot, bot.call("refund", subject=subject)


def get_request(scenario, held):
    return scenario.get_user_client("ada").get(f"/approvals/{held['id']}").json()


def assert_denied(scenario, held, name, reason):
    for verb in ("approve", "reject"):
        response = scenario.post_decision(held, verb, by=name)
        assert (response.status_code, reason in response.text) == (403, True), response.text
    assert not select_queued_requests(User.objects.get(name=name)).filter(pk=held["id"]).exists()


def test_users_added_to_group_after_hold_cannot_decide(scenario):
    scenario.apply_config(users=[{"name": "recreated", "groups": ["reviewers"]}])
    bot, held = hold_call(scenario, {"by": "reviewers", "quorum": 2})
    admin = scenario.get_user_client("ada")
    admin.post("/users", json={"name": "created", "groups": ["reviewers"]}).raise_for_status()
    admin.patch("/users/anna", json={"groups": ["reviewers"]}).raise_for_status()
    admin.delete("/users/recreated").raise_for_status()
    admin.post("/users", json={"name": "recreated", "groups": ["reviewers"]}).raise_for_status()
    assert scenario.post_decision(held, by="rita").status_code == 200
    for name in ("created", "anna", "recreated"):
        assert_denied(scenario, held, name, NOT_ELIGIBLE)
    assert scenario.post_decision(held, by="remy").status_code == 200
    assert get_outcome(bot.result(held)) == "success"
    assert scenario.post_decision(bot.call("refund", {"amount": 1}), by="created").status_code == 200


def test_escalation_group_is_fixed_at_hold(scenario):
    _bot, held = hold_call(scenario, {"by": "reviewers", "escalate_to": "analysts", "escalate_after_s": 1})
    scenario.apply_config(users=[{"name": "created", "groups": ["analysts"]}])
    wait_until(lambda: get_request(scenario, held)["escalated_to"])
    assert_denied(scenario, held, "created", NOT_ELIGIBLE)
    assert select_queued_requests(User.objects.get(name="anna")).count() == 1
    assert scenario.post_decision(held, by="anna").status_code == 200


def test_end_user_is_fixed_at_hold(scenario):
    scenario.apply_config(users=[{"name": "cleo", "subjects": ["customer"]}])
    bot, held = hold_call(scenario, {"by": "user"}, subject="customer")
    scenario.apply_config(users=[{"name": "customer"}, {"name": "created", "subjects": ["customer"]}])
    for name in ("customer", "created"):
        assert_denied(scenario, held, name, NOT_ELIGIBLE)
    assert select_queued_requests(User.objects.get(name="cleo")).count() == 1
    assert scenario.post_decision(held, by="cleo").status_code == 200
    assert get_outcome(bot.result(held)) == "success"


@pytest.mark.parametrize("alias", [{"subjects": ["a@example.com"]}, {"email": "A@example.com"}], ids=str)
def test_removing_alias_does_not_restore_eligibility(scenario, alias):
    scenario.apply_config(users=[{"name": "rita", "groups": ["reviewers"], **alias}])
    _bot, held = hold_call(scenario, {"by": "reviewers"}, subject="a@example.com")
    scenario.apply_config(users=[{"name": "rita", "groups": ["reviewers"]}])
    assert_denied(scenario, held, "rita", NOT_ELIGIBLE)


def test_transferring_agent_does_not_restore_eligibility(scenario):
    _bot, held = hold_call(scenario, {"by": "admins"})
    scenario.apply_config(agents=[{"name": "bot", "roles": ["support"], "owner": "anna"}])
    assert_denied(scenario, held, "ada", "your own agent")


@pytest.mark.parametrize("method", ["sign-in link", "second factor", "email"])
def test_account_takeover_after_hold_removes_eligibility(scenario, method):
    bot, held = hold_call(scenario, {"by": "reviewers"})
    admin = scenario.get_user_client("ada")
    if method == "sign-in link":
        admin.post("/users/rita/sign-in-link").raise_for_status()
    elif method == "second factor":
        User.objects.get(name="rita").authenticator_set.create(type="totp", data={})
        admin.post("/users/rita/remove-second-factor").raise_for_status()
    else:
        admin.patch("/users/rita", json={"email": "ada@example.com"}).raise_for_status()
        assert select_queued_requests(User.objects.get(name="rita")).count() == 1
        assert provision_user({"sub": "ada", "email": "ada@example.com", "email_verified": True}, None).name == "rita"
    assert_denied(scenario, held, "rita", ACCESS_RESET)
    assert scenario.post_decision(held, by="remy").status_code == 200
    assert scenario.post_decision(bot.call("refund", {"amount": 1}), by="rita").status_code == 200


def test_own_and_command_line_resets_keep_eligibility(scenario):
    _bot, held = hold_call(scenario, {"by": "reviewers"})
    issue_sign_in_link(actor=FILE_ACTOR, user=User.objects.get(name="rita"))
    record_change(actor=CONSOLE_ACTOR._replace(name="rita"), action="second factor removed", kind="user", name="rita")
    assert scenario.post_decision(held).status_code == 200


def test_vote_records_that_agent_owner_issued_voters_link(scenario, console):
    scenario.apply_config(users=[{"name": "invited", "groups": ["reviewers"]}])
    scenario.get_user_client("ada").post("/users/invited/sign-in-link").raise_for_status()
    _bot, held = hold_call(scenario, {"by": "reviewers"})
    assert scenario.post_decision(held, by="invited").status_code == 200
    assert scenario.get_call_record(held)["events"][0]["detail"] == {"stage": "reviewers", "link_issued_by": "ada"}
    assert "ada, who may not decide" in console("remy", f"/approvals/{held['id']}/").locator("#rest").inner_text()


def test_is_blocked_counts_each_user_once_across_stages(scenario):
    scenario.apply_config(users=[{"name": "rita", "groups": ["reviewers", "finance"]}])
    _bot, held = hold_call(scenario, {"by": "reviewers"}, {"by": "finance"})
    assert not get_request(scenario, held)["is_blocked"]
    scenario.apply_config(users=[{"name": "remy", "groups": ["reviewers"], "active": False}])
    assert get_request(scenario, held)["is_blocked"]


def test_console_explains_blocked_request_and_admin_cancels_it(scenario, console):
    bot, held = hold_call(scenario, {"by": "finance"})
    scenario.apply_config(users=[{"name": "fin", "groups": ["finance"]}])
    page = console("fin", "/approvals/")
    text = page.locator("#rest").inner_text()
    assert ("Nobody can approve it" in text, NOT_ELIGIBLE in text) == (True, True)
    page = console("ada", f"/approvals/{held['id']}/")
    page.get_by_role("button", name="Cancel the call").click()
    assert get_outcome(bot.result(held)) == "cancelled"
    assert scenario.post_decision(bot.call("refund"), by="fin").status_code == 200


def test_vote_for_earlier_stage_does_not_count_for_later_stage(scenario):
    scenario.apply_config(users=[{"name": "rita", "groups": ["reviewers", "finance"]}])
    _bot, held = hold_call(scenario, {"by": "reviewers"}, {"by": "finance"})
    scenario.post_decision(held, by="remy")
    assert [scenario.post_decision(held, stage_index=index).status_code for index in (0, 1)] == [409, 200]
