import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.harness import wait_until
from registry import tools
from registry.specs import ToolSpec
from tests.support.scenario import CONSOLE_ACTOR, AgentClient, get_outcome, make_read_tool, run_concurrently
from toolhub.access.keys import revoke_key
from toolhub.access.models import Key


def test_key_is_shown_once_hashed_and_tracks_usage(scenario):
    scenario.setup_agent(make_read_tool())
    admin = scenario.get_user_client("ada")
    created = admin.post("/keys", json={"agent": "bot", "label": "ci"}).json()
    assert get_outcome(AgentClient(scenario.url, created["key"]).call("get_order")) == "success"
    assert created["key"] not in scenario.dump_database() + admin.get("/keys").text
    assert wait_until(lambda: admin.get(f"/keys/{created['id']}").json()["last_used_at"])


def test_rotated_key_works_until_overlap_ends(scenario):
    scenario.setup_agent(make_read_tool())
    admin = scenario.get_user_client("ada")
    old = admin.post("/keys", json={"agent": "bot", "subject": "u1"}).json()
    new = admin.post(f"/keys/{old['id']}/rotate", json={"overlap_s": 2}).json()
    bots = [AgentClient(scenario.url, key["key"]) for key in (old, new)]
    assert [bot.post_call("get_order").status_code for bot in bots] == [200, 200]
    time.sleep(2)
    assert ([bot.post_call("get_order").status_code for bot in bots], new["subject"]) == ([401, 200], "u1")


def test_subject_bound_key_rejects_other_subjects(scenario):
    unbound = scenario.setup_agent(make_read_tool())
    bound = scenario.create_agent_client(subject="u1")
    assert scenario.get_call_record(bound.call("get_order", subject=None))["subject"] == "u1"
    assert get_outcome(bound.call("get_order", subject="u2")) == "forbidden"
    assert get_outcome(bound.call("get_order", headers={"Toolhub-Subject-Attributes": '{"tier": 9}'})) == "forbidden"
    assert bound.get(f"/api/v1/calls/{unbound.call('get_order', subject='u2')['id']}").status_code == 404


def test_key_type_authenticates_only_matching_api(scenario):
    bot = scenario.setup_agent(make_read_tool())
    assert bot.get("/api/v1/manage/tools").status_code == 401
    assert AgentClient(scenario.url, scenario.get_user_client("ada").token).post_call("get_order").status_code == 401


@pytest.mark.parametrize("change", ["revoked key", "new rule", "rollback", "kill switch"])
def test_change_reaches_all_processes_within_one_second(scenario, change):
    bot, admin = scenario.setup_agent(make_read_tool()), scenario.get_user_client("ada")
    tools.save_and_publish(actor=CONSOLE_ACTOR, spec=ToolSpec.load(make_read_tool(path="/new")), revision=None)

    def collect_outcomes():
        # Use new connections, so that requests reach both web processes.
        responses = run_concurrently(lambda _: AgentClient(scenario.url, bot.token).post_call("get_order"), 12)
        return {(get_outcome(r.json()), r.json()["version"]) if r.is_success else r.status_code for r in responses}

    wait_until(lambda: collect_outcomes() == {("success", 2)})
    apply_change, expected = {
        "revoked key": (
            lambda: admin.post(f"/keys/{admin.get('/keys?agent=bot').json()['results'][0]['id']}/revoke"),
            401,
        ),
        "new rule": (
            lambda: admin.patch("/roles/support", json={"grants": [{"tools": ["*"], "require": "false"}]}),
            ("forbidden", 2),
        ),
        "rollback": (lambda: admin.post("/tools/get_order/rollback"), ("success", 1)),
        "kill switch": (lambda: admin.post("/kill-switches", json={"scope": "agent", "name": "bot"}), ("suspended", 2)),
    }[change]
    apply_change().raise_for_status()
    time.sleep(1)
    assert collect_outcomes() == {expected}


def test_stale_process_reloads_configuration_before_responding(scenario):
    bot = scenario.setup_agent(make_read_tool())
    bot.call("get_order")
    with ThreadPoolExecutor() as pool:
        with scenario.suspend_processes("web-process"):
            revoke_key(actor=CONSOLE_ACTOR, key=Key.objects.get(agent__name="bot"))
            future = pool.submit(bot.post_call, "get_order")
            time.sleep(1)
        assert future.result().status_code == 401
