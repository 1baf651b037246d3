import pytest

from audit.changes import begin_configuration_change
from registry.importing.inputs import UrlInput
from registry.models import Source, Tool
from tests.support.documents import build_openapi, build_operation, build_parameter
from tests.support.scenario import make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.common.documents import to_yaml
from toolhub.common.errors import ToolhubError
from toolhub.configuration.export import export_configuration
from toolhub.configuration.kinds import KINDS


def build_document(*parameters, summary="Lists orders."):
    paths = {"/orders": {"get": build_operation("orders", *parameters, summary=summary)}}
    return build_openapi(paths | {"/wipe": {"post": build_operation("wipe")}})


def delete_configuration():
    with begin_configuration_change():
        for kind in reversed(KINDS):
            if kind.section != "users":
                kind.model.objects.all().delete()


def import_orders(scenario, query=""):
    scenario.service.set_responses("/openapi.json", MockResponse(build_document()))
    url = f"{scenario.service.url}/openapi.json{query}"
    scenario.import_document(UrlInput(url, allow_private=True), allow_private=True, chosen={"orders"})
    return url


@pytest.mark.parametrize("is_fresh", [False, True])
def test_sync_after_export_and_apply_merges_drift(scenario, is_fresh):
    import_orders(scenario)
    scenario.get_user_client("ada").patch("/tools/api__orders?publish=true", json={"tags": ["ours"]}).raise_for_status()
    scenario.service.set_responses("/openapi.json", MockResponse(build_document(build_parameter("state"))))
    scenario.import_document(None)
    exported = to_yaml(export_configuration())
    if is_fresh:
        delete_configuration()
    assert bool(scenario.apply_config(exported).differences) == is_fresh
    assert to_yaml(export_configuration()) == exported
    assert Source.objects.get(name="api").status.synced_at is not None

    scenario.service.set_responses(
        "/openapi.json", MockResponse(build_document(build_parameter("state"), summary="Lists all orders."))
    )
    report, draft = scenario.import_document(None), Tool.objects.get().spec
    assert (report.new, report.changed) == ([], ["api__orders"])
    assert (draft.tags, list(draft.parameters["properties"])) == (["ours"], ["state"])
    assert "all orders" in draft.description


def test_apply_resets_fields_that_exported_tool_omits(scenario):
    import_orders(scenario)
    exported = to_yaml(export_configuration())
    scenario.apply_config(tools=[{"name": "api__orders", "cache_ttl_s": 60}])
    scenario.apply_config(exported)
    assert to_yaml(export_configuration()) == exported


def test_export_hides_document_url_with_token(scenario):
    url = import_orders(scenario, "?token=document-secret")
    exported = to_yaml(export_configuration())
    assert "document-secret" not in exported and scenario.apply_config(exported).differences == []
    delete_configuration()
    with pytest.raises(ToolhubError, match="API_DOCUMENT_URL"):
        scenario.apply_config(exported)
    scenario.apply_config(exported, environment={"API_DOCUMENT_URL": url})
    assert scenario.import_document(None).imported == ["api__orders"]
    assert "document-secret" not in scenario.dump_database()


def test_export_round_trip_covers_every_kind_and_unpublished_tools(scenario):
    environment = {"CHAT_URL": f"{scenario.service.url}/chat"}
    code = 'def add(a: int):\n    """Adds."""\n    return a\n'
    scenario.apply_config(
        sources=[scenario.build_source(), {"name": "math", "kind": "python", "code": code}],
        tools=[make_read_tool(depends_on=[{"tool": "refund"}]), make_write_tool()],
        workflows=[{"name": "flow", "description": "Runs.", "steps": [{"id": "a", "tool": "get_order"}]}],
        rankings=[{"name": "default", "pinned": ["refund"]}],
        models=[{"name": "small", "source": "shop", "model": "small-1"}],
        teams=[{"name": "shopkeepers", "grants": [{"tools": ["refund"], "rights": ["edit"]}]}],
        channels=[{"name": "chat", "kind": "slack", "url": "${CHAT_URL}", "events": ["checkpoints"]}],
        roles=[{"name": "support", "grants": [{"tools": ["refund", "math__add"]}]}],
        agents=[{"name": "bot", "roles": ["support"], "owner": "ada"}],
        approval_policies=[{"name": "refunds", "tools": ["refund"]}],
        policies=[{"name": "limits", "tools": ["refund"], "rules": [{"name": "small", "require": "args.amount < 9"}]}],
        redaction_policies=[{"name": "staff", "tools": ["refund"], "patterns": {"staff_id": "E[0-9]{6}"}}],
        identity_providers=[{"name": "company", "issuer": "https://id.example.com", "audience": "hub"}],
        environment=environment,
    )
    for name in ("refund", "math__add"):
        scenario.get_user_client("ada").post(f"/tools/{name}/withdraw").raise_for_status()
    exported = export_configuration()
    assert {kind.section for kind in KINDS} <= exported.keys()
    assert scenario.apply_config(to_yaml(exported), prune=True).differences == []
    delete_configuration()
    scenario.apply_config(to_yaml(exported), environment=environment)
    assert export_configuration() == exported
    assert set(Tool.objects.filter(live=None).values_list("name", flat=True)) == {"refund", "math__add"}
