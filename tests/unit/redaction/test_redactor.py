import copy
import json
import random
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import msgspec
import pytest

from toolhub.redaction.detection.redactor import DETECTORS, Redactor, format_label, validate_pattern

REDACTOR = Redactor(DETECTORS, ["dateOfBirth", "住址"], {"employee_id": "E[0-9]{6}"})


def format_mask(type_name, original):
    return f"[{format_label(type_name)}]"


def mask_value(value, redactor=REDACTOR):
    return redactor.redact_value(value, format_mask)


def test_replace_receives_configured_name_and_original():
    calls = []
    value = {"DATE_OF-BIRTH": {"year": 1990}, "note": "E123456 is ａ@example.com"}
    REDACTOR.redact_value(value, lambda *arguments: calls.append(arguments) or "")
    assert calls == [("dateOfBirth", {"year": 1990}), ("employee_id", "E123456"), ("email", "ａ@example.com")]


@pytest.mark.parametrize("value", [None, "", "[EMAIL]", "[secret]", "[DATEOFBIRTH_k3x9abcd12]", "[DOB_23x9abcd12]"])
def test_empty_or_redacted_field_is_unchanged(value):
    document = [{"date_of_birth": value}, json.dumps({"date_of_birth": value})]
    assert mask_value(document) is document


@pytest.mark.parametrize("redactor", [REDACTOR, Redactor(DETECTORS)])
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"phone": "5551234567", "id": "5551234567"}, {"phone": "[PHONE]", "id": "5551234567"}),
        ({"homePhone": 5551234567, "phone_id": 5551234567}, {"homePhone": "[PHONE]", "phone_id": 5551234567}),
        ({"phones": [{"number": 5551234, "id": 5551234}]}, {"phones": [{"number": "[PHONE]", "id": 5551234}]}),
        ({"card_number": Decimal(4111111111111111)}, {"card_number": "[CREDIT_CARD]"}),
        ({"SSN": 536221234.0}, {"SSN": "[US_SSN]"}),
        ({"身份证号": 110105491231002}, {"身份证号": "[CN_RESIDENT_ID]"}),
        ({"order_id": "4111111111111111", "n": 4111111111111111, "version": "1.2.3.4"}, None),
    ],
)
def test_key_is_a_cue(redactor, value, expected):
    assert mask_value(value, redactor) == (expected or value)
    text = msgspec.json.Encoder(decimal_format="number").encode(value).decode()
    assert json.loads(mask_value(text, redactor)) == (expected or value)


def test_colliding_keys_keep_every_entry():
    value = {"a@example.com": 1, "[EMAIL]": 2, "b@example.com": 3}
    assert mask_value(value) == {"[EMAIL] (2)": 1, "[EMAIL]": 2, "[EMAIL] (3)": 3}
    assert sorted(json.loads(mask_value(json.dumps(value))).values()) == [1, 2, 3]


def test_nested_json_keeps_formatting_and_duplicate_keys():
    text = '{ "to":"a@example.com", "to" : 1.10,\n "x": "\\u00e9", "住址": [1, {"a": "}"}] }\n{"n": 1e3}'
    assert mask_value(
        text
    ) == '{ "to":"[EMAIL]", "to" : 1.10,\n "x": "\\u00e9", "住址": "[住址]" }\n{"n": 1e3}'.replace("[住址]", "[FIELD]")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('Error: {"date_of_birth": "1990-01-02", "a": 1}', 'Error: {"date_of_birth": "[DATEOFBIRTH]", "a": 1}'),
        ('{"date_of_birth": {"year": 19', '{"date_of_birth": [DATEOFBIRTH]'),
    ],
)
def test_field_of_embedded_json_is_masked(text, expected):
    assert mask_value([text], Redactor(fields=["dateOfBirth"])) == [expected]


def test_pattern_matches_decoded_text_but_not_placeholders():
    redactor = Redactor(patterns={"code": "^E[0-9]{6}$", "word": "[A-Z]{5}|k3x9", "badge": "B[0-9]{3}"})
    value = ["E123456", "Ｅ１２３４５６", "[EMAIL] [PHONE_k3x9abcd12]", "[B123]"]
    assert mask_value(value, redactor) == ["[CODE]", "[CODE]", value[2], "[[BADGE]]"]


def test_structs_tuples_and_surrogates_are_scanned():
    class Contact(msgspec.Struct):
        address: str

    value = (Contact("a@example.com"), "\ud800 E123456 a@example.com")
    assert mask_value(value) == [{"address": "[EMAIL]"}, "\ud800 [EMPLOYEE_ID] [EMAIL]"]
    assert mask_value(value, Redactor(["email"]))[1] == "\ud800 E123456 [EMAIL]"


def build_value(generator, secret, depth):
    if depth == 0:
        return generator.choice(["", "a\n", '"', "é\t", "\\ ", "中"]) + secret + generator.choice(["", "\r\n", "。"])
    child = build_value(generator, secret, depth - 1)
    return generator.choice([[1, child], {"a": child, "b": None}, json.dumps([child]), json.dumps({"a": child})])


def test_random_values_are_redacted_once_and_not_mutated():
    redactor = Redactor(DETECTORS)

    def check_seed(seed):
        generator = random.Random(seed)
        secret = generator.choice(["ada@example.com", "4111111111111111", "415-555-0123", "203.0.113.7", "536-22-1234"])
        value = build_value(generator, secret, generator.randrange(6))
        original = copy.deepcopy(value)
        masked = mask_value(value, redactor)
        assert secret not in json.dumps(masked)
        assert value == original
        assert mask_value(masked, redactor) is masked

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(check_seed, range(400)))


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        ("(", "RE2"),
        (r"(a)\1", "RE2"),
        ("a*", "empty"),
        (r"\b", "empty"),
        (r"\pL{900}", "pattern"),
        ("\ud800", "surrog"),
    ],
)
def test_validate_pattern_explains_rejection(pattern, reason):
    assert reason in validate_pattern(pattern)


def test_pattern_with_nested_quantifiers_terminates():
    assert validate_pattern("(a+)+b") is None
    assert Redactor(patterns={"nested": "(a+)+b"}).find_spans("a" * 100_000) == []


@pytest.mark.parametrize(
    ("name", "label"), [("dateOfBirth", "DATEOFBIRTH"), ("2fa-code", "FA_CODE"), ("住址", "FIELD")]
)
def test_format_label(name, label):
    assert format_label(name) == label
