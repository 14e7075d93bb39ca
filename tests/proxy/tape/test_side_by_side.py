"""On PostgreSQL proxies commit side by side. Each test stops one just before its commit, and lets another run."""

import asyncio
import contextlib

import pytest

from calltape.api.following import Follower
from calltape_proxy.config.schema import Config, ToolConfig
from calltape_proxy.tape import positions, reader
from calltape_proxy.tape.recorder import Recorder
from calltape_proxy.tape.verify import verify
from tests.proxy.tape.helpers import KEY, Talk, sql

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("location", ["postgresql"], indirect=True)]
CONFIG = Config(tools={"book": ToolConfig(duplicates="block"), "look": ToolConfig(tool_class="read")})


@pytest.fixture
async def proxies(location):
    talks = [Talk(Recorder(location, KEY), config=CONFIG) for _ in range(2)]
    for number, talk in enumerate(talks):
        await talk.call("book", {"warm": number})
    yield talks
    for talk in talks:
        await talk.recorder.close()


@contextlib.asynccontextmanager
async def uncommitted(talk, *call, **reply):
    """The call's first batch is written but not committed until the block ends."""
    tape = await talk.recorder.open()
    transaction, is_written, may_commit = tape.transaction, asyncio.Event(), asyncio.Event()

    @contextlib.asynccontextmanager
    async def stopping(*arguments, **options):
        async with transaction(*arguments, **options) as driver:
            yield driver
            is_written.set()
            await may_commit.wait()

    tape.transaction = stopping
    calling = asyncio.create_task(talk.call(*call, **reply))
    await is_written.wait()
    try:
        yield
    finally:
        may_commit.set()
        await calling


def arguments_sent(talk):
    return [message["params"]["arguments"] for message in talk.received if message["method"] == "tools/call"]


async def until_one_waits_for_a_lock(tape):
    async with tape.driver() as driver:
        while not await driver.scalar("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"):
            await asyncio.sleep(0.005)


async def test_only_an_identical_write_waits_and_a_follower_misses_no_call(proxies, tape, monkeypatch):
    monkeypatch.setattr(positions, "_TIMEOUT", 0)
    slow, quick = proxies
    follower = Follower(reader.Filter())
    await follower.start(tape, 0)
    async with uncommitted(slow, "book", {"room": 1}):
        await quick.call("book", {"room": 2})
        assert arguments_sent(quick) == [{"warm": 1}, {"room": 2}]
        followed = [call async for call in follower.poll(tape)]
        repeating = asyncio.create_task(quick.call("book", {"room": 1}))
        await until_one_waits_for_a_lock(tape)
    await repeating
    await quick.recorder.commit()
    assert arguments_sent(quick) == [{"warm": 1}, {"room": 2}]
    followed += [call async for call in follower.poll(tape)]
    assert [(call.arguments["room"], call.outcome) for call in followed] == [(1, "ok"), (2, "ok"), (1, "duplicate")]
    assert (await verify(tape)).problems == []


async def test_a_value_that_is_committed_late_is_still_learned(proxies, tape):
    slow, quick = proxies

    async def show_emails():
        for number in range(2):  # the second batch reads what the first has added
            await quick.call("look", data={"contact": f"guest{number}@example.org"})
            await quick.recorder.commit()

    async with uncommitted(slow, "look", data={"password": "heron-4417-lantern"}):
        showing = asyncio.create_task(show_emails())
        waiting = asyncio.create_task(until_one_waits_for_a_lock(tape))
        await asyncio.wait([showing, waiting], return_when=asyncio.FIRST_COMPLETED)
        waiting.cancel()
    await showing
    await quick.call("book", {"note": "try heron-4417-lantern"})
    assert await sql(tape, "SELECT count(*) FROM messages WHERE body LIKE '%try [private:%'") == [(1,)]
