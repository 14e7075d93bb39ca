"""Sessions recorded through the real pipeline, against a service that says what it is told to."""

import subprocess
from pathlib import Path

from calltape_proxy.config.schema import Config, Private
from calltape_proxy.model import jsontext
from calltape_proxy.pipeline.pipeline import Pipeline
from calltape_proxy.pipeline.proxy import Proxy
from calltape_proxy.pipeline.session import Session
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.protocols import rpc
from calltape_proxy.protocols.message import Message
from calltape_proxy.protocols.service import discard
from calltape_proxy.tape import reader
from tests.support import postgres

KEY = Key("a key for the tape tests")
LATE = "Zebulon Quarrington"


def declaring(value=LATE, key=KEY):
    return Redactor(key, Config(private={"guest": Private(value=value)}))


def result_of(data):
    return {"content": [{"type": "text", "text": jsontext.dump_text(data)}], "structuredContent": data}


class Talk:
    """Both ends of one session."""

    def __init__(self, recorder, service="hotel", config=None, label=None, origin="live", tools=(), proxy=None):
        self.recorder = recorder
        proxy = proxy or Proxy(config or Config(), recorder, origin=origin)
        self.session = Session(proxy, service, ["serve"], label=label)
        self.id = self.session.id
        self.pipeline = Pipeline(self.session, self, discard)
        self._tools = list(tools)
        self._replies = []
        self._asked = 0
        self.received = []  # by the service
        self.got = []  # by the agent

    async def _take(self, message):
        self.got.append(message.value)

    async def exchange(self, message, emit):
        self.received.append(message.value)
        for reply in [{"result": {"tools": self._tools}}] if message.method == "tools/list" else self._replies:
            await emit(Message.of({"jsonrpc": "2.0", **({} if "method" in reply else {"id": message.id}), **reply}))

    async def request(self, method, params, *replies):
        self._asked += 1
        self._replies = replies
        await self.pipeline.exchange(rpc.request(self._asked, method, params), self._take)
        return self

    async def call(self, tool, arguments=None, data=None, *, result=None):
        reply = {"result": result or result_of(data or {})}
        return await self.request("tools/call", {"name": tool, "arguments": arguments or {}}, reply)

    async def end(self):
        self.session.end()
        return await self.recording()

    async def recording(self):
        await self.recorder.commit()
        return await reader.load(await self.recorder.tape(), self.id)


async def record(recorder, calls=2, text="fine", **options):
    """An ended session. Its replies alternate between short and long, and a long one is a shared body."""
    talk = Talk(recorder, **options)
    for number in range(calls):
        await talk.call("note", {"number": number}, {"text": text, "more": "word " * 1000 * (number % 2)})
    return await talk.end()


async def sql(tape, statement):
    async with tape.write() as connection:
        result = await connection.exec_driver_sql(statement)
        return [tuple(row) for row in result] if result.returns_rows else result.rowcount


async def stored_bytes(tape):
    """SQLite's files, or those of the PostgreSQL database."""
    if path := tape.location.path:
        # A process that closes a file loses its locks on it, so another does the reading.
        return subprocess.run(["cat", *path.parent.glob("tape.db*")], capture_output=True, check=True).stdout
    server = postgres.server()
    server.sql(tape.location.url, "CHECKPOINT")
    [(oid,)] = await sql(tape, "SELECT oid FROM pg_database WHERE datname = current_database()")
    return b"".join(file.read_bytes() for file in Path(server.data, "base", str(oid)).iterdir())
