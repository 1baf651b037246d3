import json
from xml.etree import ElementTree

import pytest

from benchmarks.airline.replay import POLICY_PATH
from tests.support.policies import ORDER_LOOKUP, make_policy
from toolhub.cli import build_parser
from toolhub.commands.policy_tests import run_policy_tests
from toolhub.common.errors import ToolhubError

FAILING_POLICY = """\
policies:
  - name: refunds
    tools: [refund]
    variables: {doubled: args.amount * 2.0}
    rules:
      - {name: small, require: variables.doubled < 10}
      - {name: positive, require: args.amount > 0}
    tests:
      - {name: passes, tool: refund, arguments: {amount: 4}, expect: {decision: allow}}
      - {name: "fails <&>", tool: refund, arguments: {amount: 6}, expect: {decision: allow}}
"""


def run_command(*arguments):
    try:
        run_policy_tests(build_parser().parse_args(["policy", "test", *map(str, arguments)]))
    except SystemExit as error:
        return error.code
    return 0


def test_airline_policy_passes_and_every_rule_is_violated_by_a_test(capsys):
    assert run_command(POLICY_PATH) == 0
    assert "Warning" not in capsys.readouterr().out


def test_failure_prints_difference_and_writes_junit(tmp_path, capsys):
    (tmp_path / "team").mkdir()
    (tmp_path / "team/refunds.yml").write_text(FAILING_POLICY.replace("\n", "\r\n"), encoding="utf-8-sig")
    assert run_command(tmp_path, "--junit", tmp_path / "report.xml") == 1
    assert capsys.readouterr().out.replace(f"{tmp_path}/", "").splitlines() == [
        "ok   refunds: passes",
        "FAIL refunds: fails <&>",
        "     team/refunds.yml:10: policies[0].tests[1]: The decision is deny, but allow was expected.",
        "       variable doubled = 12.0",
        "       rule small: violated (The call breaks the rule “small”.)",
        "       rule positive: passed",
        "Warning: no test of refunds violates: positive",
        "1 passed, 1 failed.",
    ]
    cases = ElementTree.parse(tmp_path / "report.xml").findall("testsuite/testcase")
    assert [(case.get("name"), len(case)) for case in cases] == [("passes", 0), ("fails <&>", 1)]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "Give the result of get_order for"),
        ({"lookups": {"order": {}}}, "could not be evaluated"),
        ({"tool": "get_order"}, "The decision is allow, but deny was expected."),
    ],
)
def test_expected_denial_does_not_pass_by_accident(tmp_path, capsys, fields, expected):
    test = {"name": "t", "tool": "refund", "arguments": {"order_id": "A"}, "expect": {"decision": "deny"}, **fields}
    policy = make_policy("lookups.order.is_paid", lookups={"order": ORDER_LOOKUP}, tests=[test])
    (path := tmp_path / "policy.json").write_text(json.dumps({"policies": [policy]}))
    assert (run_command(path), expected in capsys.readouterr().out) == (1, True)


def test_directory_without_policies_is_an_error(tmp_path):
    with pytest.raises(ToolhubError, match="no “policies:” section"):
        run_command(tmp_path)
