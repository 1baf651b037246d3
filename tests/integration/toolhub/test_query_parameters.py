"""No route ignores a query parameter."""

import re
from argparse import Namespace

import pytest

from tests.support.scenario import make_read_tool
from toolhub.commands import audit
from toolhub.common.errors import Invalid

PATH_VALUE = "01900000-0000-7000-8000-000000000000"


def list_operations(scenario):
    for path, operations in scenario.get_user_client("ada").get(f"{scenario.url}/api/schema").json()["paths"].items():
        for method, operation in operations.items() if path.startswith("/api/v1/") else ():
            names = {parameter["name"] for parameter in operation.get("parameters", ()) if parameter["in"] == "query"}
            yield method, re.sub(r"\{\w+\}", PATH_VALUE, path.replace("{other}", "1")), names


def get_errors(response):
    assert response.status_code == 422, (response.request, response.text)
    return {error["field"]: error["detail"] for error in response.json()["errors"]}


def test_routes_accept_exactly_documented_parameters(scenario):
    bot, operations = scenario.setup_agent(make_read_tool()), list(list_operations(scenario))
    bodies = {"/api/v1/calls": {"tool": "get_order"}, "/api/v1/turns": {"format": "openai", "message": {}}}
    assert len(operations) > 100
    for method, path, names in operations:
        client = scenario.get_user_client("ada") if "/manage/" in path else bot
        response = client.request(method, f"{scenario.url}{path}?bogus=1", json=bodies.get(path))
        valid_names = get_errors(response)["bogus"].partition("The valid ones are: ")[2]
        assert set(re.findall(r"\w+", valid_names)) == names, (method, path)
        for name in sorted(names)[:1]:
            response = client.request(method, f"{scenario.url}{path}?{name}=1&{name}=2")
            assert "more than once" in get_errors(response)[name]
    assert scenario.service.requests == []
    assert scenario.query_calls().count() == 2, "the refused call and turn are recorded"


def test_management_api_rejects_values_that_would_be_ignored(scenario):
    admin = scenario.get_user_client("ada")
    for target, name, expected in [
        ("/changes?since=2027-01-01", "since", "name, actor, kind"),
        ("/calls?agnet=bot", "agnet", "Did you mean “agent”?"),
        ("/calls?agent=", "agent", "must not be empty"),
        ("/calls/export?subject=%20", "subject", "must not be empty"),
        ("/calls?limit=ten", "limit", "positive integer"),
        ("/calls?limit=0", "limit", "positive integer"),
        ("/alerts?open=maybe", "open", "true, false"),
        ("/statistics?period=1h&since=2024-01-01", "period", "cannot be combined"),
    ]:
        assert expected in get_errors(admin.get(target))[name]
    assert "true, false" in get_errors(admin.patch("/tools/any?publish=yes", json={}))["publish"]
    assert admin.get("/alerts?open=True&limit=5&cursor=").status_code == 200
    assert admin.get("/calls?bogus=1", headers={"Authorization": "Bearer wrong"}).status_code == 401


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [(["tool=a", "tool=b"], "more than once"), (["format=csv"], "not a valid"), (["tol=a"], "Did you mean “tool”?")],
)
def test_export_command_rejects_ignored_conditions(scenario, conditions, expected):
    with pytest.raises(Invalid, match=expected):
        audit.export_audit_log(Namespace(where=conditions, format="jsonl"))
