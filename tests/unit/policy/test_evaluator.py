import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.policies import ORDER_LOOKUP, MemoryInputs, make_policy
from toolhub.common.rules.engine import RuleError, compile_rule
from toolhub.policy.evaluator import MAX_FOR_EACH_ITEMS
from toolhub.policy.graph import build_history_request
from toolhub.policy.inputs import InputError

LOOKUPS = {
    "order": ORDER_LOOKUP,
    "customer": {"tool": "get_customer", "arguments": {"id": "subject.id"}},
    "parcels": {"tool": "get_parcel", "for_each": "variables.parcel_ids", "arguments": {"id": "item"}},
    "unused": {"tool": "get_weather"},
}
VARIABLES = {"parcel_ids": "lookups.order.parcel_ids", "limits": {"gold": 100}}


def respond(tool, arguments):
    return {
        "get_order": {"parcel_ids": ["p2", "p1", "p2"], "amount": 19.9, "secret": "s3cret"},
        "get_customer": {"tier": "gold"},
        "get_parcel": {"id": arguments.get("id")},
    }[tool]


def evaluate_rules(inputs, *rules, **arguments):
    return inputs.evaluate_policy(make_policy(*rules, lookups=LOOKUPS, variables=VARIABLES), order_id="A", **arguments)


def test_independent_lookups_share_a_round_and_identical_ones_run_once():
    inputs = MemoryInputs(respond)
    result = evaluate_rules(
        inputs, "lookups.parcels.map(p, p.id) == ['p2', 'p1', 'p2']", "variables.limits[lookups.customer.tier] == 100"
    )
    assert result.decision == "allow"
    assert inputs.rounds == [[("get_order", "A"), ("get_customer", "u1")], [("get_parcel", "p2"), ("get_parcel", "p1")]]


@pytest.mark.parametrize(
    "rule",
    [
        {"when": "args.amount > 10", "require": "lookups.order.amount > 0"},
        {"require": "args.amount < 10 || lookups.order.amount > 0"},
        {"require": "true", "message": "It costs {lookups.order.amount}."},
        {"tools": ["cancel_*"], "require": "lookups.order.amount > 0"},
    ],
)
def test_lookup_that_no_applicable_rule_needs_is_not_requested(rule):
    inputs = MemoryInputs(respond)
    assert (evaluate_rules(inputs, rule, amount=5).decision, inputs.rounds) == ("allow", [])


def test_every_violation_is_reported_and_deny_beats_approval():
    approval = {"require": "false", "on_violation": "require_approval"}
    result = evaluate_rules(MemoryInputs(respond), approval, "true", "false")
    assert (result.decision, [violation.rule.name for violation in result.violations]) == ("deny", ["r0", "r2"])
    assert evaluate_rules(MemoryInputs(respond), approval, "true").decision == "require_approval"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Order {args.order_id} costs {lookups.order.amount * 1.1}.", "Order A costs 21.89."),
        ("{variables.parcel_ids.unique().sort()} at {now}", "p1, p2 at 2027-01-01T00:00:00Z"),
        ("{{literal}} { {'a': '}'}['a'] }", "{literal} }"),
        ("{args.absent}", "?"),
        ("{args.text}", "{subject.id}"),
        ("", "The call breaks the rule “r0”."),
    ],
)
def test_message_renders_expressions(message, expected):
    result = evaluate_rules(MemoryInputs(respond), {"require": "false", "message": message}, text="{subject.id}")
    assert result.violations[0].message == expected


def test_unevaluable_rule_denies_without_quoting_lookup_data():
    rule = {"require": "variables.limits[lookups.order.secret] > 0", "on_violation": "require_approval"}
    [violation] = evaluate_rules(MemoryInputs(respond), rule).violations
    assert (violation.decision, violation.message) == ("deny", "The rule “r0” could not be checked.")
    assert "s3cret" in str(violation.error)


