"""Numbers keep their value in JSON, YAML, digests and rules."""

import json
import operator
import random
from decimal import Decimal

import pytest

from toolhub.common import strict_json
from toolhub.common.canonical_json import encode_canonical_json
from toolhub.common.documents import Document, to_yaml
from toolhub.common.exact_json import decode_json, encode_json, insert_placeholders, resolve_placeholders
from toolhub.common.rules.engine import RuleError, compile_rule
from toolhub.common.schemas import Validator
from toolhub.upstreams.http.decoding import decode_body

COMPARISONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, ">=": operator.ge, ">": operator.gt}


def parse_exactly(text):
    return json.loads(text, parse_float=Decimal, parse_int=Decimal)


def generate_literal(generator):
    def generate_digits(max_length):
        return "".join(generator.choices("0123456789", k=generator.randint(1, max_length)))

    if generator.random() < 0.3:
        return repr(generator.uniform(-1, 1) * 10 ** generator.randint(-20, 20))
    integer_part = generator.choice(["", "-"]) + str(int(generate_digits(generator.choice([1, 8, 25]))))
    fraction = generator.choice(["", f".{generate_digits(8)}", f".{generate_digits(25)}"])
    exponent = generator.choice(["", "", f"e{generator.randint(-450, 250)}", f"E+{generator.randint(0, 30)}"])
    return integer_part + fraction + exponent


def evaluate_rule(rule, **variables):
    return compile_rule(rule).evaluate_value({name: decode_json(text) for name, text in variables.items()})


def test_random_literals_round_trip_through_every_codec():
    generator = random.Random(15)
    for _ in range(2000):
        text = "[" + ", ".join(generate_literal(generator) for _ in range(generator.randint(1, 4))) + "]"
        value = strict_json.loads(text)
        outputs = [
            encode_json(value),
            encode_json(decode_json(text)),
            encode_json(decode_json(text + " " * 500)),
            encode_json(decode_body(text.encode(), "application/json", None)[0]),
            encode_json(Document(to_yaml(value).encode(), "numbers.yaml").value),
            resolve_placeholders(json.dumps(insert_placeholders(value)).encode()),
            encode_canonical_json(value),
        ]
        assert [parse_exactly(output) for output in outputs] == [parse_exactly(text)] * len(outputs), text


def test_round_trippable_literal_decodes_as_float():
    values = decode_json("[0.10, 1e2, 0.30000000000000004, 1.500000000000000000000, 0e-999, 5e-324]")
    assert {type(value) for value in values} == {float}


def test_number_beyond_double_range_keeps_value():
    assert decode_json("[1e999, 1.5, 1e99999999999999999999]") == [Decimal("1e999"), 1.5, "1e99999999999999999999"]


def test_canonical_form_depends_on_value_only():
    assert encode_canonical_json(
        decode_json('{"b": [5.0, 1e22, 1e-7], "a": 0.10}')
    ) == b'{"a":0.1,"b":[5,1%b,1e-7]}' % (b"0" * 22)
    assert encode_canonical_json(decode_json("99999999999999.99")) != encode_canonical_json(
        decode_json("99999999999999.98")
    )
    assert encode_canonical_json(decode_json("99999999999999.990")) == encode_canonical_json(
        decode_json("9.999999999999999e13")
    )
    assert encode_canonical_json(decode_json("9007199254740993.0")) == encode_canonical_json(9007199254740993)


def test_schema_bounds_and_enums_are_exact():
    schema = Document(b"properties: {a: {maximum: 500}, b: {enum: [99999999999999.99]}}", "tool.yaml").value
    validator = Validator(schema)
    assert validator.find_problems(decode_json('{"a": 499.9999999999999999, "b": 99999999999999.99}')) == []
    problems = validator.find_problems(decode_json('{"a": 500.0000000000000001, "b": 99999999999999.98}'))
    assert [problem.message for problem in problems] == ["must be at most 500.", "must be one of 99999999999999.99."]


def test_comparison_is_exact_or_fails():
    generator = random.Random(16)
    decided_count = 0
    for _ in range(1000):
        limit = Decimal(generator.randint(-999, 999)) / 10
        left, right = (limit + generator.randint(-3, 3) * Decimal(10) ** -generator.randint(11, 20) for _ in range(2))
        symbol, compare = generator.choice(list(COMPARISONS.items()))
        for operand, number in ((f"{limit:.1f}", limit), ("args.b", right)):
            try:
                result = evaluate_rule(f"args.a {symbol} {operand}", args=f'{{"a": {left}, "b": {right}}}')
            except RuleError:
                continue
            decided_count += 1
            assert result == compare(left, number) == compare(float(left), float(number)), (left, symbol, number)
    assert decided_count > 1000


@pytest.mark.parametrize(
    ("rule", "amount"),
    [
        ("args.amount <= 500", "500.0000000000000001"),
        ("args.amount * 2.0 <= 1000.0", "500.0000000000000001"),
        ("args.amount >= 500", "499.99999999999999999"),
        ("args.amount > 0", "1e-400"),
        ("'pay ' + string(args.amount)", "99999999999999.99"),
    ],
)
def test_rule_fails_when_rounding_changes_its_result(rule, amount):
    with pytest.raises(RuleError, match="a double cannot hold"):
        evaluate_rule(rule, args=f'{{"amount": {amount}}}')


def test_rule_reads_and_returns_long_numbers():
    text = '{"a": 99999999999999.99, "id": 123456789012345678901234567890, "b": [1.%s1, 1.%s2, 1.%s3, 1.0]}' % (
        ("0" * 20,) * 3
    )
    assert evaluate_rule("result.a > 500 && !has(result.error)", result=text) is True
    assert evaluate_rule("result", result=text) == decode_json(text)


def test_seventeen_digit_double_equals_shortest_form():
    assert evaluate_rule(
        "args.amount <= lookup.total", args='{"amount": 19.99}', lookup='{"total": 19.989999999999998}'
    )
