import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.harness import wait_until
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool, run_concurrently
from tests.support.service import MockResponse
from toolhub.execution.coordination.valkey import get_blocking_client


@pytest.fixture
def bot(scenario, execution_mode):
    return scenario.setup_agent(
        make_read_tool("web", labels=["untrusted"], **execution_mode),
        make_read_tool("crm", labels=["sensitive"], **execution_mode),
        make_write_tool("mail", labels=["sends_data_out"]),
    )


def send_mail(bot, **options):
    return bot.call("mail", {"order_id": str(uuid.uuid4())}, **options)


@pytest.mark.parametrize("conversation", ["named", None])
def test_egress_requires_approval_after_untrusted_and_sensitive_reads(scenario, bot, conversation):
    identity = {"subject": str(uuid.uuid4()), "conversation": conversation}
    bot.call("web", **identity)
    assert get_outcome(send_mail(bot, **identity)) == "success"
    bot.call("crm", **identity)
    get_blocking_client().flushall()
    held = run_concurrently(lambda _index: send_mail(bot, **identity), 8)
    assert {get_outcome(reply) for reply in held} == {"pending"}
    assert get_outcome(send_mail(bot, **identity | {"conversation": "another"})) == "success"
    scenario.post_decision(held[0])
    assert get_outcome(bot.result(held[0])) == "success"


def test_labels_are_committed_before_read_returns(scenario, bot):
    scenario.service.set_responses("/orders", MockResponse({}), MockResponse({}, until=(release := threading.Event())))
    bot.call("web", conversation="c")
    with ThreadPoolExecutor() as pool:
        pool.submit(bot.call, "crm", conversation="c")
        wait_until(lambda: len(scenario.service.requests) == 2)
        assert get_outcome(send_mail(bot, conversation="c")) == "pending"
        release.set()


def test_fetched_result_propagates_labels_to_conversation(bot):
    for tool in ("web", "crm"):
        bot.get(
            f"/api/v1/calls/{bot.call(tool, conversation='old')['id']}",
            headers={"Toolhub-Subject": "u1", "Toolhub-Conversation": "new"},
        )
    assert get_outcome(send_mail(bot, conversation="new")) == "pending"


def test_egress_without_conversation_names_required_header(bot):
    assert "Toolhub-Conversation" in send_mail(bot, subject=None)["content"]


def test_labels_persist_after_subject_signs_in(bot):
    for tool in ("web", "crm"):
        bot.call(tool, subject=None, conversation="visit")
    assert get_outcome(send_mail(bot, conversation="visit")) == "pending"
