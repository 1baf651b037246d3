import json

from tests.support.scenario import REFUND_PROPERTIES, get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse

CARD, TOKEN, LITERAL = "tok_4242424242", "shop-token-0123456789", "literal-key-9876543210"


def test_secrets_are_sent_only_to_upstream(scenario, console):
    def make_echo_handler(status):
        return lambda request: MockResponse(
            {"headers": request.headers, "body": request.body.decode(), "url": request.target}, status
        )

    scenario.service.set_responses("/refunds", make_echo_handler(200), make_echo_handler(400), make_echo_handler(500))
    card = {"card": {"type": "string", "pattern": "^tok_[0-9]+$"}}
    bot = scenario.setup_agent(
        make_write_tool(properties=REFUND_PROPERTIES | card, secret_parameters=["card"]),
        make_read_tool("check", properties={"reference": {"type": "string"}}),
        grants=[
            {
                "tools": ["refund"],
                "lookup": {"tool": "check", "arguments": {"reference": "args.card"}},
                "require": "lookup.ok",
            }
        ],
        policies=[
            {"name": "p", "tools": ["refund"], "when": "args.amount > 5 && int(args.card) > 0", "summary": "Pay {card}"}
        ],
        source={"headers": {"Authorization": "Bearer ${TOKEN}"}, "query": {"key": LITERAL}},
        environment={"TOKEN": TOKEN},
    )
    held = bot.call("refund", {"amount": 9, "card": CARD}, request=f"Use my card {CARD}")
    pages = [console("rita", "/").content()]
    while_held = scenario.dump_database()
    scenario.post_decision(held)
    replies = [
        bot.result(held),
        bot.call("refund", {"amount": 1, "card": CARD}),
        bot.call("refund", json.dumps({"amount": 2, "card": CARD})),
        bot.call("refund", {"amount": 3, "card": f"{CARD}!"}),
        bot.call("refund", {"amount": 3, "crad": CARD}),
        bot.call("refund", f'{{"card": "{CARD}", "amou', request=CARD),
        bot.call("refnud", {"card": CARD}, request=CARD),
    ]
    malformed = bot.post("/api/v1/calls", content=f'{{"tool": "refund", "arguments": {{"card": "{CARD}"')
    assert list(map(get_outcome, replies)) == [
        "success",
        "upstream_error",
        "outcome_unknown",
        *["invalid_arguments"] * 3,
        "unknown_tool",
    ]
    sent = scenario.service.get_requests("/refunds")[0]
    assert (sent.json["card"], sent.headers["authorization"], sent.query["key"]) == (CARD, f"Bearer {TOKEN}", [LITERAL])

    page, admin = console("ada"), scenario.get_user_client("ada")
    paths = [entry.get_absolute_url() for entry in scenario.query_calls()] + [
        "/sources/shop/",
        "/sources/shop/edit/",
        "/unknown-outcomes/",
    ]
    pages += [page.request.get(path).text() for path in paths]
    outputs = {
        "database": while_held + scenario.dump_database(),
        "replies": json.dumps([held, *replies]) + malformed.text,
        "pages": "".join(pages),
        "api": "".join(admin.get(route).text for route in ("/sources", "/calls", "/changes", "/approvals")),
        "exports": scenario.toolhub.run_command("export").stdout
        + scenario.toolhub.run_command("audit", "export").stdout,
        "logs": scenario.toolhub.log.read_text()
        + (scenario.toolhub.data_directory / "logs/postgresql.log").read_text(),
    }
    assert [
        (location, secret)
        for location, text in outputs.items()
        for secret in (CARD, TOKEN, LITERAL, bot.token)
        if secret in text
    ] == []


def test_secret_argument_cannot_bypass_result_rule(scenario, execution_mode):
    scenario.service.set_responses("/orders", MockResponse({"owner": "the-director"}))
    tool = make_read_tool(
        properties={"pin": {"type": "string"}}, secret_parameters=["pin"], cache_ttl_s=60, **execution_mode
    )
    bot = scenario.setup_agent(
        tool, grants=[{"tools": ["get_order"], "require_result": "result.owner != 'the-director'"}]
    )
    assert [get_outcome(bot.call("get_order", {"pin": "the-director"})) for _ in range(2)] == ["forbidden"] * 2


def test_misplaced_secret_is_masked(scenario):
    card = {"card_token": {"type": "string"}}
    tools = (
        make_write_tool(properties=REFUND_PROPERTIES | card, secret_parameters=["card_token"]),
        make_write_tool("plain", properties=card, fallback={"tool": "refund"}),
    )
    bot = scenario.setup_agent(*tools, make_read_tool())
    bot.call("get_order", {"cardToken": CARD})
    bot.call("get_order", f'{{"card_token": "{CARD}')
    bot.call("refund", {"order_id": {"card_token": CARD}})
    bot.call("refund", {"crad": CARD}, request=f"Use {CARD}.")
    bot.call("plain", {"card_token": CARD})
    assert CARD not in scenario.dump_database() + scenario.get_user_client("anna").get("/calls").text


def test_non_secret_source_settings_are_not_masked(scenario):
    result = {"id": 7, "customer": "Ann", "customer_id": 3, "status": "in production"}
    scenario.service.set_responses("/orders", MockResponse(result))
    source = {"headers": {"X-Environment": "production"}, "query": {"expand": "customer", "sort_key": "customer"}}
    assert scenario.setup_agent(make_read_tool(), source=source).call("get_order")["data"] == result
