import pytest
from django.test import Client

from audit.models import Change
from tests.support.scenario import make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.access.models import User
from toolhub.policy.models import BusinessPolicy

POLICY = {
    "name": "refunds",
    "description": "Two\nlines\n",
    "tools": ["refund"],
    "roles": ["support"],
    "lookups": {"orders": {"tool": "get_order", "for_each": "[args.order_id]\n", "arguments": {"order_id": "item"}}},
    "variables": {"limit": 5.0, "nothing": None, "off": False, "empty": [], "tiers": {"no": "1e3"}, "sum": "1 +\n 2\n"},
    "rules": [
        {"name": "small", "require": "args.amount < variables.limit\n", "message": "Below {variables.limit}.\n"},
        {"name": "known", "when": "false", "require": "size(lookups.orders) > 0", "on_violation": "require_approval"},
    ],
    "tests": [
        {"name": "no", "tool": "refund", "arguments": {"amount": 9, "order_id": "a\n"}, "expect": {"decision": "deny"}}
    ],
}


def create_client(name):
    client = Client(headers={"host": "localhost"})
    client.force_login(User.objects.get(name=name))
    return client


def collect_form_data(response):
    """Return what a browser would submit for the unmodified form."""
    form, state = response.context_data["form"], response.context_data["edit_state"]
    forms = [form, *(row for rows in form.rows.values() for row in (rows.management_form, *rows))]
    values = {field.html_name: field.value() for part in forms for field in part if field.name != "DELETE"}
    return {name: value for name, value in values.items() if value is not None} | {"opened": state.encode_state()}


def inspect_form(client, path, fields):
    return client.post(path, collect_form_data(client.get(path)) | {"rule_editor": ""} | fields).json()


@pytest.fixture
def bot(scenario):
    bot = scenario.setup_agent(make_read_tool(), make_write_tool())
    scenario.apply_config(policies=[POLICY])
    return bot


def test_policy_form_preserves_definition_and_merges_concurrent_edit(scenario, bot):
    client, path, change_count = create_client("ada"), "/policies/refunds/edit/", Change.objects.count()
    data = collect_form_data(client.get(path))
    assert client.post(path, data).status_code == 302
    assert Change.objects.count() == change_count

    invalid_fields = {"rules-0-require": "args.a", "rules-1-require": "args.b", "variables-5-expression": "1 +"}
    rows = client.post(path, data | invalid_fields).context_data["form"].rows
    assert [list(row.errors) for row in (*rows["rules"], rows["variables"][5])] == [
        ["require"],
        ["require"],
        ["expression"],
    ]
    assert "is used twice" in client.post(path, data | {"variables-1-name": "limit"}).text

    scenario.apply_config(policies=[POLICY | {"mode": "monitor"}])
    conflict = client.post(path, data | {"variables-0-constant": "6.0"})
    assert conflict.status_code == 409
    assert client.post(path, collect_form_data(conflict)).status_code == 302
    spec = BusinessPolicy.objects.get().spec
    assert (spec.mode, spec.variables) == ("monitor", POLICY["variables"] | {"limit": 6.0})


def test_rule_editor_reports_diagnostics_for_every_form(scenario, bot):
    client = create_client("ada")
    stage = {"tools": "refund", "stages-TOTAL_FORMS": 1}
    for path, fields, name, text, expected in [
        ("/policies/refunds/edit/", {}, "rules-0-message", "Below {variables.limt}", "variables.limt"),
        ("/roles/support/edit/", {}, "grants-0-fixed", "a: subject.id\r\nb: size(args)", "args"),
        ("/roles/support/edit/", {}, "grants-0-require", "lookup.ok", "lookup"),
        ("/approval-policies/-/new/", stage, "stages-0-when", "args.amount > impact", "impact"),
        ("/tools/refund/edit/", {"checks-TOTAL_FORMS": 1}, "checks-0-require", "args.amont > 0", "args.amont"),
    ]:
        diagnostics = inspect_form(client, path, fields | {name: text})["diagnostics"]
        assert list(diagnostics) == [name]
        assert [text.replace("\r", "")[item["start"] : item["end"]] for item in diagnostics[name]] == [expected]


def test_rule_editor_completes_recorded_result_only_with_payload_permission(scenario, bot):
    scenario.apply_config(
        teams=[{"name": "editors", "grants": [{"sources": ["shop"], "rights": ["edit"]}]}],
        users=[{"name": "tess", "groups": ["editors"]}],
    )
    scenario.service.set_responses("/orders", MockResponse({"total": 50}))
    scenario.get_call_record(bot.call("get_order", {"order_id": "A"}))
    for user, expected in [("ada", ["total"]), ("tess", [])]:
        fields = {"complete": "error_when", "prefix": "result."}
        completions = inspect_form(create_client(user), "/tools/get_order/edit/", fields)["completions"]
        assert [item["name"] for item in completions if item["detail"] != "function"] == expected
