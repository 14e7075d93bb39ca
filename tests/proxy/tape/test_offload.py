"""Under load a second process redacts replies. The tape must be the same as without it, whatever becomes of it."""

import asyncio
import os
import signal

import pytest

from calltape_proxy.config.schema import Config, Private, Redact
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.origins import digest_of
from calltape_proxy.privacy.scanner import Scanner
from calltape_proxy.protocols import rpc
from calltape_proxy.protocols.message import Head, Message
from calltape_proxy.tape import learned
from calltape_proxy.tape import recorder as recorders
from calltape_proxy.tape.failures import TapeFull
from calltape_proxy.tape.location import Location
from calltape_proxy.tape.offload import control, process
from calltape_proxy.tape.recorder import Recorder
from calltape_proxy.tape.sharing import LIVE
from calltape_proxy.tape.verify import verify
from tests.proxy.tape.helpers import Talk, result_of, sql, stored_bytes

pytestmark = pytest.mark.anyio
SECRET = "a key for the offload tests"
PASSWORD = "heron-4417-lantern"
LOOK = {"name": "look", "annotations": {"readOnlyHint": True}}
PLAIN = Config(redact=Redact(patterns={"seat": "S-[0-9]{4}"}))
GUARDED = Config(redact=PLAIN.redact, private={"guest": Private(value="Zebulon Quarrington")})


class Reader(Talk):
    """An agent that only reads. Its service spaces its JSON, and answers over HTTP."""

    def __init__(self, path, config=PLAIN):
        super().__init__(Recorder(Location.of(path), Key(SECRET)), config=config)
        self.session.learn_tools([LOOK])
        self.batches = []
        self.recorder.observers.append(self.batches.append)

    async def exchange(self, message, emit):
        raw = rpc.reply(message, self._replies[0]["result"]).raw.replace(b',"result":', b', "result": ')
        await emit(Message.parse(raw, Head([("content-type", "application/json")], status=200)))

    async def look(self, data, arguments=None):
        await self.call("look", arguments, result=result_of(data))

    async def start_worker(self):
        """Return the worker's process, once replies are left to it."""
        async with asyncio.timeout(120):
            while not self.recorder._redaction.defers_for:
                await self.recorder.commit()
                await asyncio.sleep(0.02)
        return self.recorder._offload._worker._process

    def offloaded(self):
        return [
            entry.call.seq for batch in self.batches if batch.sealed for entry in batch.entries if not entry.redacted
        ]

    async def sources(self, placeholder):
        digest = digest_of(placeholder)
        return (await learned.sources_of(await self.recorder.open(), LIVE, [digest]))[digest]


@pytest.fixture
def config():
    return PLAIN


@pytest.fixture
async def reader(tmp_path, monkeypatch, config):
    monkeypatch.setenv("CALLTAPE_KEY", SECRET)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(recorders, "INTERVAL", 600)
    monkeypatch.setattr(process, "JOB_TIMEOUT", 60)
    monkeypatch.setattr(control, "_FORGET_AFTER", 600)
    for name in ("BUSY_FROM", "CONCURRENT_FROM", "QUIET_FOR"):
        monkeypatch.setattr(control, name, 0)
    reader = Reader(tmp_path / "tape.db", config)
    yield reader
    await reader.recorder.close()


async def converse(agent):
    await agent.look({"guest": "ann@example.org", "seat": "S-1234", "total": 1.5})
    await agent.look({"found": ["bob@example.org", "word " * 2000]}, {"to": "bob@example.org"})
    await agent.look({}, {"to": "ann@example.org"})
    await agent.look({"note": "for Zebulon Quarrington"})
    await agent.look({"note": "[private:email:0123456789abcdef]"})
    await agent.look({"password": PASSWORD})
    await agent.look({"note": f"try {PASSWORD}"})
    await agent.look({"guest": "ann@example.org"})
    return (await agent.end()).calls


@pytest.mark.parametrize(("config", "offloaded"), [(PLAIN, [1, 2, 3, 4, 8]), (GUARDED, [1, 2, 3, 8])])
async def test_the_worker_gives_the_same_tape_as_the_proxy_alone(reader, tmp_path, config, offloaded):
    worker, alone = await reader.start_worker(), Reader(tmp_path / "alone.db", config)
    alone.recorder._offload = None
    calls, _ = await converse(reader), await converse(alone)
    assert (reader.offloaded(), alone.offloaded()) == (offloaded, [])

    tapes = [await agent.recorder.tape() for agent in (reader, alone)]
    columns = "n, direction, kind, method, call, answers, delivery, body, shared, service_body, head, notes"
    for query in (f"SELECT {columns} FROM messages ORDER BY n", "SELECT * FROM bodies"):
        assert await sql(tapes[0], query) == await sql(tapes[1], query)
    assert (await verify(tapes[0])).problems == []
    assert b"@example.org" not in await stored_bytes(tapes[0])
    # An address is an echo only if the agent sent it first, and it is noted once.
    for agent in (reader, alone):
        assert [(one.seq, one.is_echo) for one in await agent.sources(calls[0].data["guest"])] == [(1, False)]
        assert [(one.seq, one.is_echo) for one in await agent.sources(calls[1].data["found"][0])] == [(2, True)]
    await alone.recorder.close()
    await reader.recorder._offload.stop()
    assert worker.returncode is not None


async def test_the_proxy_redacts_what_the_worker_cannot_know_of(reader, tmp_path, monkeypatch):
    await reader.start_worker()
    other = Reader(tmp_path / "tape.db")
    other.recorder._offload = None
    await other.look({"password": PASSWORD})
    await other.recorder.close()
    await reader.look({"note": f"try {PASSWORD}"})
    await reader.recorder.commit()

    await reader.look({"note": "try otter-9921-meadow"})
    reader.session.proxy.redactor.learn("otter-9921-meadow")
    await reader.recorder.commit()

    with monkeypatch.context() as patch:
        patch.setattr(Scanner, "may_teach", lambda *_: False)
        await reader.look({"password": "stoat-5530-harbour"})
    await reader.recorder.commit()
    await reader.look({"note": "try stoat-5530-harbour"})
    await reader.look({"note": "all is well"})
    await reader.recorder.commit()

    assert reader.offloaded() == [5]
    stored = await stored_bytes(await reader.recorder.open())
    assert not any(word in stored for word in (b"heron", b"otter", b"stoat"))


async def test_nothing_is_lost_if_the_worker_dies(reader):
    worker = await reader.start_worker()
    await reader.look({"guest": "ann@example.org"})
    worker.send_signal(signal.SIGKILL)
    [call] = (await reader.end()).calls
    assert reader.offloaded() == [] and len(await reader.sources(call.data["guest"])) == 1
    assert (await verify(await reader.recorder.tape())).problems == []


async def test_the_notes_of_a_batch_that_failed_are_written_with_the_next(reader, monkeypatch):
    async def fail(batch):
        assert batch.sealed.notes
        raise TapeFull("The tape is full.")

    await reader.start_worker()
    await reader.look({"guest": "ann@example.org"})
    with monkeypatch.context() as patch, pytest.raises(TapeFull):
        patch.setattr(reader.recorder._writer, "write", fail)
        await reader.recorder.commit()
    await reader.end()
    placeholder = reader.session.proxy.redactor.text("ann@example.org")
    assert [source.seq for source in await reader.sources(placeholder)] == [1]
