import pytest

from approvals.publishing import publish_drafts
from registry.models import Tool
from registry.routes import find_source_route_changes, find_tool_route_changes
from registry.specs import SourceSpec, ToolSpec
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool
from toolhub.access.models import User
from toolhub.common.view_permissions import build_actor

STRING = {"type": "string"}
PROPERTIES = {"kind": STRING | {"enum": ["orders"]}, "order_id": STRING, "note": STRING}
HTTP = {"method": "GET", "path": "/{kind}/{order_id}"}
TOOL = make_read_tool(
    path=HTTP["path"], properties=PROPERTIES, required=["kind", "order_id"], checks=[{"require": "args.order_id != ''"}]
)


def change_properties(**properties):
    return {"parameters": TOOL["parameters"] | {"properties": PROPERTIES | properties}}


@pytest.fixture
def publisher(scenario):
    scenario.apply_config(
        sources=[scenario.build_source()],
        teams=[{"name": "shopkeepers", "grants": [{"sources": ["*"], "rights": ["edit", "publish", "see_payloads"]}]}],
        users=[{"name": "tess", "groups": ["shopkeepers"]}],
    )
    return scenario.get_user_client("tess")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"description": "Better.", "timeout_ms": 500}, []),
        (change_properties(order_id=STRING | {"description": "Better."}, note={"type": "integer"}, page=STRING), []),
        ({"checks": [*TOOL["checks"], {"require": "args.note != ''"}]}, []),
        ({"http": HTTP | {"headers": {"X-HTTP-Method-Override": "DELETE"}}}, ["http"]),
        ({"http": HTTP | {"encoded_slashes": True}}, ["http"]),
        ({"http": HTTP | {"parameters": {"order_id": {"in": "path", "multi_segment": True}}}}, ["http"]),
        (change_properties(kind=STRING), ["parameters"]),
        (change_properties(_method=STRING), ["parameters"]),
        ({"parameters": TOOL["parameters"] | {"additionalProperties": True}}, ["parameters"]),
        ({"checks": []}, ["checks"]),
        ({"fallback": {"tool": "other"}}, ["fallback"]),
    ],
)
def test_find_tool_route_changes(change, expected):
    assert find_tool_route_changes(ToolSpec.parse(TOOL), ToolSpec.parse(TOOL | change)) == expected


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"base_url": "https://other.example/v1", "headers": {"X-Locale": "en"}}, []),
        ({"base_url": "https://shop.example/v1/refunds"}, ["base_url"]),
        ({"headers": {"X-Original-URL": "/refunds"}, "query": {"_method": "DELETE"}}, ["headers", "query"]),
    ],
)
def test_find_source_route_changes(change, expected):
    source = {"name": "shop", "base_url": "https://shop.example/v1"}
    assert find_source_route_changes(SourceSpec.parse(source), SourceSpec.parse(source | change)) == expected


def test_first_publication_requires_admin(scenario, publisher):
    bot = scenario.setup_agent(make_write_tool(risk="high"))
    tool = make_read_tool("peek", "/refunds", method="POST", risk="low")
    workflow = {"name": "flow", "source": "workflows", "description": "Runs.", "steps": [{"id": "a", "tool": "refund"}]}
    for definition in (tool, workflow):
        assert publisher.post("/tools?publish=true", json=definition).status_code == 403
        assert publisher.post("/tools", json=definition).status_code == 201
        assert publisher.post(f"/tools/{definition['name']}/publish").status_code == 403
    failures = publish_drafts(actor=build_actor(User.objects.get(name="tess"), "console"), revisions={"peek": None})
    assert "Only an admin" in failures["peek"]
    assert (get_outcome(bot.call("peek")), scenario.service.requests) == ("unknown_tool", [])
    scenario.get_user_client("ada").post("/tools/peek/publish").raise_for_status()
    assert publisher.patch("/tools/peek?publish=true", json={"description": "Better."}).status_code == 200
    assert publisher.patch("/tools/peek?publish=true", json=change_properties(_method=STRING)).status_code == 403
    assert publisher.patch("/sources/shop", json={"base_url": f"{scenario.service.url}/refunds"}).status_code == 403


def test_team_cannot_republish_rolled_back_version(scenario, publisher):
    scenario.setup_agent(make_write_tool(risk="high"))
    scenario.apply_config(tools=[make_write_tool(risk="low")])
    scenario.get_user_client("ada").post("/tools/refund/rollback").raise_for_status()
    assert publisher.post("/tools/refund/publish", json={"version": 2}).status_code == 403
    assert publisher.post("/rollouts", json={"tool": "refund", "percent": 5}).status_code == 403
    publisher.post("/tools/refund/withdraw").raise_for_status()
    assert publisher.post("/tools/refund/publish", json={"version": 2}).status_code == 403
    publisher.post("/tools/refund/publish", json={"version": 1}).raise_for_status()
    assert Tool.objects.get(name="refund").risk == "high"
