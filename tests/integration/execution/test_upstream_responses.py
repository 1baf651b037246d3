import base64
import json

import pytest

from tests.support.entry_points import SUBJECT_HEADERS, VENDORS, call_mcp_tool, post_turn
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse

PAGING = {"page": {"type": "integer"}, "status": {"type": "string"}}
ROWS = [{"id": index} for index in range(20)]
PAGE_HEADERS = {"Link": '<https://shop.example/orders?status=open&page=2>; rel="next"', "X-Total-Count": "240"}


def get_mcp_text(result):
    return "\n".join(block.get("text", "") for block in result["content"])


def test_next_page_reaches_content_at_every_entry_point(scenario, execution_mode):
    scenario.service.set_responses("/orders", MockResponse(ROWS, headers=PAGE_HEADERS))
    bot = scenario.setup_agent(make_read_tool(properties=PAGING, cache_ttl_s=60, **execution_mode))
    call = ("get_order", {"status": "open"})
    first, cached = (bot.call(*call, conversation="c") for _ in range(2))
    assert first["upstream"] == {"status": 200, "headers": {k.lower(): v for k, v in PAGE_HEADERS.items()}}
    assert (cached["cached"], cached["upstream"], first["data"]) == (True, first["upstream"], ROWS)
    assert json.loads(first["content"].split("\n")[0]) == ROWS
    texts = [
        first["content"],
        cached["content"],
        get_mcp_text(call_mcp_tool(bot, *call)),
        get_mcp_text(call_mcp_tool(bot, "toolhub__read_more", {"id": first["id"], "offset": 20})),
        bot.get("/api/v1/conversations/c", headers=SUBJECT_HEADERS).json()["calls"][0]["content"],
        *(str(post_turn(bot, call, vendor=vendor)["messages"]) for vendor in VENDORS),
    ]
    for text in texts:
        assert "240 items in all, and this reply has 20" in text
        assert 'call get_order again with {"page":2}' in text
    assert scenario.get_call_record(first)["upstream"] == first["upstream"]


def test_status_and_headers_change_content(scenario):
    cases = [
        (
            MockResponse(status=202, headers={"Location": "/jobs/7", "Retry-After": "30"}),
            ["not finished", "/jobs/7", "30"],
        ),
        (MockResponse([1], 206, {"Content-Range": "items 0-0/9"}), ["only a part", "items 0-0/9"]),
        (MockResponse({}, 201, {"Location": "/orders/8"}), ["created", "/orders/8"]),
        (MockResponse([], headers={"Link": "</orders?page=3>; rel=next"}), ['{"page":3}']),
        (MockResponse([1], headers={"Link": '</orders?after=x>; rel="next"'}), ["after=x", "list is incomplete"]),
        (MockResponse([1], headers={"Link": '</orders?page=1>; rel="first prev"'}), ["last page"]),
        (MockResponse({"rows": [], "next_cursor": "c9"}), ["c9"]),
    ]
    scenario.service.set_responses("/orders", *(response for response, _phrases in cases))
    bot = scenario.setup_agent(
        make_read_tool(properties=PAGING, empty_when="size(result) == 0 || size(result.rows) == 0")
    )
    for response, phrases in cases:
        reply = bot.call("get_order")
        assert (get_outcome(reply), reply["upstream"]["status"]) == ("success", response.status)
        assert all(phrase in reply["content"] for phrase in phrases), reply["content"]
        assert "Done" not in reply["content"] and "content-range" not in reply["upstream"]["headers"]


def test_pagination_and_operation_headers_reach_only_content(scenario):
    page_notice = "This is one page, not the whole list."
    total_notice = "The service reports 240 items in all, and this reply has 1 of them."
    accepted_notice = (
        "The service accepted the request (status 202) and has not finished it. Do not report it as complete."
    )
    cases = [
        ([1], 200, {"X-Next-Page": "2", "X-Total": "240"}, ["[1]", total_notice, page_notice, "X-Next-Page: 2"]),
        ([1], 200, {"X-WP-Total": "240"}, ["[1]", total_notice]),
        ([1], 200, {"X-Next-Cursor": "c9"}, ["[1]", page_notice, "X-Next-Cursor: c9"]),
        ([], 200, {"x-ms-continuation": "c9"}, ["[]", page_notice, "X-Ms-Continuation: c9"]),
        ({}, 202, {"Operation-Location": "/jobs/7"}, [accepted_notice, "Operation-Location: /jobs/7"]),
        ({}, 202, {"Content-Location": "/jobs/7"}, [accepted_notice, "Content-Location: /jobs/7"]),
        ([1], 200, {"Content-Location": "/orders.json", "X-Next-Page": "", "Set-Cookie": "a=b"}, ["[1]"]),
    ]
    scenario.service.set_responses(
        "/orders", *(MockResponse(*case[:3]) for case in cases), MockResponse([], headers={"X-Has-More": "false"})
    )
    bot = scenario.setup_agent(make_read_tool())
    for _body, status, _headers, expected_lines in cases:
        reply = bot.call("get_order")
        assert (reply["status"], reply["content"].split("\n")) == ("success", expected_lines)
        assert reply["upstream"] == {"status": status, "headers": {}}
    assert bot.call("get_order")["status"] == "empty"


