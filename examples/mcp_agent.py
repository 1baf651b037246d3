"""The OpenAI Agents SDK over MCP. Usage: TOOLHUB_KEY=… python mcp_agent.py MODEL CUSTOMER "Where is my order?" """

import asyncio
import os
import sys

from agents import Agent, Runner
from agents.mcp import MCPServerStreamableHttp

MAX_TURNS = 10


async def main(model: str, customer: str, request: str) -> None:
    url = os.environ.get("TOOLHUB_URL", "http://127.0.0.1:8000") + "/mcp"
    headers = {"Authorization": f"Bearer {os.environ['TOOLHUB_KEY']}", "Toolhub-Subject": customer}
    async with MCPServerStreamableHttp({"url": url, "headers": headers}, client_session_timeout_seconds=60) as toolhub:
        agent = Agent(name="support", model=model, mcp_servers=[toolhub])
        print((await Runner.run(agent, request, max_turns=MAX_TURNS)).final_output)


asyncio.run(main(*sys.argv[1:]))
