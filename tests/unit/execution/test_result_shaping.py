import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.specs import ResultContract
from toolhub.common.errors import Invalid
from toolhub.common.schemas import Validator
from toolhub.execution.pipeline.steps.argument_repair import coerce_to_schema
from toolhub.execution.pipeline.steps.field_filter import FieldFilter
from toolhub.execution.pipeline.steps.field_selection import has_next_cursor, select_fields
from toolhub.execution.pipeline.steps.mcp_results import describe_omitted_blocks, extract_readable_content
from toolhub.execution.pipeline.steps.next_page import parse_links
from toolhub.execution.pipeline.steps.rendering import render_content
from toolhub.upstreams.http.response_headers import classify_header, select_headers

ROWS, SELECTED_ROWS = [{"id": 1, "margin": 2, "count": 3}], [{"id": 1}]


def filter_fields(result, *fields):
    return FieldFilter(list(fields), result).filter_result(result, from_mcp=False)


@pytest.mark.parametrize(
    "envelope",
    [
        {"next_cursor": "c2", "has_more": True},
        {"nextPageToken": "c2", "totalSize": 240},
        {"@odata.nextLink": "https://shop.example/orders?$skip=1"},
        {"meta": {"pagination": {"page": 1, "total_pages": 12}}},
        {"response_metadata": {"next_cursor": "c2"}},
        {"links": [{"rel": "next", "href": "/orders?page=2"}]},
        {"metadata": {"continue": "c2", "remainingItemCount": 239}},
        {"link": [{"relation": "next", "url": "/Patient?page=2"}]},
    ],
)
@pytest.mark.parametrize(("rows", "expected_rows"), [(ROWS, SELECTED_ROWS), ([], [])])
def test_field_selection_keeps_pagination(envelope, rows, expected_rows):
    text = render_content({"rows": rows, **envelope}, ResultContract(fields=["id"]), binary=False).text
    assert json.loads(text) == {"rows": expected_rows, **envelope}


NEXT_LINK = {"relation": "next", "url": "/Patient?page=2"}


@pytest.mark.parametrize(
    ("field", "data", "expected"),
    [
        ("id", [{"id": 1, "cursor": "c9", "next": 2, "sort": 3, "url": "/1"}], [{"id": 1, "cursor": "c9"}]),
        (
            "id",
            {"edges": [{"cursor": "c9", "node": ROWS[0]}], "pageInfo": {"hasNextPage": True}},
            {"edges": [{"cursor": "c9", "node": {"id": 1}}], "pageInfo": {"hasNextPage": True}},
        ),
        ("_id", [{"_index": "a", "_id": "1", "sort": [7]}], [{"_id": "1", "sort": [7]}]),
        (
            "id",
            {"id": "b", "total": 9, "link": [{"relation": "self"}, NEXT_LINK], "entry": ROWS},
            {"id": "b", "total": 9, "link": [NEXT_LINK], "entry": SELECTED_ROWS},
        ),
        ("id", {"id": "b", "type": "searchset", "link": [NEXT_LINK]}, {"id": "b", "link": [NEXT_LINK]}),
        ("url", {"link": [NEXT_LINK]}, {"link": [NEXT_LINK]}),
        (
            "id",
            {"meta": {"id": "r", "host": "h", "next_cursor": "c9"}, "rows": ROWS},
            {"meta": {"id": "r", "next_cursor": "c9"}, "rows": SELECTED_ROWS},
        ),
        (
            "name",
            {"data": [{"id": "c1", "name": "m"}, {"id": "c2", "name": "n"}], "has_more": True},
            {"data": [{"name": "m"}, {"id": "c2", "name": "n"}], "has_more": True},
        ),
        (
            "name",
            {"data": [{"id": "c1", "name": "n"}], "has_more": False},
            {"data": [{"name": "n"}], "has_more": False},
        ),
        (
            "name",
            {"data": [{"id": "c1", "name": "n"}], "has_more": True, "next_cursor": "c9"},
            {"data": [{"name": "n"}], "has_more": True, "next_cursor": "c9"},
        ),
    ],
)
def test_field_selection_keeps_cursor(field, data, expected):
    original = json.dumps(data)
    assert select_fields(data, [field]) == expected
    assert json.dumps(data) == original


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"items": [], "metadata": {"continue": "c2"}}, True),
        ({"items": [], "metadata": {"continue": ""}}, False),
        ({"entry": [], "link": [NEXT_LINK]}, True),
        ({"entry": [], "link": [{"relation": "self"}]}, False),
    ],
)
def test_next_cursor_is_detected_in_empty_page(data, expected):
    assert has_next_cursor(data) is expected