def test_fallback_page_with_continuation_header_is_not_empty(scenario):
    scenario.service.set_responses("/down", MockResponse(status=500))
    scenario.service.set_responses("/orders", MockResponse([], headers={"x-ms-continuation": "c9"}))
    primary = make_read_tool("primary", "/down", retries=0, fallback={"tool": "get_order"})
    reply = scenario.setup_agent(make_read_tool(), primary).call("primary")
    assert (reply["status"], reply["content"].split("\n")[-1]) == ("success", "X-Ms-Continuation: c9")


def test_mcp_hint_uses_agent_language(scenario):
    scenario.service.set_responses("/orders", MockResponse(ROWS))
    bot = scenario.setup_agent(make_read_tool(result={"max_items": 2}), agent={"language": "zh-hans"})
    page_arguments = {"id": bot.call("get_order")["id"], "offset": 2}
    texts = [
        get_mcp_text(call_mcp_tool(bot, "get_order")),
        get_mcp_text(call_mcp_tool(bot, "toolhub__read_more", page_arguments)),
    ]
    for text in texts:
        assert "其余内容请用 toolhub__read_more" in text and "in all" not in text


def test_accepted_read_is_not_cached(scenario):
    scenario.service.set_responses("/orders", MockResponse(status=202), MockResponse({"ready": True}))
    bot = scenario.setup_agent(make_read_tool(cache_ttl_s=60))
    assert [bot.call("get_order")["data"] for _ in range(2)] == [None, {"ready": True}]


def test_etag_is_shown_only_if_tool_accepts_it(scenario):
    scenario.service.set_responses("/orders", MockResponse({"id": 1}, headers={"ETag": '"v1"'}))
    bot = scenario.setup_agent(make_read_tool())
    reply = bot.call("get_order")
    assert (reply["content"], reply["upstream"]["headers"]) == ('{"id":1}', {"etag": '"v1"'})
    scenario.apply_and_wait(tools=[make_write_tool(properties={"If-Match": {"type": "string"}})])
    assert bot.call("get_order")["content"] == '{"id":1}\nEtag: "v1"'


def test_errors_keep_retry_after_and_location(scenario):
    scenario.service.set_responses(
        "/refunds",
        MockResponse({"error": "locked"}, 403, {"Retry-After": "90"}),
        MockResponse({"error": "monthly quota used"}, 429),
        MockResponse(status=303, headers={"Location": "/refunds/4"}),
    )
    bot = scenario.setup_agent(make_write_tool())
    locked, over_quota, redirected = (bot.call("refund") for _ in range(3))
    assert (locked["error"]["retry_after_s"], locked["upstream"]["status"]) == (90, 403)
    assert "will not help" not in locked["content"] and "monthly quota used" in over_quota["content"]
    assert (get_outcome(redirected), "/refunds/4" in redirected["content"]) == ("outcome_unknown", True)


def test_headers_hold_no_credentials(scenario):
    headers = {
        "Link": '<https://bob:hunter22@shop.example/orders?key=k%2bey/12345678&page=2&pin=p-99887766>; rel="next"',
        "Location": "/callback#access_token=minted-token",
        "Set-Cookie": "sid=cookie-value",
        "X-Auth-Token": "header-token",
        "X-Next-Page-Token": "t2",
        "X-Unlisted": "unlisted-value",
    }
    scenario.service.set_responses("/orders", MockResponse([1], headers=headers))
    tool = make_read_tool(
        properties=PAGING | {"pin": {"type": "string"}},
        secret_parameters=["pin"],
        result={"headers": ["Set-Cookie", "x-auth-token", "X-Next-Page-Token"]},
    )
    bot = scenario.setup_agent(tool, source={"query": {"key": "${KEY}"}}, environment={"KEY": "k+ey/12345678"})
    reply = bot.call("get_order", {"pin": "p-99887766"})
    assert set(reply["upstream"]["headers"]) == {"link", "location", "x-next-page-token"}
    assert '{"page":2}' in reply["content"] and "X-Next-Page-Token: t2" in reply["content"]
    stored = str(reply) + scenario.dump_database()
    secrets = ["hunter22", "12345678&", "p-99887766", "minted-token", "cookie-value", "header-token", "unlisted-value"]
    assert [secret for secret in secrets if secret in stored] == []
    assert "Set-Cookie" in str(scenario.apply_config(tools=[tool]).warnings)


