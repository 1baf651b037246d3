"""Usage: TOOLHUB_KEY=… python openai_agent.py MODEL CUSTOMER "Refund my last order." """

import sys
import uuid
from typing import Any

from openai import OpenAI

from toolhub_client import Toolhub

MAX_TURNS = 10

model, customer, request = sys.argv[1:]
openai = OpenAI()
with Toolhub(subject=customer, conversation=str(uuid.uuid4())) as toolhub:
    tools = toolhub.tools("openai")
    messages: list[Any] = [{"role": "user", "content": request}]
    for _ in range(MAX_TURNS):
        choice = openai.chat.completions.create(model=model, messages=messages, tools=tools).choices[0]
        # Pass the choice, because its `finish_reason` shows whether the last tool call was truncated.
        turn, message = toolhub.turn("openai", choice, request=request), choice.message
        if not turn.calls:
            print(message.content)
            break
        messages += [message, *turn.messages]
        messages += [toolhub.wait(call, timeout_s=600).follow_up("openai") for call in turn.pending]
    else:
        sys.exit(f"Stopped after {MAX_TURNS} turns.")