def test_failed_lookup_is_reported_through_variables_and_other_lookups():
    inputs = MemoryInputs(lambda tool, arguments: InputError("No answer.", retryable=True))
    [violation] = evaluate_rules(inputs, "size(lookups.parcels) == 0").violations
    assert (violation.message, violation.error.retryable) == ("The rule “r0” could not be checked. No answer.", True)


@pytest.mark.parametrize(
    ("count", "decision"), [(0, "allow"), (MAX_FOR_EACH_ITEMS, "allow"), (MAX_FOR_EACH_ITEMS + 1, "deny")]
)
def test_for_each_past_its_limit_denies_without_lookups(count, decision):
    inputs = MemoryInputs(lambda tool, arguments: {"parcel_ids": list(range(count))})
    assert evaluate_rules(inputs, "size(lookups.parcels) >= 0").decision == decision
    assert len(inputs.results) == 1 + count * (decision == "allow")


def test_variables_cannot_grow_without_bound():
    variables = {"v0": "args.text"} | {f"v{n + 1}": f"variables.v{n} + variables.v{n}" for n in range(45)}
    result = MemoryInputs().evaluate_policy(
        make_policy("size(variables.v45) > 0", variables=variables), text="x" * 9000
    )
    assert "larger than 16 MiB" in str(result.violations[0].error)


@pytest.mark.parametrize(
    ("text", "tools", "with_results"),
    [
        ("history.exists(c, c.status == 'success' && c.tool == 'a')", {"a"}, False),
        (
            "size(history.filter(c, c.tool in ['a', 'b'])) + size(history.map(c, c.tool == 'c', c.result)) > 0",
            {*"abc"},
            True,
        ),
        ("history.exists(c, c.tool == 'a' || c.status == 'error')", None, False),
        ("history.all(c, c.tool == 'a')", None, False),
        ("history.exists(c, c.tool == 'a') && size(history) > 1", None, False),
    ],
)
def test_history_request_is_narrowed_only_where_the_value_cannot_change(text, tools, with_results):
    assert build_history_request([text]) == (tools, with_results)


PREDICATES = st.recursive(
    st.sampled_from(
        ["c.tool == 'a'", "c.tool != 'b'", "c.tool in ['a', 'b']", "c.status == 'error'", "size(history) > 2"]
    ),
    lambda inner: st.tuples(inner, st.sampled_from(["&&", "||", "&& !"]), inner).map("({0[0]}) {0[1]}({0[2]})".format),
    max_leaves=4,
)
CALLS = st.fixed_dictionaries({"tool": st.sampled_from("abc"), "status": st.sampled_from(["success", "error"])})


@given(
    st.sampled_from(
        [
            "history.exists(c, {})",
            "history.all(c, {})",
            "history.exists_one(c, {})",
            "size(history.filter(c, {})) == 1",
            "size(history.map(c, {})) == 1",
        ]
    ),
    PREDICATES,
    st.lists(CALLS, max_size=4),
)
def test_narrowed_history_gives_the_same_decision_as_the_whole(template, predicate, history):
    rule = template.format(predicate)
    is_allowed = MemoryInputs(history=history).evaluate_policy(make_policy(rule)).decision == "allow"
    assert is_allowed == compile_rule(rule).evaluate_condition({"history": history})


def test_parse_json_reads_the_text_block_of_an_mcp_lookup():
    inputs = MemoryInputs(lambda tool, arguments: {"content": [{"type": "text", "text": '{"items": [{"n": 2}]}'}]})
    rule = "parse_json(lookups.order.content[0].text).items[0].n == 2"
    assert evaluate_rules(inputs, rule).decision == "allow"


@pytest.mark.parametrize("text", ["Not found", r'"u1\u0000x"'])
def test_parse_json_rejects_invalid_text(text):
    with pytest.raises(RuleError, match="needs JSON text"):
        compile_rule("parse_json(args.text)").evaluate_value({"args": {"text": text}})


def test_list_function_in_a_loop_is_charged_for_each_value():
    with pytest.raises(RuleError, match="iterations"):
        compile_rule("args.all(n, size((args + [n]).unique()) > 0)").evaluate_value({"args": list(range(3500))})
