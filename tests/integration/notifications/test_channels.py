import base64
import hmac
import json
import re
from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller
from standardwebhooks import Webhook

from benchmarks.harness import find_free_port, wait_until
from tests.support.scenario import USER_GROUPS, make_write_tool
from tests.support.service import MockResponse
from toolhub.configuration.export import export_configuration
from toolhub.notifications.models import Delivery

SECRET = "whsec_" + base64.b64encode(b"k" * 32).decode()
POLICY = {"name": "p", "tools": ["*"], "summary": "Refund {amount} on {order_id}"}
HOOK = "/hook/robot-token-0123456789"


def build_channel(scenario, kind, **settings):
    return {"name": "out", "kind": kind, "url": scenario.service.url + HOOK, "allow_private_network": True, **settings}


def hold_call(scenario, kind, order="A-1", policy=POLICY, **settings):
    scenario.apply_config(channels=[build_channel(scenario, kind, events=["approvals"], **settings)])
    return scenario.setup_agent(make_write_tool(), policies=[policy]).call("refund", {"order_id": order, "amount": 9.5})


def wait_for_deliveries(scenario, count=1):
    wait_until(lambda: len(scenario.service.get_requests(HOOK)) >= count)
    return scenario.service.get_requests(HOOK)


def compute_signature(key, message):
    return base64.b64encode(hmac.digest(key.encode(), message.encode(), "sha256")).decode()


@pytest.mark.parametrize("kind", ["slack", "feishu", "dingtalk", "wecom"])
def test_chat_message_links_request_and_omits_model_text(scenario, kind):
    secret = {"secret": "SEC-0123456789"} if kind in ("feishu", "dingtalk") else {}
    held = hold_call(scenario, kind, "<!channel> evil.example", **secret)
    [request] = wait_for_deliveries(scenario)
    body = request.json
    text = {"slack": lambda: body["text"], "feishu": lambda: body["content"]["text"]}.get(
        kind, lambda: body["text"]["content"]
    )()
    assert (text.splitlines()[0], text.splitlines()[-1]) == (
        "Approval needed: Refund 9.5 on …",
        f"{scenario.url}/approvals/{held['id']}/",
    )
    if kind == "feishu":
        assert body["sign"] == compute_signature(f"{body['timestamp']}\nSEC-0123456789", "")
    if kind == "dingtalk":
        assert request.query["sign"] == [
            compute_signature("SEC-0123456789", f"{request.query['timestamp'][0]}\nSEC-0123456789")
        ]
    assert not re.search("robot-token|SEC-0123", scenario.dump_database() + json.dumps(export_configuration()))


def test_webhook_is_signed_and_retried_with_same_id(scenario):
    scenario.service.set_responses(HOOK, MockResponse(status=503), MockResponse())
    held = hold_call(scenario, "webhook", secret=SECRET)
    first, second = wait_for_deliveries(scenario, 2)
    assert first.headers["webhook-id"] == second.headers["webhook-id"]
    event = Webhook(SECRET).verify(second.body, second.headers)
    assert (event["type"], event["data"]["id"]) == ("approval.requested", held["id"])


def test_reminders_repeat_until_decision(scenario):
    held = hold_call(scenario, "webhook", policy=POLICY | {"remind_every_s": 1}, secret=SECRET)
    assert [request.json["type"] for request in wait_for_deliveries(scenario, 2)[:2]] == [
        "approval.requested",
        "approval.reminder",
    ]
    scenario.post_decision(held, "reject")
    assert not Delivery.objects.filter(state="waiting").exists()


@pytest.mark.parametrize(
    ("response", "state", "error"),
    [
        (MockResponse({"errcode": 0}), "sent", ""),
        (MockResponse({"errcode": 310000, "errmsg": "sign not match"}), "failed", "sign not match"),
        (MockResponse(status=404), "failed", "404"),
    ],
)
def test_channel_test_reports_service_response(scenario, response, state, error):
    scenario.service.set_responses(HOOK, response)
    scenario.apply_config(channels=[build_channel(scenario, "dingtalk")])
    result = scenario.get_user_client("ada").post("/channels/out/test").json()
    assert (result["state"], error in result["error"]) == (state, True)
    assert scenario.get_user_client("ada").get("/channels/out").json()["last_delivery"] == result


def test_private_address_requires_allow_private_network(scenario):
    scenario.apply_config(channels=[build_channel(scenario, "slack", allow_private_network=False)])
    assert (
        "private address" in scenario.get_user_client("ada").post("/channels/out/test").json()["error"],
        scenario.service.requests,
    ) == (True, [])


def test_mail_is_sent_to_eligible_voters(scenario):
    received = []

    class Mailbox:
        async def handle_DATA(self, server, session, envelope):
            received.append(message_from_bytes(envelope.content, policy=policy.default))
            return "250 OK"

    server = Controller(Mailbox(), hostname="127.0.0.1", port=find_free_port())
    server.start()
    try:
        scenario.apply_config(
            users=[
                {"name": name, "groups": groups, "email": f"{name}@example.com"} for name, groups in USER_GROUPS.items()
            ],
            channels=[
                build_channel(scenario, "email", url=f"smtp://127.0.0.1:{server.port}", sender="hub@example.com")
            ],
        )
        scenario.setup_agent(make_write_tool(), policies=[POLICY]).call(
            "refund", {"order_id": "x\r\nBcc: a@example.com", "amount": 5}, subject="remy"
        )
        wait_until(lambda: Delivery.objects.filter(state="sent").exists())
    finally:
        server.stop()
    assert [(mail["To"], mail["Subject"]) for mail in received] == [
        ("rita@example.com", "Approval needed: Refund 5 on …")
    ]


def test_agent_webhook_receives_finished_call(scenario):
    scenario.apply_config(channels=[build_channel(scenario, "webhook", secret=SECRET, events=["calls"])])
    held = scenario.setup_agent(make_write_tool(risk="high"), agent={"webhook": "out"}).call("refund", {"amount": 5})
    scenario.post_decision(held)
    [request] = wait_for_deliveries(scenario)
    event = Webhook(SECRET).verify(request.body, request.headers)
    assert (event["type"], event["data"]["id"], event["data"]["status"]) == ("call.finished", held["id"], "success")


def test_channel_host_change_requires_new_secret(scenario):
    scenario.apply_config(channels=[build_channel(scenario, "webhook", secret=SECRET)])
    ada = scenario.get_user_client("ada")
    assert ada.patch("/channels/out", json={"groups": ["finance"]}).status_code == 200
    assert ada.patch("/channels/out", json={"url": "https://example.com/x"}).json()["errors"][0]["field"] == "secret"
    assert scenario.apply_config(channels=export_configuration()["channels"]).differences == []
