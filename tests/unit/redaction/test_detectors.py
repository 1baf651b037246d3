import random

import pytest
from stdnum import luhn

from toolhub.redaction.detection.identifiers import has_luhn_checksum
from toolhub.redaction.detection.redactor import DETECTORS, Redactor

REDACTOR = Redactor(DETECTORS)
# Each value is marked with «».
SENTENCES = {
    "email": [
        "Write to «ada.o'neil+shop@mail.example.co.uk».",
        "user='«ada@example.com»'",
        "我的邮箱是«li.wei@example.cn»，谢谢",
        "«josé@example.es»",
        "«ａｄａ＠ｅｘａｍｐｌｅ．ｃｏｍ»",
        "«ad\u200ba@exam\u200dple.com»",
        "https://example.com/?to=«ada%40example.com»&page=2",
        "redirect=%2Finvite%3Femail%3D«ada%2540example.com»",
        r"line one\n«ada\u0040example.com»",
    ],
    "phone": [
        "«+44 20 7946 0958»",
        "«+14155550123»",
        "Try «(415) 555-0123» tonight",
        "Try «415.555.0123 ext. 12».",
        "«415-555-0123» «415-555-0124»",
        "«+1 415 555 0123» 2024",
        "Tel. «5550123» or «555 0124»",
        "Her mobile number is «9123 4567».",
        "You can reach the night porter on «612 34 56 78».",
        "Text «4155550123» when you arrive",
        "my number is «4155550123»",
        "«2345 6789» (home)",
        "Ring Ada at «91234567».",
        "Fax: «030/1234567»",
        "«4155550123» is my new number",
        'error {"homePhone": "«4155550123»"',
        "Ask for Ada («020 7946 0958»).",
        "手机号：«13800138000»",
        "张伟«138-0013-8000»",
        "请拨打«010-12345678»。",
        "电话«１３８００１３８０００»",
    ],
    "credit_card": [
        "«4111111111111111»",
        "Pay with «4111 1111 1111 1111» 12/29",
        "«5555-5555-5555-4444»",
        "«3782 822463 10005»",
        "Row 2024 «4111 1111 1111 1111»",
        "«4111.1111.1111.1111»",
        "«4111\u00a01111\u00a01111\u00a01111»",
        "card «41 11 11 11 11 11 11 11»",
        "Debit card ending soon: «500000000009»",
        "卡号«４１１１１１１１１１１１１１１１»。",
    ],
    "iban": ["«DE89370400440532013000»", "Pay «GB82 WEST 1234 5698 7654 32» NOW", "账户«de89 3704 0044 0532 0130 00»"],
    "us_ssn": ["«536-22-1234»", "SSN «536221234»", "social security number: «536 22 1234»", "«536\u201122\u20111234»"],
    "cn_resident_id": ["«11010519491231002X»", "身份证«110105 19491231 002x»", "身份证号码：«110105491231002»"],
    "ip_address": [
        "from «203.0.113.7».",
        "http://«203.0.113.7»:8080/",
        "[«2001:db8::8a2e:370:7334»]:443",
        "ip:«2001:db8:0:1:1:1:1:1».",
        "地址«198.51.100.20»异常",
    ],
}


@pytest.mark.parametrize(("type_name", "marked"), [(name, text) for name in SENTENCES for text in SENTENCES[name]])
def test_find_spans_reports_exact_value(type_name, marked):
    text = marked.replace("«", "").replace("»", "")
    expected = [(part.partition("»")[0], type_name) for part in marked.split("«")[1:]]
    assert [(text[start:end], name) for start, end, name in REDACTOR.find_spans(text)] == expected
    # The prefilter of a JSON value must not miss what the scan of a string finds.
    for value in (text, "x\n" + text + "\n"):
        assert REDACTOR.redact_value([value], lambda *_: "?") == [REDACTOR.redact_value(value, lambda *_: "?")]


@pytest.mark.parametrize(
    "text",
    [
        "Call me on 2024-05-16 10:30:00 or on 16.05.2024",
        "Message sent at 1715846400",
        "The phone costs 1299000 won",
        "We sent messages to 1 000 000 users",
        "Call about order 4155550123",
        "Tracking number: 415-555-0123",
        "Licence number 536-22-1234",
        "Order id 4111111111111111",
        "4111111111111112",
        "DE89370400440532013001",
        "000-12-3456",
        "110105194912310021",
        "订单号13800138000",
        "Home: 1200 345 Oak Street, ZIP 94103-1234",
        "created 1715846400000, updated 1715846400",
        "550e8400-e29b-41d4-a716-446655440000",
        "ISBN 978-0-306-40615-7",
        "Balance +1234567.89 at 37.7749295, -122.4194155",
        "0.4111111111111111",
        "version 10.2.0.1, Chrome/120.0.0.0, 1.3.6.1.4.1, 999.1.1.1",
        "std::face::add, items[1::2], 00:1a:2b:3c:4d:5e, 10:30:15",
        "logo@2x.png, react@18.2.0, @example.com",
        "[EMAIL] [PHONE_k3x9abcd12] [secret]",
    ],
)
def test_find_spans_ignores_other_values(text):
    assert REDACTOR.find_spans(text) == []


def test_find_spans_runs_only_selected_detectors():
    assert [span.type for span in Redactor(["iban"]).find_spans("ada@example.com DE89370400440532013000")] == ["iban"]


@pytest.mark.parametrize("offset", range(8165, 8200, 3))
def test_find_spans_crosses_block_boundary(offset):
    text = " " * offset + "phone 5550123, ada@example.com" + " " * 9000
    assert [text[start:end] for start, end, _ in REDACTOR.find_spans(text)] == ["5550123", "ada@example.com"]


def test_luhn_checksum_matches_stdnum():
    generator = random.Random(1)
    for _ in range(500):
        number = str(generator.randrange(10 ** generator.randint(12, 19)))
        assert has_luhn_checksum(number.encode()) == luhn.is_valid(number)