@pytest.mark.parametrize(
    ("texts", "expected_content", "expected_notices"),
    [
        ([json.dumps(ROWS), "Page 1 of 9."], '[{"id":1}]', ["Page 1 of 9."]),
        (["Found:", json.dumps(ROWS[0]), '{"id": 2, "margin": 5}'], '[{"id":1},{"id":2}]', ["Found:"]),
        (["[]", "Page 1 of 9."], "[]\nPage 1 of 9.", []),
        (["Only prose."], "Only prose.", []),
    ],
)
def test_field_selection_applies_to_json_blocks_next_to_prose(texts, expected_content, expected_notices):
    result, contract = {"content": [{"type": "text", "text": text} for text in texts]}, ResultContract(fields=["id"])
    content = render_content(extract_readable_content(result, contract), contract, binary=False).text
    assert (content, describe_omitted_blocks(result, contract, content)) == (expected_content, expected_notices)


@pytest.mark.parametrize(
    ("schema_type", "text", "expected"),
    [
        ("number", "1e5", 100000.0),
        ("number", "1e-7", 1e-7),
        ("number", "-2.5E+3", -2500.0),
        ("number", "1e-400", Decimal("1e-400")),
        ("integer", "1e5", 100000),
        ("number", "1e", "1e"),
        ("string", "1e5", "1e5"),
    ],
)
def test_string_with_exponent_is_repaired(schema_type, text, expected):
    value = coerce_to_schema(text, Validator({"type": schema_type}).shape, [], convert=True)
    assert (value, type(value)) == (expected, type(expected))


def test_string_with_overflowing_exponent_is_rejected():
    with pytest.raises(Invalid, match="finite"):
        coerce_to_schema("1e999", Validator({"type": "number"}).shape, [], convert=True)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("X-Next-Page X-Next-Cursor x-ms-continuation x-ms-continuation-NextRowKey X-Has-More", "next_page"),
        ("X-Total X-WP-Total X-Total-Count Total-Records X-Pagination-Total-Count", "total"),
        ("Operation-Location Azure-AsyncOperation", "operation"),
        ("X-WP-TotalPages X-Total-Pages X-Page X-Per-Page X-Pagination X-Cursor Content-Range", "detail"),
        ("Date X-RateLimit-Total X-Total-Time X-Nextjs-Cache X-Page-Speed X-Access-Token-Next", None),
    ],
)
def test_header_is_classified_by_name(names, expected):
    assert {name: classify_header(name) for name in names.split()} == dict.fromkeys(names.split(), expected)


def test_described_headers_exclude_credentials_and_empty_values():
    headers = {
        "x-session-cursor": "s",
        "x-auth-next-token": "t",
        "x-next-page": "",
        "operation-location": "/jobs/7?access_token=t",
    }
    assert select_headers(headers, ()) == {"operation-location": "/jobs/7?access_token=[secret]"}


def test_field_selection_names_omitted_envelope_fields_only():
    contract = ResultContract(fields=["id"])
    text = render_content({"rows": ROWS, "resume_from": "c2"}, contract, binary=False).text
    assert text == '{"rows":[{"id":1}]}\n(Fields that this tool does not show: resume_from)'
    record = {"id": 7, "total": 59.9, "next_billing_date": "2027-02-01", "lines": ROWS}
    assert render_content(record, contract, binary=False).text == '{"id":7,"lines":[{"id":1}]}'


@pytest.mark.parametrize(
    ("texts", "structured", "expected"),
    [
        (['{"a": 1}'], {"a": 1}, '{"a": 1}'),
        (["5"], {"result": 5}, "5"),
        (["x", "y"], {"result": ["x", "y"]}, "x\ny"),
        (["Found 1 order."], {"orders": [7]}, 'Found 1 order.\n{"orders":[7]}'),
    ],
)
def test_structured_content_is_shown_unless_text_repeats_it(texts, structured, expected):
    result = {"content": [{"type": "text", "text": text} for text in texts], "structuredContent": structured}
    assert extract_readable_content(result, None) == expected


def test_parse_links_handles_quoted_commas_and_several_relations():
    header = '</a?ids=1,2>; title="x, y"; REL="next last", </b>;rel=prev'
    assert parse_links(header) == {"next": "/a?ids=1,2", "last": "/a?ids=1,2", "prev": "/b"}


