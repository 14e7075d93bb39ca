"""With nothing configured, a read's reply goes to the agent before it is recorded, unless it has a value to share."""

import asyncio

import pytest

from calltape_proxy.tape import learned
from calltape_proxy.tape.sharing import LIVE
from tests.proxy.tape.helpers import result_of

pytestmark = pytest.mark.anyio
PASSWORD = "heron-4417-lantern"


@pytest.fixture
async def agent(connect):
    agent = connect()
    agent.session.learn_tools(agent.service.tools)
    return agent


async def test_the_reply_is_recorded_even_if_the_agent_goes_while_it_is_being_sent(agent):
    is_sending = asyncio.Event()

    async def never_take(_):
        is_sending.set()
        await asyncio.Event().wait()

    agent.service.results = [result_of({"guest": "ann@example.org"})]
    calling = asyncio.create_task(agent.pipeline.exchange(agent.request("look"), never_take))
    await is_sending.wait()
    assert agent.calls[0].reply is None
    calling.cancel()
    await asyncio.wait([calling])
    [call] = (await agent.recording()).calls
    assert call.outcome == "ok" and call.data["guest"].startswith("[private:email:")


@pytest.mark.parametrize(("arguments", "data"), [({"password": PASSWORD}, {}), ({}, {"password": PASSWORD})])
async def test_a_new_value_is_on_the_tape_before_the_agent_gets_the_reply(agent, arguments, data):
    shared = []

    async def take(_):
        copies, _ = await learned.copies_since(await agent.proxy.recorder.open(), LIVE, 0)
        shared.extend(value for _, _, value in copies)

    agent.service.on_call = lambda _: asyncio.sleep(0)
    agent.service.results = [result_of(data)]
    await agent.pipeline.exchange(agent.request("look", arguments), take)
    assert shared == [PASSWORD]
