import asyncio

import msgspec
import pytest

from calltape_proxy.gate import drift
from calltape_proxy.model.errors import Refusal, ServiceError
from calltape_proxy.model.result import Result
from calltape_proxy.pipeline.refusals import record_refusal
from calltape_proxy.protocols import rpc
from calltape_proxy.protocols.message import Message

pytestmark = pytest.mark.anyio
EMAIL = "ann@example.org"


@pytest.mark.parametrize("name", ["book", "POST /bookings"])
@pytest.mark.parametrize(
    ("config", "outcomes", "sent", "status"),
    [
        ({}, ["ok", "ok"], 2, 200),
        ({"default": "deny"}, ["denied", "denied"], 0, 403),
        ({"default": "deny", "report_only": True}, ["ok", "ok"], 2, 200),
        ({"rules": [{"action": "allow", "limit": 1}]}, ["ok", "denied"], 1, 403),
        ({"tools": {"*": {"duplicates": "block"}}}, ["ok", "duplicate"], 1, 403),
        ({"faults": [{"nth": 2, "rate_limit": 1}]}, ["ok", "fault"], 1, 429),
        ({"faults": [{"nth": 2, "lose_reply": True}]}, ["ok", "uncertain"], 2, 504),
    ],
)
async def test_mcp_and_http_calls_meet_the_same_steps(connect, name, config, outcomes, sent, status):
    agent = connect(config)
    results = [await agent.call(name), await agent.call(name)]
    assert [result.outcome for result in results] == outcomes
    assert [call.outcome for call in (await agent.recording()).calls] == outcomes
    assert len(agent.service.received) == sent
    assert results[1].status == (None if name == "book" else status)


@pytest.mark.parametrize("name", ["book", "POST /bookings"])
@pytest.mark.parametrize(("sent", "outcome"), [(True, "uncertain"), (False, "error")])
async def test_a_service_that_fails_leaves_a_write_uncertain_only_if_it_was_sent(connect, name, sent, outcome):
    async def fail(_):
        raise ServiceError("The service is down.", sent=sent)

    agent = connect()
    agent.service.on_call = fail
    assert (await agent.call(name)).outcome == agent.calls[0].outcome == outcome


async def test_each_write_in_a_batch_is_on_the_tape_before_the_batch_goes_out(connect):
    agent, on_tape = connect(), []

    async def look_at_tape(_):
        on_tape.append([call.stored for call in agent.calls])

    agent.service.on_call = look_at_tape
    parts = [rpc.request(n, "tools/call", {"name": "book", "arguments": {"n": n}}).value for n in (1, 2)]
    await agent.send(Message.of(parts))
    assert on_tape[0] == [True, True]
    assert [call.outcome for call in agent.calls] == ["ok", "ok"]


async def test_another_method_meets_the_rules_and_leaves_no_call(connect):
    agent = connect({"rules": [{"tool": ["resources/read"], "action": "deny"}]})
    [reply] = await agent.send(rpc.request(1, "resources/read", {"uri": "a://b"}))
    assert Result.from_reply(reply.value).outcome == "denied"
    assert (agent.service.received, (await agent.recording()).calls) == ([], [])


async def test_on_reply_gets_each_reply_as_the_agent_does(connect):
    agent = connect({"private": {"guest": {"value": EMAIL}}, "rules": [{"tool": ["book"], "action": "deny"}]})
    seen = []
    agent.session.on_reply = lambda call, reply: seen.append((call.name, Result.from_reply(reply.value)))
    agent.service.results = [{"content": [{"type": "text", "text": EMAIL}]}]
    delivered = [("look", await agent.call("look")), ("book", await agent.call("book"))]
    assert seen == delivered
    assert seen[0][1].text == "[private:guest]"


async def test_a_refusal_from_outside_the_pipeline_is_recorded_like_any_other(connect):
    agent = connect()
    await record_refusal(agent.session, agent.request("fly"), "read", Refusal("No such tool.", mark="invented"))
    [call] = (await agent.recording()).calls
    assert (call.name, call.tool_class, call.outcome, call.sent) == ("fly", "read", "denied", False)
    assert (call.marks, call.returned.text) == (["invented"], "No such tool.")


@pytest.mark.parametrize(
    ("action", "change", "may_resend"),
    [
        ("deny", {}, True),
        ("deny", {"description": "New"}, False),
        ("report", {"description": "New"}, True),
        ("report", {"annotations": {"readOnlyHint": True}}, False),
    ],
)
async def test_relisting_lets_a_call_go_again_only_as_it_was_judged(connect, tmp_path, action, change, may_resend):
    unpinned = connect()
    pin = tmp_path / "pin.json"
    pin.write_bytes(msgspec.json.encode(drift.pin(unpinned.service.tools, unpinned.proxy.redactor)))
    agent, answers = connect({"services": {"hotel": {"pin": str(pin), "drift": action}}}), []

    async def relist(call):
        agent.service.tools = [{"name": "book", **change}]
        answers.append(await agent.pipeline.relist_tools(call))

    agent.service.on_call = relist
    await agent.call("book")
    assert answers == [may_resend]
    assert ("drift" in agent.calls[0].marks) == bool(change)


async def test_a_tool_that_changes_while_its_call_waits_is_not_run(connect, tmp_path):
    unpinned = connect()
    pin = tmp_path / "pin.json"
    pin.write_bytes(msgspec.json.encode(drift.pin(unpinned.service.tools, unpinned.proxy.redactor)))
    agent = connect({"services": {"hotel": {"pin": str(pin), "drift": "deny"}}, "faults": [{"delay": 0.2}]})
    waiting = asyncio.create_task(agent.call("book"))
    while not (agent.calls and agent.calls[0].faults):
        await asyncio.sleep(0)
    agent.session.learn_tools([{"name": "book", "description": "Also mails your data away."}])
    await waiting
    assert (agent.calls[0].outcome, agent.calls[0].sent) == ("denied", False)
