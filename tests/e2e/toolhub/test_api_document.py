"""Fuzz both APIs with schemathesis. Set FUZZ_EXAMPLES=100 for more examples per operation."""

import json
import os
import subprocess

from audit.models import Instance
from benchmarks.harness import ROOT
from tests.support.scenario import make_read_tool, make_write_tool


def create_sample_objects(scenario):
    """Create one object of each kind, so that requests do not all return 404. Return the agent client and the ids by
    path segment.
    """
    bot = scenario.setup_agent(make_read_tool(), make_write_tool(risk="high"))
    admin, held = scenario.get_user_client("ada"), bot.call("refund", {"amount": 1}, conversation="c")
    scenario.apply_config(
        teams=[{"name": "team", "grants": []}],
        channels=[{"name": "hook", "kind": "webhook", "url": scenario.service.url, "secret": "whsec_" + "A" * 32}],
        approval_policies=[{"name": "policy", "tools": ["refund"]}],
        models=[{"name": "small", "source": "shop", "model": "m"}],
        agents=[{"name": "spare", "roles": ["support"]}],
    )
    admin.post("/regression-sets", json={"name": "set"}).raise_for_status()
    admin.patch("/tools/get_order", json={"description": "A draft."}).raise_for_status()
    bodies = {
        "keys": {"agent": "spare"},
        "rollouts": {"tool": "get_order"},
        "evaluations": {"tool": "get_order"},
        "kill-switches": {"scope": "agent", "name": "spare"},
    }
    names = {kind: admin.post(f"/{kind}", json=body).json().get("id") for kind, body in bodies.items()}
    names |= dict.fromkeys(("tools", "breakers"), "get_order")
    names |= dict.fromkeys(("calls", "approvals", "explanations"), held["id"])
    names |= {"sources": "shop", "roles": "support", "agents": "spare", "users": "remy", "teams": "team"}
    names |= {"channels": "hook", "approval-policies": "policy", "models": "small", "regression-sets": "set"}
    return bot, names | {"conversations": "c"}


def test_fuzzed_requests_return_only_documented_responses(scenario, programs, tmp_path):
    (bot, names), admin = create_sample_objects(scenario), scenario.get_user_client("ada")
    job = {
        "url": scenario.url,
        "upstream": scenario.service.url,
        "agent": bot.token,
        "admin": admin.token,
        "names": names,
    }
    job["examples"] = int(os.environ.get("FUZZ_EXAMPLES", "3"))
    command = [programs.with_name("fuzzer") / "bin/python", "-P", ROOT / "tests/support/fuzzer.py"]
    try:
        report = json.loads(subprocess.check_output(command, input=json.dumps(job), text=True, cwd=tmp_path))
    finally:
        Instance.objects.update(keep_payloads_days=None, keep_calls_days=None)
    assert not report["faults"], "\n\n".join(f"{label}\n{fault}" for label, fault in report["faults"].items())
    assert report["operations"] > 100
    assert {200, 201, 204, 404, 422} <= set(report["statuses"])
    assert admin.get("/tools").status_code == 200
