from pathlib import Path

import pytest

from audit.models import Change
from registry.models import Source, Tool
from tests.support.scenario import make_read_tool, make_write_tool
from toolhub.common.documents import to_yaml
from toolhub.common.errors import ToolhubError
from toolhub.configuration.export import export_configuration
from toolhub.demo import agent

DEMO = Path(agent.__file__).with_name("shop.yaml")
ENVIRONMENT = {"SHOP_URL": "https://shop.example", "SHOP_TOKEN": "demo-token-123"}


def list_differences(report):
    return [(difference.kind.section, difference.name) for difference in report.differences]


def test_export_and_apply_round_trip(scenario):
    scenario.apply_config(DEMO.read_text(), environment=ENVIRONMENT)
    exported = scenario.toolhub.run_command("export").stdout
    assert "demo-token-123" not in exported and "Bearer ${SHOP_TOKEN}" in exported
    assert (
        list_differences(scenario.apply_config(exported))
        == list_differences(scenario.apply_config(DEMO.read_text(), environment=ENVIRONMENT))
        == []
    )
    scenario.apply_config(users=[{"name": "ada", "groups": ["admins"]}], prune=True)
    assert not Source.objects.exclude(name="workflows").exists()
    scenario.apply_config(exported, environment=ENVIRONMENT)
    assert to_yaml(export_configuration()) == exported


def test_apply_error_reports_location_and_changes_nothing(scenario, tmp_path):
    text = DEMO.read_text().replace("when: totals.refunded > 500", "when: args.ammount + totals.refunded > 500")
    line = text[: text.index("args.ammount")].count("\n") + 1
    (tmp_path / "hub.yaml").write_text(text)
    changes = Change.objects.count()
    result = scenario.toolhub.run_command("apply", str(tmp_path / "hub.yaml"), check=False, **ENVIRONMENT)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.splitlines() == [
        f"{tmp_path}/hub.yaml:{line}: approval_policies[0].when: args has no field “ammount”. Did you mean “amount”?",
        "Nothing was changed.",
    ]
    assert (Source.objects.count(), Change.objects.count()) == (0, changes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must hold sections"),
        ("tool: []", "hub.yaml:1: tool: .*Did you mean “tools”"),
        ("roles: {name: a}", "must be a list"),
        ("roles:\n- name: a\n- name: a", r"hub.yaml:3: roles\[1\].name: is used twice"),
        (
            "roles:\n- name: a\n  grants:\n  - tools: ['*']\n    require: # args.ok",
            "hub.yaml:5: .*require: has no value",
        ),
        (
            "sources:\n- name: a\n  base_url: https://a.example\n  headers: {X-Key: '${UNSET}'}",
            r"hub.yaml:4: .*\$\{UNSET\}",
        ),
        ("sources:\n- name: a\n  base_url: a.example", "must be a full address"),
        ("sources:\n- name: a\n  base_url: http://169.254.1.1", "never allowed"),
        ("agents:\n- {name: a, owner: adda}", "Did you mean “ada”"),
    ],
)
def test_apply_rejects_invalid_file(scenario, text, message):
    with pytest.raises(ToolhubError, match=message):
        scenario.apply_config(text.encode())


def test_dry_run_prints_diff_and_changes_nothing(scenario, tmp_path):
    scenario.setup_agent(make_read_tool())
    (tmp_path / "hub.yaml").write_text(to_yaml({"tools": [make_read_tool(description="New."), make_write_tool()]}))
    output = scenario.toolhub.run_command("apply", str(tmp_path / "hub.yaml"), "--dry-run").stdout
    assert all(line in output for line in ("~ tool get_order", "+description: New.", "+ tool refund"))
    assert [(tool.name, tool.latest_number) for tool in Tool.objects.all()] == [("get_order", 1)]


def test_overwriting_console_edit_requires_force(scenario):
    scenario.setup_agent(make_read_tool())
    scenario.get_user_client("ada").patch("/tools/get_order?publish=true", json={"description": "From the console."})
    with pytest.raises(ToolhubError, match=r"ada changed “get_order” outside this file.*--force"):
        scenario.apply_config(tools=[make_read_tool()])
    assert list_differences(scenario.apply_config(tools=[make_read_tool()], force=True)) == [("tools", "get_order")]
    assert list_differences(scenario.apply_config(tools=[make_read_tool(description="Again.")])) == [
        ("tools", "get_order")
    ]


def test_file_matching_console_edit_regains_ownership(scenario):
    scenario.setup_agent(make_read_tool())
    scenario.get_user_client("ada").patch("/agents/bot", json={"description": "Edited."})
    assert list_differences(scenario.apply_config(to_yaml(export_configuration()))) == []
    assert list_differences(scenario.apply_config(agents=[{"name": "bot"}])) == [("agents", "bot")]


def test_prune_removes_only_what_apply_created(scenario):
    scenario.setup_agent(make_read_tool("a", fallback={"tool": "b"}), make_read_tool("b", fallback={"tool": "a"}))
    scenario.get_user_client("ada").post("/tools", json=make_read_tool("by_hand")).raise_for_status()
    users = [{"name": "ada", "groups": ["admins"]}]
    with pytest.raises(ToolhubError, match="still used by: tool by_hand"):
        scenario.apply_config(users=users, prune=True)
    scenario.apply_config(users=users, sources=[scenario.build_source()], prune=True)
    assert [tool.name for tool in Tool.objects.all()] == ["by_hand"]


def test_secret_change_is_recorded_without_value(scenario):
    source = scenario.build_source(headers={"Authorization": "Bearer ${TOKEN}"})
    scenario.apply_config(sources=[source], environment={"TOKEN": "first-token"})
    assert list_differences(scenario.apply_config(sources=[source], environment={"TOKEN": "second-token"})) == [
        ("sources", "shop")
    ]
    assert Change.objects.first().after["secrets_replaced"] == ["TOKEN"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["apply", "/no/such.yaml"], "No such file"), (["key", "create", "--agent", "boot"], "Did you mean “bot”?")],
)
def test_failing_command_prints_one_line_error(scenario, arguments, message):
    scenario.setup_agent(make_read_tool())
    result = scenario.toolhub.run_command(*arguments, check=False)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines()), message in result.stderr) == (
        1,
        "",
        1,
        True,
    )


def test_apply_prints_no_sign_in_link(scenario, tmp_path):
    (tmp_path / "users.yaml").write_text("users: [{name: nina, groups: [reviewers]}]")
    result = scenario.toolhub.run_command("apply", str(tmp_path / "users.yaml"))
    assert (result.stdout, result.stderr.splitlines()) == (
        "+ user nina\n",
        ["Applied 1 change.", "To let nina choose a password, run: toolhub sign-in-link nina"],
    )
