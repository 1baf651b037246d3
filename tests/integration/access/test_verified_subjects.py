import csv
import io

import pytest

from tests.support.oauth import post_mcp_call
from tests.support.provider import MockOidcProvider
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse
from tests.support.tokens import SigningKey
from toolhub_client import Toolhub

TOKEN_HEADER = "Toolhub-Subject-Token"


@pytest.fixture
def provider(scenario):
    provider = MockOidcProvider(scenario.service)
    settings = {"issuer": provider.url, "audience": "toolhub", "allow_private_network": True}
    scenario.apply_config(
        identity_providers=[
            {"name": name, "attributes": {"tenant": "tid"}, **settings} for name in ("company", "partner")
        ]
    )
    return provider


def switch_provider(scenario, name, token=None):
    """Return a client of the agent `bot`, whose subjects now come from the provider `name`, or are stated if None."""
    scenario.get_user_client("ada").patch("/agents/bot", json={"identity_provider": name}).raise_for_status()
    scenario.wait_for_reload()
    client = scenario.create_agent_client(may_confirm=True)
    client.headers.update({TOKEN_HEADER: token} if name else {"Toolhub-Subject": "u1"})
    return client


def test_token_establishes_subject(scenario, provider):
    grants = [{"tools": ["*"], "require": "subject.verified && subject.tenant == 'acme'"}]
    stated = scenario.setup_agent(make_read_tool(), grants=grants)
    token, attributes = provider.issue_token(tid="acme"), "Toolhub-Subject-Attributes"
    assert get_outcome(stated.call("get_order", headers={attributes: '{"tenant": "acme"}'})) == "forbidden"
    for headers in ({attributes: '{"tenant": "acme", "verified": true}'}, {TOKEN_HEADER: token}):
        assert stated.post_call("get_order", headers=headers).status_code == 400

    bot = switch_provider(scenario, "company", token)
    reply = Toolhub(scenario.url, bot.token, subject_token=token).call("get_order", {})
    record = scenario.get_call_record({"id": reply.id})
    assert (record["status"], record["subject"], record["subject_origin"]) == ("success", "u1", "provider:company")
    export = scenario.get_user_client("ada").get("/calls/export", params={"format": "csv", "id": reply.id}).text
    assert [row[-1] for row in csv.reader(io.StringIO(export))] == ["subject_origin", "provider:company"]

    def get_status(client=bot, **headers):
        return client.post_call("get_order", subject=None, headers=headers).status_code

    assert get_status(stated) == get_status(**{TOKEN_HEADER: provider.issue_token(aud="other")}) == 401
    assert stated.post("/mcp", json={}).status_code == 401
    assert get_status(**{"Toolhub-Subject": "u1"}) == get_status(**{attributes: "{}"}) == 400
    for header in ({"Toolhub-Subject": "u2"}, {attributes: "{}"}):
        result = post_mcp_call(scenario.url, bot.token, **{TOKEN_HEADER: token}, **header).json()["result"]
        assert (result["isError"], "comes from the token" in result["content"][0]["text"]) == (True, True)
    assert not post_mcp_call(scenario.url, bot.token, **{TOKEN_HEADER: token}).json()["result"]["isError"]
    fixed_client = scenario.create_agent_client(subject="u2")
    assert "fixed subject" in fixed_client.call("get_order", subject=None, headers={TOKEN_HEADER: token})["content"]
    assert scenario.get_user_client("ada").delete("/identity-providers/company").status_code == 409

    provider.signing_key = SigningKey("rotated")
    assert get_status(**{TOKEN_HEADER: provider.issue_token(tid="acme")}) == 200
    assert token.rpartition(".")[2] not in scenario.dump_database()


def test_unreachable_provider_returns_503(scenario, provider):
    scenario.service.set_responses("/keys", MockResponse(status=500))
    scenario.setup_agent(make_read_tool())
    response = switch_provider(scenario, "company", provider.issue_token()).post_call("get_order", subject=None)
    assert response.status_code == 503
    assert "could not be fetched" in response.json()["detail"]


def test_origins_share_no_state_and_are_erased_together(scenario, provider):
    scenario.setup_agent(
        make_read_tool(cache_ttl_s=60),
        make_write_tool(),
        grants=[
            {"tools": ["get_order"]},
            {"tools": ["refund"], "totals": {"n": {"within_s": 60}}, "require": "totals.n < 3"},
        ],
        agent={"max_calls_per_conversation": 3, "subject_rate_limit": 3},
    )
    earlier_replies, scope = [], {"subject": None, "conversation": "c"}
    for name in (None, "company", "partner"):
        bot = switch_provider(scenario, name, provider.issue_token())
        assert bot.get("/api/v1/conversations/c").status_code == 404
        for reply in earlier_replies:
            assert bot.get(f"/api/v1/calls/{reply['id']}").status_code == 404
            assert bot.post(f"/api/v1/calls/{reply['id']}/repeat", json={}).status_code == 404
        replies = [
            bot.call("get_order", **scope),
            bot.call("refund", {"amount": 1}, **scope),
            bot.call("refund", {"amount": 2}, key="k", **scope),
        ]
        assert [get_outcome(reply) for reply in replies] == ["success"] * 3
        assert len(bot.get("/api/v1/conversations/c").json()["calls"]) == 3
        earlier_replies.append(replies[-1])
    assert [len(scenario.service.get_requests(path)) for path in ("/orders", "/refunds")] == [3, 6]

    bot = switch_provider(scenario, None)
    del bot.headers["Toolhub-Subject"]
    assert [bot.get(f"/api/v1/calls/{reply['id']}").status_code for reply in earlier_replies] == [200, 404, 404]
    scenario.get_user_client("ada").post("/trail/erase", json={"subject": "u1"}).raise_for_status()
    assert set(scenario.query_calls().values_list("subject", flat=True)) == {"[erased]"}


def test_user_stage_needs_same_origin(scenario, provider):
    scenario.setup_agent(
        make_write_tool(),
        grants=[{"tools": ["*"], "require": "subject.verified"}],
        policies=[{"name": "confirm", "tools": ["refund"], "stages": [{"by": "user"}]}],
    )
    scenario.apply_config(users=[{"name": "remy", "subjects": ["provider:company:rita"]}], force=True)
    bot = switch_provider(scenario, "company", provider.issue_token(sub="rita"))
    first, second = (bot.call("refund", {"amount": amount}, subject=None) for amount in (1, 2))
    assert scenario.post_decision(first, by="rita").status_code in (403, 404)
    scenario.post_decision(first, by="remy").raise_for_status()
    assert get_outcome(bot.result(first)) == "success"
    other_token = {TOKEN_HEADER: provider.issue_token(sub="other")}
    assert (
        bot.post(f"/api/v1/calls/{second['id']}/confirm", json={"approve": True}, headers=other_token).status_code
        == 404
    )
    bot.follow_up(second, "confirm", approve=True)
    assert get_outcome(bot.result(second)) == "success"
