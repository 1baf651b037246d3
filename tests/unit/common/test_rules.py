import posixpath
from datetime import UTC, datetime
from pathlib import PurePosixPath
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolhub.common.rules.engine import RuleError, coerce_numbers_for_rules, compile_rule
from toolhub.common.rules.lint import build_scope, lint_rule
from toolhub.common.shapes import Shape

ARGUMENTS = Shape(
    {
        "type": "object",
        "properties": {
            "user_id": {"type": "integer"},
            "amount": {"type": "number"},
            "state": {"type": "string", "enum": ["paid", "shipped"]},
            "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
            "extra": {"type": "object", "additionalProperties": True},
        },
        "$defs": {"line": {"type": "object", "properties": {"sku": {"type": "string"}, "price": {"type": "number"}}}},
    }
)


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("args.amout > 5", "Did you mean “amount”?"),
        ("args['amout'] > 5", "Did you mean “amount”?"),
        ("args.lines.all(line, line.prize < 5)", "Did you mean “price”?"),
        ("args.lines[0].skus == 'a'", "Did you mean “sku”?"),
        ("args.user_id == subject.id", "Write string(args.user_id)"),
        ("subject.id != args.user_id", "Write string(args.user_id)"),
        ("args.amount > '5'", "without quotes"),
        ("args.amount * 2 > 100", "as in 2.0"),
        ("args.amount + args.user_id > 1", "double()"),
        ("args.amount * 2.0 > 100", "as in 2.0"),
        ("args.state == 'payed'", "Did you mean “paid”?"),
        ("args.state in ['paid', 'shiped']", "Did you mean “shipped”?"),
        ("args.state != null", "has(args.state)"),
        ("args.amount", "true or false is needed"),
        ("args.amount > 1 && args.state", "true or false is needed"),
        ("amount > 5", "args.NAME"),
        ("arg.amount > 5", "Did you mean “args”?"),
        ("args.amount = 5", "Write == to compare"),
        ("args.amount > 1 and args.amount < 5", "&& for “and”"),
        ("args.state.matches('(')", "pattern cannot be used"),
        ("args.lines.contains('a')", "item in list"),
        ("result.user_id == subject.id", "not available"),
        ("subject.ID == 'a'", "Did you mean “id”?"),
        ("agent.nam == 'a'", "Did you mean “name”?"),
    ],
)
def test_lint_explains_invalid_rule(rule, advice):
    assert advice in " ".join(finding.message for finding in lint_rule(rule, build_scope(ARGUMENTS)))


@pytest.mark.parametrize(
    "rule",
    [
        "string(args.user_id) == subject.id",
        "args.amount > 5 && args.amount <= 500.5",
        "args.amount * 2.0 > 100.0",
        "args.lines.all(line, line.price < 100 && line.sku.startsWith('A'))",
        "!has(args.state) || args.state in ['paid']",
        "args.extra.anything == subject.tier",
        "'support' in agent.roles && now.getHours('UTC') < 24",
        "size(args.lines) <= 3",
    ],
)
def test_lint_accepts_valid_rule(rule):
    assert lint_rule(rule, build_scope(ARGUMENTS)) == []


def test_schema_number_is_double_at_any_depth():
    variables = {"args": coerce_numbers_for_rules({"amount": 5, "user_id": 7, "lines": [{"price": 2}]}, ARGUMENTS)}
    assert compile_rule(
        "args.amount / 2.0 == 2.5 && args.user_id % 2 == 1 && args.lines[0].price * 1.5 == 3.0"
    ).evaluate_condition(variables)


def test_large_integer_is_compared_exactly():
    variables = {"args": coerce_numbers_for_rules({"amount": 2**53 + 1}, ARGUMENTS)}
    assert not compile_rule("args.amount <= 9007199254740992").evaluate_condition(variables)


