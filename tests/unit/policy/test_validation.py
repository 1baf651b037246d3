import pytest

from registry.selectors import Catalogue
from registry.specs import ToolSpec
from tests.support.policies import ORDER_LOOKUP, make_policy
from tests.support.scenario import make_read_tool, make_write_tool
from toolhub.common.errors import Invalid
from toolhub.policy.specs import BusinessPolicySpec
from toolhub.policy.validation import validate_offline, validate_tool_names

TOOLS = [make_read_tool(required=["order_id"]), make_write_tool(), make_write_tool("notify", properties={"text": {}})]
CATALOGUE = Catalogue({tool["name"]: ToolSpec.parse(tool) for tool in TOOLS})
ORDER = {"order": ORDER_LOOKUP}
TEST = {"name": "t", "tool": "refund", "expect": {"decision": "allow"}}


def list_problems(document):
    try:
        spec = BusinessPolicySpec.parse(document)
    except Invalid as error:
        return error.problems
    return [*validate_offline(spec, CATALOGUE), *validate_tool_names(spec, CATALOGUE)]


@pytest.mark.parametrize(
    ("document", "location", "advice"),
    [
        (make_policy("args.amout > 1"), "rules[0].require", "Did you mean “amount”?"),
        (make_policy("lookups.ordr.ok", lookups=ORDER), "rules[0].require", "Did you mean “order”?"),
        (make_policy("lookups.order.ok"), "rules[0].require", "not available"),
        (make_policy("variables.totl > 1", variables={"total": 5}), "rules[0].require", "Did you mean “total”?"),
        (make_policy("variables.a > 1", variables={"a": "args.order_id"}), "rules[0].require", "cannot be compared"),
        (make_policy("variables.a", variables={"a": "args.nope"}), "variables.a", "no field “nope”"),
        (make_policy("history.exists(c, c.stauts == 'x')"), "rules[0].require", "Did you mean “status”?"),
        (make_policy("history.filter(c, true).last().status == 'succes'"), "rules[0].require", "“success”?"),
        (make_policy("!history.exists(c, c.tool == 'refnd')"), "rules[0].require", "Did you mean “refund”?"),
        (
            make_policy("variables.a", variables={"a": "history.exists(c, true || c.tool in ['refund', 'notfy'])"}),
            "variables.a",
            "Did you mean “notify”?",
        ),
        (
            make_policy("history.filter(c, c.tool == 'refund').map(c, c.arguments.amont).sum() < 5"),
            "rules[0].require",
            "Did you mean “amount”?",
        ),
        (make_policy("[1].summ() > 0"), "rules[0].require", "Did you mean “sum”?"),
        (make_policy("has(lookups.order)", lookups=ORDER), "rules[0].require", "lookups.NAME"),
        (make_policy("size(lookups) > 0", lookups=ORDER), "rules[0].require", "lookups.NAME"),
        (make_policy({"require": "true", "message": "{args.ordr_id}"}), "rules[0].message", "“order_id”?"),
        (make_policy({"require": "true", "message": "a {b"}), "rules[0].message", "not closed"),
        (make_policy({"require": "true", "mesage": ""}), "rules[0].mesage", "“message”?"),
        (make_policy({"require": "true", "tools": ["refnd"]}), "rules[0].tools[0]", "“refund”?"),
        (make_policy("true", {"name": "r0", "require": "true"}), "rules[1].name", "used twice"),
        (make_policy("args.amount > 1", tools=["refund", "notify"]), "rules[0].require", "for notify"),
        (make_policy("true", lookups={"a": {"tool": "refund"}}), "lookups.a.tool", "read-only"),
        (make_policy("true", lookups={"a": {"tool": "get_order"}}), "lookups.a.arguments.order_id", "required"),
        (
            make_policy("true", lookups={"a": {"tool": "get_order", "arguments": {"order_id": "item"}}}),
            "lookups.a.arguments.order_id",
            "“item” is not available",
        ),
        (
            make_policy(
                "true", lookups={"a": ORDER_LOOKUP | {"for_each": "variables.b"}}, variables={"b": "lookups.a"}
            ),
            "variables.b",
            "variables.b → lookups.a → variables.b",
        ),
        (make_policy("true", tests=[TEST | {"now": "tomorrow"}]), "tests[0].now", "must be a time"),
        (make_policy("true", tests=[TEST | {"tool": "refnd"}]), "tests[0].tool", "“refund”?"),
        (
            make_policy("true", lookups=ORDER, tests=[TEST | {"lookups": {"ordr": 1}}]),
            "tests[0].lookups.ordr",
            "“order”?",
        ),
        (
            make_policy("true", tests=[TEST | {"expect": {"decision": "deny", "violations": ["r1"]}}]),
            "tests[0].expect.violations[0]",
            "not a rule",
        ),
    ],
)
def test_invalid_policy_is_rejected_with_its_location(document, location, advice):
    [problem] = list_problems(document)
    assert (problem.location, advice in problem.message) == (location, True), problem


def test_definition_needs_to_fit_only_the_tools_of_the_rules_that_use_it():
    rules = [{"tools": ["refund"], "require": "variables.is_small"}, "!has(args.text) || size(args.text) < 9"]
    assert (
        list_problems(make_policy(*rules, tools=["refund", "notify"], variables={"is_small": "args.amount < 5"})) == []
    )
