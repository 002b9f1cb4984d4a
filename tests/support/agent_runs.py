"""Runs real agent frameworks side by side, against `agent_model`. It imports nothing of Tallygate's.

    python agent_runs.py BASE_URL RUNS same|own FRAMEWORK...

With `same`, every run opens with the same words. Each agent gets a question, and then a second one in the same chat.
"""

import asyncio
import os
import sys
from functools import partial
from typing import NamedTuple

SYSTEM, AGAIN, MODEL, KEY = "You look things up.", "Thank you. Anything else?", "gpt-4o", "sk-agent"
AT_ONCE = 50


class Run(NamedTuple):
    url: str
    number: int
    question: str

    @property
    def client(self):
        return {"base_url": self.url, "api_key": KEY, "default_headers": {"x-run": str(self.number)}}

    @property
    def anthropic_client(self):
        return self.client | {"base_url": self.url.removesuffix("/v1")}

    @property
    def tool(self):
        def look_up(topic: str, page: int) -> str:
            """Reads a page about a topic."""
            return f"Page {page} on {topic}, for ticket {self.number}."

        return look_up


async def openai_agents(run, api):
    import agents
    import openai

    kind = agents.OpenAIChatCompletionsModel if api == "chat" else agents.OpenAIResponsesModel
    model = kind(MODEL, openai.AsyncOpenAI(**run.client))
    agent = agents.Agent("first", instructions=SYSTEM, model=model, tools=[agents.function_tool(run.tool)])
    # The second question goes to another agent, with another system prompt.
    second = agent.clone(name="second", instructions="You see the customer out.")
    result = await agents.Runner.run(agent, run.question, max_turns=20, auto_previous_response_id=api == "stored")
    if api == "stored":
        await agents.Runner.run(second, AGAIN, previous_response_id=result.last_response_id)
    else:
        await agents.Runner.run(second, [*result.to_input_list(), {"role": "user", "content": AGAIN}])


async def pydantic_ai(run, api):
    import anthropic
    import openai
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    if api == "messages":
        client = anthropic.AsyncAnthropic(**run.anthropic_client)
        model = AnthropicModel(MODEL, provider=AnthropicProvider(anthropic_client=client), settings={"max_tokens": 500})
    else:
        kind = OpenAIChatModel if api == "chat" else OpenAIResponsesModel
        model = kind(MODEL, provider=OpenAIProvider(openai_client=openai.AsyncOpenAI(**run.client)))
    agent = Agent(model, instructions=SYSTEM, tools=[run.tool])
    result = await agent.run(run.question)
    await agent.run(AGAIN, message_history=result.all_messages())


async def langgraph(run, api):
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    if api == "messages":
        model = ChatAnthropic(model=MODEL, **run.anthropic_client)
    else:
        model = ChatOpenAI(model=MODEL, streaming=True, **run.client)
    agent = create_agent(model, [run.tool], system_prompt=SYSTEM)
    result = await agent.ainvoke({"messages": [("user", run.question)]})
    await agent.ainvoke({"messages": [*result["messages"], ("user", AGAIN)]})


async def langchain_executor(run):
    """Its chat history keeps the answer, and drops the tool calls that led to it."""
    from langchain_classic.agents import AgentExecutor, create_tool_calling_agent
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    parts = [
        ("system", SYSTEM),
        ("placeholder", "{history}"),
        ("user", "{input}"),
        ("placeholder", "{agent_scratchpad}"),
    ]
    tools = [tool(run.tool)]
    agent = create_tool_calling_agent(ChatOpenAI(model=MODEL, **run.client), tools, ChatPromptTemplate(parts))
    executor = AgentExecutor(agent=agent, tools=tools)
    result = await executor.ainvoke({"input": run.question})
    await executor.ainvoke({"input": AGAIN, "history": [("user", run.question), ("assistant", result["output"])]})


async def llama_index(run):
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.core.memory import ChatMemoryBuffer
    from llama_index.llms.openai import OpenAI

    llm = OpenAI(MODEL, api_base=run.url, api_key=KEY, default_headers=run.client["default_headers"])
    agent = FunctionAgent(llm=llm, tools=[run.tool], system_prompt=SYSTEM)
    memory = ChatMemoryBuffer.from_defaults(token_limit=10_000, tokenizer_fn=str.split)
    await agent.run(run.question, memory=memory)
    await agent.run(AGAIN, memory=memory)


FRAMEWORKS = {
    **{f"openai-agents:{api}": partial(openai_agents, api=api) for api in ("chat", "responses", "stored")},
    **{f"pydantic-ai:{api}": partial(pydantic_ai, api=api) for api in ("chat", "responses", "messages")},
    **{f"langgraph:{api}": partial(langgraph, api=api) for api in ("chat", "messages")},
    "langchain-executor": langchain_executor,
    "llama-index": llama_index,
}


async def run_all(url, runs, opening, frameworks):
    turns = asyncio.Semaphore(AT_ONCE)

    async def one(number):
        question = "What size do I need?" if opening == "same" else f"What size do I need? My ticket is {number}."
        async with turns:
            await FRAMEWORKS[frameworks[number % len(frameworks)]](Run(url, number, question))

    async with asyncio.timeout(500):
        await asyncio.gather(*map(one, range(runs)))


if __name__ == "__main__":
    # Only here: a test that imports this file must keep its own telemetry.
    os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true"}
    asyncio.run(run_all(sys.argv[1], int(sys.argv[2]), sys.argv[3], sys.argv[4:] or list(FRAMEWORKS)))
