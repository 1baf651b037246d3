import pytest
from django.db import DatabaseError

from registry.models import Source, ToolVersion
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool, run_concurrently
from toolhub.common.errors import ToolhubError


def test_draft_is_hidden_until_published(scenario):
    bot, admin = scenario.setup_agent(make_read_tool()), scenario.get_user_client("ada")
    draft = admin.patch("/tools/get_order", json={"description": "New."}).json()
    assert (
        draft["live_version"],
        draft["latest_version"],
        draft["has_draft"],
        bot.get_tools()["get_order"]["version"],
    ) == (1, 2, True, 1)
    admin.post("/tools/get_order/publish")
    assert bot.get_tools()["get_order"]["description"] == "New."
    admin.post("/tools", json=make_read_tool("unpublished"))
    assert get_outcome(bot.call("unpublished")) == "unknown_tool"


def test_rollback_skips_unpublished_and_rolled_back_versions(scenario):
    scenario.setup_agent(make_read_tool())
    admin = scenario.get_user_client("ada")
    for number, query in ((2, ""), (3, "?publish=true")):
        admin.patch(f"/tools/get_order{query}", json={"description": f"Version {number}."})
    assert admin.post("/tools/get_order/rollback").json()["live_version"] == 1
    assert (
        admin.patch("/tools/get_order?publish=true", json={"tags": ["a"]}).json()["description"]
        == "The get_order tool."
    )
    assert admin.post("/tools/get_order/rollback").json()["live_version"] == 1
    assert admin.post("/tools/get_order/rollback").status_code == 409
    assert [version["number"] for version in admin.get("/tools/get_order/versions").json()] == [4, 3, 2, 1]


def test_database_rejects_version_update(scenario):
    scenario.setup_agent(make_read_tool())
    with pytest.raises(DatabaseError):
        ToolVersion.objects.update(definition={})


@pytest.mark.parametrize("route", ["/tools/get_order", "/sources/shop", "/roles/support", "/agents/bot"])
def test_concurrent_edit_returns_409(scenario, route):
    scenario.setup_agent(make_read_tool())
    admin = scenario.get_user_client("ada")
    original = admin.get(route).json()
    responses = run_concurrently(lambda number: admin.put(route, json=original | {"description": f"Edit {number}."}), 2)
    assert sorted(response.status_code for response in responses) == [200, 409]
    assert admin.get(route).json()["description"] == next(r for r in responses if r.is_success).json()["description"]
    assert (
        admin.put(route, json={name: value for name, value in original.items() if name != "revision"}).status_code
        == 422
    )


def test_referenced_object_cannot_be_deleted(scenario):
    scenario.setup_agent(make_read_tool(), grants=[{"tools": ["get_order"]}])
    admin = scenario.get_user_client("ada")
    routes = ["/sources/shop", "/tools/get_order", "/roles/support", "/agents/bot"]
    assert "still used by: role support" in admin.delete(routes[1]).json()["detail"]
    assert [admin.delete(route).status_code for route in routes] == [409, 409, 409, 204]
    assert [admin.delete(route).status_code for route in routes[2::-1]] == [204] * 3


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        (make_read_tool("bad name"), "letters, digits"),
        (make_read_tool(source="shoop"), "Did you mean “shop”"),
        (make_read_tool(path="orders"), "must start with"),
        (make_read_tool(path="/orders/{order}", required=["order_id"]), "Did you mean “order_id”"),
        (make_read_tool(path="/orders/{order_id}"), "must be required"),
        (make_read_tool(required=["orderid"]), "Did you mean “order_id”"),
        (make_read_tool(properties={"a": {"type": "strng"}}), r"properties.a.type.*Did you mean “string”"),
        (make_read_tool(properties={"a": {"$ref": "https://example.com/a.json"}}), "not valid in a JSON Schema"),
        (make_read_tool(properties={"a": {"type": "integer", "default": "x"}}), "a.default: must be an integer"),
        (make_read_tool(secret_parameters=["order"]), "Did you mean “order_id”"),
        (make_read_tool(checks=[{"require": "args.order > 1"}]), "Did you mean “order_id”"),
        (make_read_tool(method="DELETE"), "cannot be readonly"),
        (make_read_tool(side_effect="read-only"), "Did you mean “readonly”"),
        (make_read_tool(timeout=5), "Did you mean “timeout_ms”"),
        (make_write_tool(cache_ttl_s=5), "only for read-only"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_tool_is_rejected_with_suggestion(scenario, tool, message):
    with pytest.raises(ToolhubError, match=message):
        scenario.setup_agent(tool)


def test_source_secret_survives_edit_but_not_host_change(scenario):
    bot, admin = (
        scenario.setup_agent(
            make_read_tool(), source={"headers": {"X-Api-Key": "literal-secret", "Accept": "application/json"}}
        ),
        scenario.get_user_client("ada"),
    )
    source = admin.get("/sources/shop").json()
    assert source["headers"] == {"X-Api-Key": "${SHOP_X_API_KEY}", "Accept": "application/json"}
    assert admin.put("/sources/shop", json=source | {"description": "Edited."}).status_code == 200
    scenario.wait_for_reload()
    bot.call("get_order")
    assert scenario.service.requests[0].headers["x-api-key"] == "literal-secret"
    assert "needs its secret again" in admin.patch("/sources/shop", json={"base_url": "https://elsewhere.example"}).text


def test_source_cannot_read_server_environment(scenario):
    for source in (
        {"headers": {"X-Leak": "${TOOLHUB_SECRET_KEY}"}},
        {"base_url": "https://${TOOLHUB_SECRET_KEY}.example"},
    ):
        assert scenario.get_user_client("ada").post("/sources", json=scenario.build_source(**source)).status_code == 422
    assert not Source.objects.exists()
