import json
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

from django.apps import apps

from benchmarks.harness import wait_until
from tests.integration.execution.test_subject_isolation import SUBJECT_AUTH, build_headers
from tests.support.history import build_call_record, make_unique_name, store_records
from tests.support.scenario import REFUND_PROPERTIES, get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.access.models import Agent
from toolhub.common.scrubbing import MASK
from toolhub.execution.coordination.valkey import get_blocking_client
from toolhub.quality.models import Item, RegressionSet


def echo_request(request):
    return MockResponse({"headers": request.headers, "body": request.body.decode()})


def test_subject_credential_reaches_only_the_upstream(scenario, console):
    token, renewed_token = make_unique_name("crm"), make_unique_name("crm")
    for path in ("/orders", "/refunds"):
        scenario.service.set_responses(path, echo_request)
    scenario.apply_config(sources=[scenario.build_source(**SUBJECT_AUTH), scenario.build_source(name="plain")])
    steps = [
        {"id": "pay", "tool": "refund", "arguments": {"amount": 9, "order_id": "subject.crm"}},
        {"id": "check", "tool": "get_order", "after": ["pay"]},
    ]
    bot = scenario.setup_agent(
        make_read_tool(cache_ttl_s=60),
        make_read_tool("other", "/other", source="plain"),
        make_read_tool("checked", checks=[{"require": "int(subject.crm) > 0"}]),
        make_write_tool(properties=REFUND_PROPERTIES),
        source=SUBJECT_AUTH,
        policies=[{"name": "p", "tools": ["refund"], "when": "has(args.amount)", "summary": "Pay with {subject.crm}"}],
    )
    scenario.apply_and_wait(workflows=[{"name": "flow", "description": "A flow.", "steps": steps}])
    headers = build_headers(crm=token, tenant="acme")
    replies = [
        bot.call(tool, headers=headers, request=f"My token is {token}.")
        for tool in ("get_order", "other", "checked", "missing", "refund")
    ]
    assert list(map(get_outcome, replies)) == ["success", "success", "invalid_arguments", "unknown_tool", "success"]
    repeated = bot.follow_up(replies[-1], "repeat")
    run = bot.call("flow", headers=headers, wait=0)
    held = {"id": wait_until(lambda: (bot.result(run, wait=0)["data"] or {}).get("waiting_for"))[0]}
    outputs = [scenario.dump_database(), console("rita", "/").content()]
    scenario.post_decision(held)
    replies += [repeated, bot.result(held), bot.result(run)]
    assert list(map(get_outcome, replies[-3:])) == ["success"] * 3
    assert {request.headers["authorization"] for request in scenario.service.requests if request.path != "/other"} == {
        f"Bearer {token}"
    }
    assert scenario.service.get_requests("/refunds")[-1].json["order_id"] == token

    bot.post(f"/api/v1/calls/{repeated['id']}/repeat", json={}, headers=build_headers(crm=renewed_token))
    assert scenario.service.requests[-1].headers["authorization"] == f"Bearer {renewed_token}"

    # The caller writes a plan, so its expressions must not be able to inspect the credential.
    plan = {"steps": [{"id": "a", "tool": "other", "arguments": {"order_id": "string(size(subject.crm))"}}]}
    outputs += [
        bot.post("/api/v1/plans", json=plan | {"dry_run": is_dry_run}, headers=headers).text
        for is_dry_run in (True, False)
    ]
    assert scenario.service.requests[-1].query == {"order_id": [str(len(MASK))]}

    admin, page = scenario.get_user_client("ada"), console("ada")
    page.goto(f"/explain/{replies[0]['id']}/")
    assert "acme" in page.content()
    outputs += [page.content(), json.dumps(replies), scenario.dump_database(), Path(scenario.toolhub.log).read_text()]
    outputs += [admin.get("/calls/export").raise_for_status().text, str(get_blocking_client().keys())]
    assert [index for index, text in enumerate(outputs) if token in text or renewed_token in text] == []


def test_plaintext_credential_in_sealed_record_is_masked_on_read(scenario, console):
    token, set_name = make_unique_name("crm"), make_unique_name("set")
    bot = scenario.setup_agent(make_read_tool(make_unique_name("tool")), source=SUBJECT_AUTH)
    [tool] = bot.get_tools()
    metadata, payload = record = build_call_record(datetime.now(UTC), tool, arguments={}, subject="u1")
    metadata.agent_id, payload.request = Agent.objects.get(name="bot").pk, "Show my orders."
    payload.subject_attributes, payload.data, payload.content = {"crm": token}, {"echo": token}, f"echo {token}"
    store_records([record])
    scenario.wait_for_reload()
    admin, page, reply = scenario.get_user_client("ada"), console("ada"), {"id": metadata.id}
    admin.post("/regression-sets", json={"name": set_name}).raise_for_status()
    admin.post(f"/regression-sets/{set_name}/sample", json={"tool": tool}).raise_for_status()
    outputs = [json.dumps(bot.result(reply)), json.dumps(scenario.get_call_record(reply))]
    outputs += [
        admin.get(path).raise_for_status().text for path in ("/calls/export", f"/regression-sets/{set_name}/export")
    ]
    outputs += [str(scenario.execute_sql("SELECT definition FROM quality_item"))]
    for path in (f"/calls/{metadata.id}/", f"/explain/{metadata.id}/"):
        page.goto(path)
        outputs.append(page.content())
    assert [(token in text, MASK in text) for text in outputs] == [(False, True)] * len(outputs)
    assert get_outcome(bot.follow_up(reply, "repeat")) == "success"
    assert scenario.service.requests[-1].headers["authorization"] == f"Bearer {token}"


def test_regression_set_credential_is_masked_by_export_and_migration(scenario):
    token, set_name = make_unique_name("crm"), make_unique_name("set")
    scenario.setup_agent(make_read_tool(), source=SUBJECT_AUTH)
    scenario.wait_for_reload()
    definition = {"request": f"Use {token}.", "expect": "no_tool", "attributes": {"crm": token, "tenant": "acme"}}
    item = Item.objects.create(set=RegressionSet.objects.create(name=set_name), digest="1", definition=definition)
    expected = definition | {"request": f"Use {MASK}.", "attributes": {"crm": MASK, "tenant": "acme"}}
    assert scenario.get_user_client("ada").get(f"/regression-sets/{set_name}/export").json() == expected
    import_module("toolhub.quality.migrations.0004_mask_item_credentials").mask_items(apps, None)
    item.refresh_from_db()
    assert item.definition == expected
