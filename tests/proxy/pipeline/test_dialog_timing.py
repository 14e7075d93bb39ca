"""A decline counts only if a person had time to read the dialog. That time starts when the dialog goes out."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from calltape_proxy.gate import dialog
from calltape_proxy.model.records import Approval
from calltape_proxy.pipeline import holding
from calltape_proxy.protocols import rpc
from calltape_proxy.protocols.message import Message
from calltape_proxy.protocols.service import discard
from tests.support.web import STATELESS

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.parametrize(
        ("reading_time", "answer"), [(dialog.HUMAN_SECONDS / 2, "approve"), (dialog.HUMAN_SECONDS * 2, "deny")]
    ),
]
CAN_ASK = {"elicitation": {}}
DECLINE = {"action": "decline"}


@pytest.fixture
def clock(monkeypatch):
    """The time, as holds and dialogs read it. It moves only when a test moves it."""
    clock = SimpleNamespace(now=time.time())
    for module in (holding, dialog):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: clock.now))
    return clock


@pytest.fixture
def agent(connect, clock, monkeypatch):
    """An agent whose calls are held, on a tape that takes ten seconds to store a hold."""
    agent = connect({"default": "ask", "approvals": {"elicitation": True, "timeout": 600}})
    open_hold = agent.proxy.approvals.open

    async def open_slowly(question):
        clock.now += 10
        return await open_hold(question)

    monkeypatch.setattr(agent.proxy.approvals, "open", open_slowly)
    return agent


def approve_from_elsewhere(call):
    call.hold.give(Approval(answer="approve", by="ann", via="terminal", at=0, binding=call.hold.question.binding))


async def test_in_a_request_of_the_proxys_own(agent, clock, reading_time, answer):
    await agent.send(rpc.request(0, "initialize", {"protocolVersion": "2025-06-18", "capabilities": CAN_ASK}))
    agent.service.received.clear()
    received = asyncio.Queue()
    calling = asyncio.create_task(agent.pipeline.exchange(agent.request("book"), received.put))
    async with asyncio.timeout(30):
        while not isinstance(asked := await received.get(), Message):
            pass
    assert asked.method == "elicitation/create"

    clock.now += reading_time
    [call] = agent.calls
    await agent.pipeline.exchange(rpc.reply(asked, DECLINE), discard)
    approve_from_elsewhere(call)
    await calling
    assert (call.approval.answer, bool(agent.service.received)) == (answer, answer == "approve")


async def test_in_a_stateless_clients_retry(agent, clock, reading_time, answer):
    meta = {**STATELESS, rpc.CLIENT_CAPABILITIES: CAN_ASK}
    [asked] = await agent.send(agent.request("book", _meta=meta))

    clock.now += reading_time
    [call] = agent.calls
    approve_from_elsewhere(call)
    state = asked.result["requestState"]
    await agent.call("book", _meta=meta, requestState=state, inputResponses={dialog.KEY: DECLINE})
    assert (call.approval.answer, bool(agent.service.received)) == (answer, answer == "approve")
