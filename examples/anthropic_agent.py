"""Usage: TOOLHUB_KEY=… python anthropic_agent.py MODEL CUSTOMER "Refund my last order." """

import sys
import uuid
from typing import Any

from anthropic import Anthropic

from toolhub_client import Toolhub

MAX_TURNS = 10

model, customer, request = sys.argv[1:]
anthropic = Anthropic()
with Toolhub(subject=customer, conversation=str(uuid.uuid4())) as toolhub:
    tools = toolhub.tools("anthropic")
    messages: list[Any] = [{"role": "user", "content": request}]
    for _ in range(MAX_TURNS):
        message = anthropic.messages.create(model=model, max_tokens=2000, messages=messages, tools=tools)
        turn = toolhub.turn("anthropic", message, request=request)
        if not turn.calls:
            print("".join(block.text for block in message.content if block.type == "text"))
            break
        messages += [{"role": "assistant", "content": message.content}, *turn.messages]
        messages += [toolhub.wait(call, timeout_s=600).follow_up("anthropic") for call in turn.pending]
    else:
        sys.exit(f"Stopped after {MAX_TURNS} turns.")