def test_fallback_and_workflow_keep_notices(scenario):
    scenario.service.set_responses("/down", MockResponse(status=500))
    scenario.service.set_responses("/orders", MockResponse(ROWS, headers=PAGE_HEADERS))
    scenario.service.set_responses("/refunds", MockResponse(status=202, headers={"Location": "/jobs/7"}))
    primary = make_read_tool("primary", "/down", PAGING, retries=0, fallback={"tool": "get_order"})
    bot = scenario.setup_agent(make_read_tool(properties=PAGING), primary, make_write_tool())
    degraded = bot.call("primary", {"status": "open"})
    assert (degraded["degraded"], degraded["upstream"]["headers"]["x-total-count"]) == (True, "240")
    assert degraded["content"].count('{"page":2}') == 1
    steps = [{"id": "orders", "tool": "get_order"}, {"id": "pay", "tool": "refund"}]
    content = bot.post("/api/v1/plans", json={"steps": steps}, headers=SUBJECT_HEADERS).json()["content"]
    assert content.startswith("Done: orders. Accepted by the service, but not finished: pay.")
    assert "240 items" in content and "/jobs/7" in content


def test_pdf_is_embedded_resource_over_mcp(scenario):
    scenario.service.set_responses("/orders", MockResponse(b"%PDF-1.7", headers={"Content-Type": "application/pdf"}))
    resource = call_mcp_tool(scenario.setup_agent(make_read_tool()), "get_order")["content"][1]["resource"]
    assert (resource["mimeType"], base64.b64decode(resource["blob"])) == ("application/pdf", b"%PDF-1.7")


@pytest.mark.parametrize("settings", [{}, {"result": {"fields": ["id"]}}])
def test_mcp_blocks_survive_shaping_and_truncation(scenario, notes, tmp_path, settings):
    link = {"type": "resource_link", "uri": "note://all", "name": "all", "description": "Every row"}
    blob = {"type": "resource", "resource": {"uri": "note://pdf", "blob": "JVBERg=="}}
    result = {
        "content": [{"type": "text", "text": "First page only."}, link, blob],
        "structuredContent": {"rows": [{"id": index, "body": "x" * 500} for index in range(100)], "nextCursor": "c2"},
    }
    (tmp_path / "find.json").write_text(json.dumps(result))
    scenario.apply_config(sources=[notes.build_source()])
    scenario.import_document(None, "notes")
    scenario.apply_config(tools=[{"name": "notes__find", "side_effect": "readonly", **settings}])
    bot = scenario.grant_tools()
    content = bot.call("notes__find")["content"]
    assert all(phrase in content for phrase in ("First page only.", "note://all, Every row", "note://pdf", "c2"))
    assert call_mcp_tool(bot, "notes__find")["content"][1:] == [link, blob]


def test_id_in_location_is_grounded(scenario):
    scenario.service.set_responses("/refunds", MockResponse(status=201, headers={"Location": "/orders/A77"}))
    bot = scenario.setup_agent(make_write_tool(), make_read_tool(grounded_parameters=["order_id"]))
    bot.call("refund", request="Make an order.")
    assert [get_outcome(bot.call("get_order", {"order_id": name})) for name in ("A77", "A78")] == [
        "success",
        "ungrounded",
    ]


def test_console_shows_extra_headers_in_form_and_on_call_page(scenario, console):
    scenario.service.set_responses("/orders", MockResponse(ROWS[:2], headers=PAGE_HEADERS | {"X-Next-Cursor": "c2"}))
    bot = scenario.setup_agent(make_read_tool(properties=PAGING, result={"headers": ["X-Next-Cursor"]}))
    page = console(at="/tools/get_order/edit/")
    assert page.locator("[name=result__headers]").input_value() == "X-Next-Cursor"
    page.goto(f"/calls/{bot.call('get_order', {'status': 'open'})['id']}/")
    assert "x-next-cursor" in page.content()


def test_turn_hint_and_result_page_use_agent_language(scenario):
    scenario.service.set_responses("/orders", MockResponse(ROWS))
    bot = scenario.setup_agent(make_read_tool(result={"max_items": 2}), agent={"language": "zh-hans"})
    [reply] = post_turn(bot, ("get_order", {}), built_ins=True)["calls"]
    assert "其余内容请用 toolhub__read_more" in reply["content"]
    page = bot.get(f"/api/v1/calls/{reply['id']}?offset=2", headers=SUBJECT_HEADERS).json()["content"]
    assert page.startswith('[{"id":2},{"id":3}]\n') and "in all" not in page
