import pytest

from tests.support.scenario import make_read_tool, make_write_tool
from toolhub.configuration.export import export_configuration


def create_team_member(scenario, *permissions, name="shopkeepers", sources=("shop",)):
    scenario.apply_config(
        teams=[{"name": name, "grants": [{"sources": list(sources), "rights": list(permissions)}]}],
        users=[{"name": "tess", "groups": [name]}],
    )
    return scenario.get_user_client("tess")


@pytest.fixture
def bot(scenario):
    scenario.apply_config(
        sources=[scenario.build_source(name="vault")], tools=[make_read_tool("vault_open", source="vault")]
    )
    source = {"headers": {"Authorization": "Bearer shop-token-123"}}
    return scenario.setup_agent(make_read_tool(), make_write_tool(risk="high", labels=["sensitive"]), source=source)


@pytest.mark.parametrize(
    ("permissions", "statuses"),
    [
        (["view"], [403, 403, 403]),
        (["edit"], [200, 403, 403]),
        (["publish"], [403, 200, 200]),
        (["edit", "publish"], [200, 200, 200]),
    ],
)
def test_each_permission_allows_only_matching_action(scenario, bot, permissions, statuses):
    tess = create_team_member(scenario, *permissions)
    responses = [
        tess.patch("/tools/get_order", json={"description": "New."}),
        tess.post("/tools/get_order/publish"),
        tess.post("/tools/get_order/withdraw"),
    ]
    assert [response.status_code for response in responses] == statuses
    assert [tool["name"] for tool in tess.get("/tools").json()["results"]] == ["get_order", "refund"]
    assert tess.get("/tools/vault_open").status_code == 404


def test_payloads_require_separate_permission(scenario, bot):
    path = f"/calls/{bot.call('get_order', {'order_id': 'A'})['id']}"
    hidden = create_team_member(scenario, "view").get(path).json()
    assert (hidden["status"], hidden["arguments"], hidden["result"], hidden["payload_hidden"]) == (
        "success",
        None,
        None,
        True,
    )
    assert create_team_member(scenario, "see_payloads").get(path).json()["arguments"] == {"order_id": "A"}


def test_analysts_team_overrides_default_payload_permission(scenario, bot):
    held = bot.call("refund", {"order_id": "A"})
    anna = scenario.get_user_client("anna")
    assert anna.get(f"/approvals/{held['id']}").status_code == 200
    scenario.apply_config(teams=[{"name": "analysts"}])
    assert (anna.get(f"/approvals/{held['id']}").status_code, scenario.get_call_record(held)["arguments"]) == (
        404,
        None,
    )
    assert scenario.get_user_client("rita").get(f"/approvals/{held['id']}").json()["arguments"] == {"order_id": "A"}


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("/tools/refund?publish=true", {"risk": "low"}),
        ("/tools/refund?publish=true", {"labels": []}),
        ("/tools/refund?publish=true", {"tags": ["harmless"]}),
        ("/tools/get_order?publish=true", {"http": {"method": "POST", "path": "/refunds"}}),
        ("/tools/get_order", {"source": "vault"}),
        ("/tools/get_order", {"fallback": {"tool": "vault_open"}}),
        ("/sources/shop", {"base_url": "http://127.0.0.1:9", "headers": {}}),
        ("/sources/shop", {"base_url": "https://example.com", "allow_private_network": False, "headers": {}}),
        ("/teams/shopkeepers", {"grants": [{"sources": ["*"], "rights": ["edit"]}]}),
        ("/users/tess", {"groups": ["admins"]}),
    ],
)
def test_team_cannot_escalate_permissions_or_bypass_policy(scenario, bot, path, change):
    tess, before = create_team_member(scenario, "edit", "publish"), export_configuration()
    assert tess.patch(path, json=change).status_code in (403, 404)
    assert export_configuration() == before


def test_source_host_change_requires_new_credential(scenario, bot):
    tess = create_team_member(scenario, "edit", "publish", "see_payloads")
    rejection = tess.patch("/sources/shop", json={"base_url": "https://example.com", "allow_private_network": False})
    assert (rejection.status_code, rejection.json()["errors"][0]["field"]) == (422, "headers.Authorization")


def test_admin_cannot_escalate_own_permissions(scenario):
    scenario.apply_config(
        teams=[{"name": "admins"}], users=[{"name": "ada", "groups": ["admins"], "email": "ada@example.com"}]
    )
    ada = scenario.get_user_client("ada")
    responses = [
        ada.patch("/users/ada", json={"groups": ["admins", "reviewers"]}),
        ada.patch("/users/ada", json={"subjects": ["c-1"]}),
        ada.patch("/users/ada", json={"email": "other@example.com"}),
        ada.post("/keys", json={"user": "rita"}),
        ada.patch("/teams/admins", json={"grants": [{"sources": ["*"], "rights": ["see_payloads"]}]}),
        ada.delete("/teams/admins"),
    ]
    assert [response.status_code for response in responses] == [403] * 6
    assert ada.patch("/users/anna", json={"groups": ["reviewers"]}).status_code == 200
