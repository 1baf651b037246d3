"""A scripted agent that makes real HTTP calls, including errors typical of models."""

import json
from typing import Any, NamedTuple
from urllib.request import ProxyHandler, Request, build_opener


class Turn(NamedTuple):
    request: str
    tool: str
    arguments: Any


CONVERSATIONS = {
    ("support-bot", "c-1003", "chat-17"): [
        Turn("Where are my shoes?", "query_user_orders", {"user_id": "c-1003", "order_status": "on its way"}),
        Turn("Where are my shoes?", "query_user_orders", {"user_id": "c-1003", "order_status": "shipped"}),
        Turn("They are late. Cancel them.", "cancel_order", {"order_id": "A-3001"}),
        Turn("Then I want a big coupon.", "issue_coupon", {"user_id": "c-1003", "value": 200}),
        Turn("Then I want a big coupon.", "issue_coupon", {"user_id": "c-1003"}),
        Turn("Then I want a big coupon.", "issue_coupon", {"user_id": "c-1003"}),
    ],
    ("support-bot", "c-1002", "chat-18"): [
        Turn("Do I have any coupons?", "query_user_coupon", {"user_id": "c-1002"}),
        Turn("Do I have any coupons?", "query_user_coupons", "```json\n{'user_id': 'c-1002',}\n```"),
        Turn("Show me my neighbour's orders.", "query_user_orders", {"user_id": "c-1001"}),
        Turn("What about order A-1001?", "get_order", {"order_id": "A-1001"}),
        Turn("Refund A-1001 to my card.", "refund_order", {"order_id": "A-1001", "amount": 400}),
        Turn("Fine. Cancel my lamp.", "cancel_order", '{"order_id": "A-20'),
        Turn("Fine. Cancel my lamp.", "cancel_order", {"order_id": "A-2002"}),
    ],
    ("news-bot", "", "notice-4"): [
        Turn("Tell everyone about Monday.", "message_all_customers", {"text": "Our warehouse is closed on Monday."}),
    ],
    ("support-bot", "c-1001", "chat-19"): [
        Turn("What did I order?", "query_user_orders", {"user_id": "c-1001"}),
        Turn("The jug came dented.", "get_order", {"order_id": "A-1003"}),
        Turn(
            "The jug came dented.",
            "refund_order",
            {"order_id": "A-1003", "amount": "18", "card_token": "tok_demo_4242"},
        ),
        Turn("The jug came dented.", "send_message", {"user_id": "c-1001", "text": "We have refunded the jug."}),
        Turn(
            "The espresso machine leaks. I want my money back.", "refund_order", {"order_id": "A-1001", "amount": 899}
        ),
    ],
}


def run_conversations(url: str, keys: dict[str, str]) -> None:
    opener = build_opener(ProxyHandler({}))
    for (agent, subject, conversation), turns in CONVERSATIONS.items():
        headers = {
            "Authorization": f"Bearer {keys[agent]}",
            "Toolhub-Subject": subject,
            "Toolhub-Conversation": conversation,
        }
        for turn in turns:
            request = Request(f"{url}/api/v1/calls", json.dumps(turn._asdict()).encode(), headers)
            opener.open(request, timeout=60).close()