@pytest.mark.parametrize("rule", ["args.missing == 1", "args.n", "args.n / 0 == 1", "args.n != 1 && args.missing"])
def test_non_boolean_result_raises_rule_error(rule):
    with pytest.raises(RuleError):
        compile_rule(rule).evaluate_condition({"args": {"n": 2}})


def test_size_counts_characters():
    assert compile_rule("size(args.text) == 2").evaluate_condition({"args": {"text": "订单"}})


@given(
    st.lists(st.sampled_from(["srv", "notes", "notes2", "..", ".", "", "a", "%2e%2e", "..\\x", "~"]), max_size=6),
    st.booleans(),
)
def test_path_within_rejects_traversal(segments, starts_inside):
    path = "/srv/notes/" * starts_inside + "/".join(segments)
    if compile_rule("path_within(args.path, '/srv/notes/')").evaluate_condition({"args": {"path": path}}):
        for variant in (path, unquote(path), path.replace("\\", "/")):
            assert PurePosixPath("/" + posixpath.normpath(variant).lstrip("/")).is_relative_to("/srv/notes")
    else:
        assert not starts_inside or ".." in unquote(path)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("[0.1, 0.2].sum() == 0.3 && [1, 2].sum() == 3 && [1, 0.5].sum() == 1.5 && [].sum() == 0", True),
        ("[[2, 3, 1].min(), [2, 3, 1].max(), [2, 3, 1].first(), [2, 3, 1].last()]", [1, 3, 2, 1]),
        ("args.rows.sortBy(r, -r.id).first().id", 2999),
        ("args.rows.map(r, [r.id % 2]).flatten().unique().sort().reverse()", [1, 0]),
        ("args.rows.map(r, parse_time('2027-03-01') + duration(string(r.id) + 's')).max().getMinutes()", 49),
        ("args.rows.all(r, now - parse_time('2027-03-01') > duration(string(r.id) + 's'))", True),
        ("parse_time('2027-03-01') == timestamp('2027-03-01T00:00:00Z')", True),
        ("parse_time('2027-07-01 12:00', 'Europe/Paris') == timestamp('2027-07-01T10:00:00Z')", True),
        ("parse_time('2027-07-01T12:00+08:00', 'Europe/Paris') == timestamp('2027-07-01T04:00:00Z')", True),
    ],
)
def test_helper_function_returns_expected_value(rule, expected):
    variables = {"args": {"rows": [{"id": index} for index in range(3000)]}, "now": datetime(2028, 1, 1, tzinfo=UTC)}
    assert compile_rule(rule).evaluate_value(variables) == expected


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("[].first()", "not empty"),
        ("[true].sum()", "list of numbers"),
        ("parse_time('2027-01-01', 'Mars/Base')", "Europe/Paris"),
        ("timestamp('2027-01-01T12:00:00')", "use parse_time"),
        ("args.numbers[0] * 1.5", "Convert with double"),
        ("[1].distinct()", "write unique"),
        ("[args].all(a, a.numbers.all(n, n in a.numbers))", "iterations"),
        ("lists . range(9)", "not available"),
        ("args.numbers.all(n, n in args.numbers)", "iterations"),
        ("args.numbers.exists(n, args.text.contains(string(n)))", "iterations"),
        ("args.text.replace('x', args.text)", "128 MiB"),
        ("['ab']" + ".map(a, a + a)" * 28, "128 MiB"),
    ],
)
def test_invalid_or_costly_rule_raises_rule_error(rule, advice):
    text = "x" * 1_000_000 if "text" in rule else ""
    with pytest.raises(RuleError, match=advice):
        compile_rule(rule).evaluate_value({"args": {"numbers": list(range(9000)), "text": text}})


@pytest.mark.parametrize(
    ("rule", "expected"), [("true &&\n args.amout > 5", "args.amout"), ("true &&\n amount > 5", "amount")]
)
def test_diagnostic_has_span(rule, expected):
    [diagnostic] = lint_rule(rule, build_scope(ARGUMENTS))
    assert rule[slice(*diagnostic.span)] == expected