@pytest.mark.parametrize(
    ("value", "copy", "expected"),
    [
        ("123-45-6789", "Verified 123-45-6789 and 123 45 6789.", "Verified [hidden] and [hidden]."),
        ("Ann@Example.com", "/users?q=ann%40example.com", "/users?q=[hidden]"),
        (85000, "Earns $85,000.00, not 185000.", "Earns $[hidden], not 185000."),
        (85000, {"annual": 85000.0, "text": "85000"}, {"annual": "[hidden]", "text": "[hidden]"}),
        ("k" + "0123456789" * 20, "Key k" + "0123456789" * 20 + ".", "Key [hidden]."),
        ("Sean O'Neil", "<p>Dear Sean O&#39;Neil</p>", "<p>Dear [hidden]</p>"),
        ("Sean O'Neil", "Sean O&amp;#x27;Neil, Sean O\u2019Neil, Sean O\\'Neil", "[hidden], [hidden], [hidden]"),
        ("O'Neil & Co", "&lt;O'Neil &amp; Co&gt; &x1; O&apos;Neil%20%26 Co", "&lt;[hidden]&gt; &x1; [hidden]"),
        ("O&#39;Neil", "Dear O'Neil", "Dear [hidden]"),
        ("Ren\u00e9e", "Ren&eacute;e, Rene\u0301e, Ren\\u00E9e", "[hidden], [hidden], [hidden]"),
        ("12 Elm Street", "To:\n\n12 Elm\nStreet\n", "To:\n\n[hidden]\n"),
        ("12 Elm Street", "12\u00a0Elm  Street or 12&nbsp; Elm<br>Street.", "[hidden] or [hidden]."),
        ("12 Elm Street\nLeeds", "At 12 Elm Street\r\nLeeds.", "At [hidden]."),
        (1234.56, "1.234,56 EUR, 1\u202f234,56 EUR, 1'234.56 CHF", "[hidden] EUR, [hidden] EUR, [hidden] CHF"),
        (85000, "85.000 EUR, 85'000 CHF, 85\u2019000.00 CHF", "[hidden] EUR, [hidden] CHF, [hidden] CHF"),
        (85000, "185.000, 85.0001, 850.00 and 85.000,5", "185.000, 85.0001, 850.00 and 85.000,5"),
        ("1.234,56", {"amount": 1234.56}, {"amount": "[hidden]"}),
        ("555-123-4567", "555.123.4567 or (555) 123-4567", "[hidden] or ([hidden]"),
        (731, 731, "[hidden]"),
        ("张三", "客户张三已付款", "客户[hidden]已付款"),
        ("Ann", "Ann's annual plan", "[hidden]'s annual plan"),
        ({"street": "12 Elm St"}, '{"to": "12 Elm St"}', '{"to":"[hidden]"}'),
        ("a@b.example", {"a@b.example": 1}, {"[hidden] 0": 1}),
    ],
)
def test_hidden_value_is_masked_where_repeated(value, copy, expected):
    assert filter_fields({"secret": value, "copy": copy}, "secret") == {"copy": expected}


@pytest.mark.parametrize("value", [True, False, None, 0, 1, 0.0, 42, "", "US", "yes", "N/A"])
def test_trivial_hidden_value_leaves_result_intact(value):
    other_fields = {"copy": value, "note": f"It is {value}: true, 0, 1.", "rows": [0, 1, 42, True]}
    assert filter_fields({"secret": value, **other_fields}, "secret") == other_fields


@pytest.mark.parametrize(
    "container",
    [{"key": "ssn", "value": "A-77120"}, {"columns": ["ssn"], "rows": [["A-77120"]]}, "<ssn>A-77120</ssn>"],
)
def test_value_of_withheld_part_is_masked_elsewhere(container):
    assert "77120" not in str(filter_fields({"part": container, "note": "It is A-77120."}, "ssn"))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.text("xyzÄ19@. İ", min_size=6, max_size=12), min_size=1, max_size=20), st.text(max_size=10))
def test_no_hidden_value_remains_in_prose(stems, filler):
    values = [f"q{stem}q" for stem in stems]
    result = {"rows": [{"secret": value} for value in values], "note": "." + filler.join(values)}
    note = filter_fields(result, "secret")["note"]
    assert not any(value in note for value in values)
