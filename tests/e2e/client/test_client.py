import asyncio
import os
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from benchmarks.harness import wait_until
from tests.support.entry_points import build_vendor_message
from tests.support.scenario import make_read_tool, make_write_tool, run_in_thread
from tests.support.service import MockResponse
from toolhub.execution.models import OpenCall
from toolhub_client import AsyncToolhub, Toolhub, ToolhubError, exchanges
from toolhub_client.bridge import Bridge

ROOT = Path(__file__).parents[3]


def test_sync_and_async_clients_call_wait_and_cancel(scenario):
    key = scenario.setup_agent(make_read_tool(), make_write_tool(risk="high")).token
    with Toolhub(scenario.url, key, subject="用户", conversation="c") as toolhub:
        assert [tool["name"] for tool in toolhub.tools("anthropic", compact=True)] == ["get_order", "refund"]
        held, other = (toolhub.call("refund", {"amount": amount}) for amount in (1, 2))
        assert (toolhub.wait(held, 0.1).status, toolhub.conversation()["state"]) == ("pending", "waiting")
        assert toolhub.cancel(other).error["code"] == "cancelled"
    scenario.post_decision({"id": held.id}, "reject", comment="Too late.")

    async def wait_and_call():
        async with AsyncToolhub(scenario.url, key, subject="用户") as toolhub:
            return await toolhub.wait(held), await toolhub.call("get_order")

    rejected_reply, order_reply = run_in_thread(asyncio.run, wait_and_call())
    assert ("Too late." in rejected_reply.follow_up("gemini")["parts"][0]["text"], order_reply.data) == (
        True,
        {"ok": True},
    )
    with Toolhub(scenario.url, "wrong") as toolhub, pytest.raises(ToolhubError, match="not an agent's key"):
        toolhub.tools()


def test_lost_reply_is_retried_without_duplicate_writes(scenario):
    bot, attempts = scenario.setup_agent(make_write_tool()), []

    def drop_first_response(request):
        attempts.append(bot.post(request.path, content=request.body, headers=request.headers))
        return MockResponse(attempts[-1].json(), disconnect=len(attempts) % 2 == 1)

    for path in ("/api/v1/calls", "/api/v1/turns"):
        scenario.service.set_responses(path, drop_first_response)
    with Toolhub(scenario.service.url, bot.token) as toolhub:
        result = toolhub.turn(
            "openai", build_vendor_message("openai", [("refund", {"amount": 1}), ("refund", {"amount": 2})])
        )
        replies = [*result.calls, toolhub.call("refund", {"amount": 3})]
        assert toolhub.call("refund", {"amount": 1}).error["code"] == "duplicate"
    assert [(reply.status, reply.replayed) for reply in replies] == [("success", True)] * 3
    assert len(scenario.service.get_requests("/refunds")) == 3


def test_client_does_not_resend_after_resend_window(service, monkeypatch):
    monkeypatch.setattr(exchanges, "RESEND_WINDOW_S", 0)
    service.set_responses(
        "/api/v1/calls", MockResponse(disconnect=True), MockResponse(disconnect=True), MockResponse(status=400)
    )
    with Toolhub(service.url, "key") as toolhub:
        with pytest.raises(ToolhubError, match="may have run"):
            toolhub.call("refund")
        assert len(service.requests) == 1
        # An explicit key is kept for a day.
        with pytest.raises(ToolhubError, match="status 400"):
            toolhub.call("refund", idempotency_key="refund-1")
    assert len(service.requests) == 3


def test_bridge_does_not_resend_after_disconnect(service, capsys):
    service.set_responses("/mcp", MockResponse(disconnect=True))
    with httpx.Client(base_url=service.url, trust_env=False) as http:
        Bridge(http).relay(b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"refund"}}')
    assert (len(service.requests), "may have run" in capsys.readouterr().out) == (1, True)


def build_model_response(example, calls):
    if example == "openai_agent":
        message = build_vendor_message("openai", calls) if calls else {"role": "assistant", "content": "Done."}
        return MockResponse({"id": "1", "object": "chat.completion", "choices": [{"index": 0, "message": message}]})
    if example == "anthropic_agent":
        content = build_vendor_message("anthropic", calls)["content"] if calls else [{"type": "text", "text": "Done."}]
        return MockResponse({"id": "1", "type": "message", "role": "assistant", "content": content, "usage": {}})
    text = {"type": "output_text", "text": "Done.", "annotations": []}
    text_output = [{"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [text]}]
    return MockResponse(
        {"id": "1", "object": "response", "output": build_vendor_message("openai-responses", calls)[1:] or text_output}
    )


@pytest.mark.parametrize(
    ("example", "path"),
    [("openai_agent", "/v1/chat/completions"), ("anthropic_agent", "/v1/messages"), ("mcp_agent", "/v1/responses")],
)
def test_sdk_example_runs_against_scripted_model(scenario, example, path):
    needs_approval = example != "mcp_agent"
    bot = scenario.setup_agent(make_write_tool(risk="high" if needs_approval else "low"))
    scenario.service.set_responses("/refunds", MockResponse({"refund": "R-77"}))
    scenario.service.set_responses(
        path, build_model_response(example, [("refund", {"amount": 5})]), build_model_response(example, [])
    )
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(ROOT / "client"),
        "TOOLHUB_URL": scenario.url,
        "TOOLHUB_KEY": bot.token,
        "OPENAI_BASE_URL": f"{scenario.service.url}/v1",
        "ANTHROPIC_BASE_URL": scenario.service.url,
        "OPENAI_API_KEY": "none",
        "ANTHROPIC_API_KEY": "none",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
    }
    command = [sys.executable, ROOT / "examples" / f"{example}.py", "scripted", "u1", "Refund 5."]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as agent:
        try:
            if needs_approval:
                scenario.post_decision({"id": wait_until(OpenCall.objects.first).pk})
            assert agent.communicate(timeout=60)[0] == "Done.\n"
        finally:
            agent.kill()
    first, second = scenario.service.get_requests(path)
    assert ("refund" in str(first.json["tools"]), b"R-77" in second.body) == (True, True)
