"""An agent on the OpenAI Agents SDK, which knows nothing of calltape. It takes an MCP URL, a model URL and a goal."""

import asyncio
import sys

from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI


async def main(url, base_url, goal):
    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=base_url, api_key="none"))
    async with MCPServerStreamableHttp({"url": url}, client_session_timeout_seconds=60) as server:
        print((await Runner.run(Agent("booker", model=model, mcp_servers=[server]), goal)).final_output)


asyncio.run(main(*sys.argv[1:]))
