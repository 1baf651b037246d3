import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolhub.common.rules.batched_loops import BatchedEvaluator, EvaluationError
from toolhub.common.rules.engine import RuleError, _get_environment, compile_rule

ROWS = [{"id": index, "ok": True, "tags": ["a", "b"]} for index in range(25_000)]
VARIABLES = {"result": {"owner": "u1", "rows": ROWS, "groups": [{"rows": ROWS}, {"rows": []}]}, "subject": {"id": "u1"}}


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("result.rows.exists(r, !r.ok)", False),
        ("result.rows.exists(r, r.id == 24999)", True),
        ("result.rows.all(r, r.ok && result.owner == subject.id && r.id < size(result.rows))", True),
        ("result.rows.exists_one(r, r.id % 20000 == 1)", False),
        ("size(result.rows.filter(r, r.ok).map(r, r.id))", 25_000),
        ("result.rows.map(r, r.id % 12000 == 0, r.id)", [0, 12_000, 24_000]),
        ("result.rows.all(r, r.tags.exists(t, t == 'b'))", True),
        ("result.groups.map(g, g.rows.exists(r, r.id == 24999))", [True, False]),
        ("result.rows.all(r, r.ok) && (!has(result.absent) || result.absent.all(x, x))", True),
        ("result.rows.exists(r, r.id == 24999 || r.absent)", True),
    ],
)
def test_rule_evaluates_loops_over_more_than_10000_items(rule, expected):
    assert compile_rule(rule).evaluate_value(VARIABLES) == expected


def test_batched_rule_reports_original_error():
    with pytest.raises(RuleError, match="absent"):
        compile_rule("result.rows.all(r, r.ok) && result.rows.all(r, r.id < 24000 || r.absent)").evaluate_value(
            VARIABLES
        )


@pytest.mark.parametrize("rule", ["result.all(a, result.all(b, a + b >= 0))", "result.all(a, a in result || true)"])
def test_quadratic_rule_exceeds_iteration_limit(rule):
    with pytest.raises(RuleError, match="iterations"):
        compile_rule(rule).evaluate_value({"result": list(range(12_000))})


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(
        [
            "result.all(r, r.all(x, 6 / x > args.n))",
            "result.exists(r, r.exists(r, r == args.n)) ? 'yes' : 'no'",
            "result.exists_one(r, size(r) == args.n)",
            "result.map(r, {'sum': r.filter(x, x > args.n), 'n': [args.n]})",
            "result.filter(r, result.exists(result, size(result) > size(r)))",
            "args.all(key, key == 'n') && result.all(r, type(r) == list && r[0] != 2)",
            "result.map(r, strings.quote(string(size(r) + args.n))).join(',')",
        ]
    ),
    st.lists(st.lists(st.integers(0, 3), max_size=3), max_size=4),
    st.integers(0, 3),
)
def test_batched_evaluation_matches_runtime(text, rows, number):
    rule, variables = compile_rule(text), {"result": rows, "args": {"n": number}}
    evaluator = BatchedEvaluator(_get_environment(), rule.expression, variables)
    try:
        expected = rule.evaluate_value(variables)
    except RuleError:
        with pytest.raises(EvaluationError):
            evaluator.evaluate_expression()
    else:
        assert evaluator.evaluate_expression() == expected
